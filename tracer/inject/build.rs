//! Has the loader run `hiptape_start` before any other object's init code. src/trigger.rs says why.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-init=hiptape_start");
}
