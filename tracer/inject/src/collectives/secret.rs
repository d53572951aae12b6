//! A unique id holds the address of a job, and the number that lets anyone join it. A trace gets a fingerprint instead.

use hiptape_formats::api::{Function, Role};
use hiptape_formats::bytes::word;

/// It tells neither, and is the same on each rank.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    word(&hmac_sha256::Hash::hash(bytes)[..8])
}

pub fn conceal(id: &mut [u8]) {
    let print = fingerprint(id).to_be_bytes();
    id.fill(0);
    id[..print.len()].copy_from_slice(&print);
}

pub fn conceal_arguments(function: &Function, args: &mut [u8]) {
    for param in function.params.iter().filter(|param| matches!(param.meaning.role, Role::Token)) {
        conceal(&mut args[param.offset..][..param.size]);
    }
}
