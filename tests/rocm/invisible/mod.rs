//! The program cannot tell that it is being recorded.
