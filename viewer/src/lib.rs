//! Analyses of a trace, its text forms, the terminal viewer and the exports. Needs no ROCm.
