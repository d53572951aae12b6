//! Lines up two traces.
