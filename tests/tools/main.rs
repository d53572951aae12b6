//! The verbs that compare and rewrite traces, and what every verb does with a stranger's file. None needs a GPU.

mod rewriting;
