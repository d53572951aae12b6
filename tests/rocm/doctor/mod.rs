//! Buggy programs, and what `doctor` finds in their traces.
