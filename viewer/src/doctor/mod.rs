//! Findings from a trace alone.
