//! A verdict means what it says.
