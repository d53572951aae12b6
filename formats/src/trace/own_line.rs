//! Tells the program's own source lines from those of the packages and headers that it uses.

use super::facts::{Facts, StackFrame};
use crate::ids::StackId;

/// A path with one of these in it is of someone else's code.
const FOREIGN_FOLDERS: [&str; 5] =
    ["/site-packages/", "/dist-packages/", "/include/hip/", "/opt/rocm", "/usr/include/"];

impl StackFrame {
    pub fn is_own(&self) -> bool {
        let is_foreign = |file: &String| FOREIGN_FOLDERS.iter().any(|folder| file.contains(folder));
        let is_stub = self.function.as_ref().is_some_and(|name| name.contains("__device_stub__"));
        self.line.is_some() && self.file.as_ref().is_some_and(|file| !is_foreign(file)) && !is_stub
    }

    /// `FILE:LINE`
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }
}

impl Facts {
    /// The innermost frame of a stack that is in the program's own code.
    pub fn own_frame(&self, stack: StackId) -> Option<&StackFrame> {
        self.stacks.get(&stack)?.iter().find(|frame| frame.is_own())
    }
}
