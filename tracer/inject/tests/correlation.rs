//! The search for HIP's correlation id accepts what compilers make of that code, and refuses anything else.

#[path = "../src/device/correlation.rs"]
mod correlation;

use hiptape_formats::api::Memory;

const TEST_ANSWER: &[u8] = &[0x85, 0xc0];
const NOTE_ANSWER: &[u8] = &[0x0f, 0x94, 0x44, 0x24, 0x10];
const SKIP_UNLESS_ZERO: &[u8] = &[0x75, 0x40];
const TEST_NOTE: &[u8] = &[0x84, 0xc0];
const SKIP_IF_ZERO: &[u8] = &[0x74, 0x40];
const JUMP_OVER_RETURN_IF_ZERO: &[u8] = &[0x74, 0x01, 0xc3];
const ID_FROM_FRAME_TO_RDX: &[u8] = &[0x48, 0x8b, 0x95, 0xb8, 0xf9, 0xff, 0xff];
const ID_FROM_OBJECT_TO_RDX: &[u8] = &[0x48, 0x8b, 0x53, 0x08];
/// Reads the table, wherever in the code it stands.
const OFFSET_TO_RAX: &[u8] = &[0x48, 0x8b, 0x05, 0x00, 0x10, 0x00, 0x00];
const STORE_RDX_AT_RAX: &[u8] = &[0x64, 0x48, 0x89, 0x10];
const STORE_EDX_AT_RAX: &[u8] = &[0x64, 0x89, 0x10];
const CLEAR_EDX: &[u8] = &[0x31, 0xd2];
const CALL_RCX: &[u8] = &[0xff, 0xd1];

struct Library {
    code: Vec<u8>,
    table: [u8; 8],
}

impl Memory for Library {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        if address >= 0x1000 { Some(&self.table) } else { self.code.get(address as usize..)?.get(..len) }
    }
}

fn find(code: &[&[u8]], offset: i64) -> Option<i64> {
    correlation::find_variable(
        0,
        &Library { code: [code.concat(), vec![0xcc; 99]].concat(), table: offset.to_le_bytes() },
    )
}

#[test]
fn either_branch_and_either_order_of_loads_is_followed() {
    let inline = [TEST_ANSWER, NOTE_ANSWER, SKIP_UNLESS_ZERO, ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX, STORE_RDX_AT_RAX];
    let outlined = [TEST_ANSWER, JUMP_OVER_RETURN_IF_ZERO, OFFSET_TO_RAX, ID_FROM_OBJECT_TO_RDX, STORE_RDX_AT_RAX];
    assert_eq!([find(&inline, -264), find(&outlined, -8)], [Some(-264), Some(-8)]);
    let unoptimised = [TEST_ANSWER, NOTE_ANSWER, TEST_NOTE, SKIP_IF_ZERO, ID_FROM_OBJECT_TO_RDX, OFFSET_TO_RAX];
    assert_eq!(find(&[&unoptimised[..], &[STORE_RDX_AT_RAX]].concat(), -16), Some(-16));
}

#[test]
fn anything_else_is_refused() {
    let ending_with = |end: &[&[u8]], offset| {
        find(&[&[TEST_ANSWER, SKIP_UNLESS_ZERO, ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX], end].concat(), offset)
    };
    assert_eq!(ending_with(&[STORE_RDX_AT_RAX], -8), Some(-8));
    assert_eq!(ending_with(&[STORE_RDX_AT_RAX], 0x7f00_0000_0000), None);
    assert_eq!(ending_with(&[STORE_EDX_AT_RAX], -8), None);
    assert_eq!(ending_with(&[CLEAR_EDX, STORE_RDX_AT_RAX], -8), None);
    assert_eq!(ending_with(&[CALL_RCX, STORE_RDX_AT_RAX], -8), None);
    assert_eq!(find(&[ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX, STORE_RDX_AT_RAX], -8), None);
}
