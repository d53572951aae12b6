//! Has the loader run `hiptape_start` before any other object's init code. src/trigger.rs says why.
//! src/imports.rs needs every import to be bound by then.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,now,-z,relro,-init=hiptape_start");
}
