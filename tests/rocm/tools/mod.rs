//! `diff`, `trim`, `strip` and the reproducer.
