//! The API model, the trace format and code objects. Knows no process, GPU or terminal.
