//! Writes the tests' model for llama.cpp to the path that it is given.

#[path = "../../tests/host_rocm6/gguf.rs"]
mod gguf;

fn main() -> std::io::Result<()> {
    std::fs::write(std::env::args_os().nth(1).expect("a path"), gguf::tiny_llama())
}
