//! The buggy programs of the other tests, and the correct ones.
