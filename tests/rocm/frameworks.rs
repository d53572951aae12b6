//! Training loops in Python frameworks.
