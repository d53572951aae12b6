//! Redirects functions by a jump at their entry. The instructions that the jump displaces move to a trampoline.

use crate::live::Live;
use anyhow::{Context, Result, bail, ensure};
use hiptape_formats::api::Memory;
use hiptape_formats::bytes::PAGE;
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionBlock,
    MemoryOperand, Mnemonic, Register,
};
use std::io::Error;
use std::ops::Range;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const INT3: u8 = 0xcc;
const JUMP_SIZE: u64 = 5;
const REACH: u64 = 1 << 31;
/// For each function: the stub that the entry jumps to, then the trampoline.
const CELL_SIZE: u64 = 128;
const STUB_SIZE: u64 = 32;
/// A longer function starts by making a stack frame, to which nothing loops back.
const SCANNED_FUNCTION_SIZE: u64 = 512;

pub struct Patcher {
    cells: Range<u64>,
    /// The place of each jump, and the stub that it leads to.
    jumps: Vec<(u64, u64)>,
}

impl Patcher {
    /// Makes room for `count` functions, within a 32-bit jump of `near`.
    pub fn new(near: u64, count: usize) -> Result<Self> {
        let size = (count as u64 * CELL_SIZE).next_multiple_of(PAGE);
        let hints = (1..64).flat_map(|step| [near.wrapping_sub(step << 24), near + (step << 24)]);
        let holes = std::iter::once_with(|| holes_by_distance(near, size)).flatten();
        for (hint, reach) in
            [near].into_iter().chain(hints).map(|it| (it, REACH / 2)).chain(holes.map(|it| (it, REACH)))
        {
            let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: without MAP_FIXED, this replaces nothing.
            let start = unsafe { libc::mmap((hint - hint % PAGE) as _, size as usize, protection, flags, -1, 0) };
            ensure!(start != libc::MAP_FAILED, Error::last_os_error());
            if (start as u64).abs_diff(near) < reach {
                return Ok(Self { cells: start as u64..start as u64 + size, jumps: Vec::new() });
            }
            // SAFETY: it was mapped just above.
            unsafe { libc::munmap(start, size as usize) };
        }
        bail!("there is no free memory near it")
    }

    /// Where the next function added can still be called, unhooked.
    pub fn next_trampoline(&self) -> u64 {
        self.cells.start + self.jumps.len() as u64 * CELL_SIZE + STUB_SIZE
    }

    /// Prepares `function` to jump to `target` with `context` in r11, which no call passes anything in.
    pub fn add(&mut self, function: &Range<u64>, target: u64, context: u64) -> Result<()> {
        // SAFETY: a function's code is mapped, and padding follows a short one up to its alignment.
        let code = unsafe { bytes(function.start..function.end.next_multiple_of(16)) };
        let site = function.start + if code.starts_with(&ENDBR64) { 4 } else { 0 };
        let trampoline = self.next_trampoline();
        let moved = displace(&code[(site - function.start) as usize..], site, function.end)?;
        let mut cell = Vec::with_capacity(CELL_SIZE as usize);
        let stub = [&[0x49, 0xbb][..], &context.to_le_bytes(), &[0xff, 0x25, 0, 0, 0, 0], &target.to_le_bytes()];
        stub.into_iter().for_each(|part| cell.extend_from_slice(part));
        cell.resize(STUB_SIZE as usize, INT3);
        cell.extend(ENDBR64);
        encode(&moved, &code[(site - function.start) as usize..], trampoline + 4, &mut cell)?;
        let stub = trampoline - STUB_SIZE;
        ensure!(stub.abs_diff(site) < REACH - PAGE, "there is no free memory near it");
        ensure!(cell.len() as u64 <= CELL_SIZE && stub < self.cells.end, "its first instructions are too long");
        // SAFETY: the cell lies in our own writable mapping.
        unsafe { (stub as *mut u8).copy_from_nonoverlapping(cell.as_ptr(), cell.len()) };
        self.jumps.push((site, stub));
        Ok(())
    }

    /// Writes the jumps. If the system forbids that, the library is left as it was. Returns proof of the patch.
    pub fn commit(self) -> Result<Patch> {
        let sites = self.jumps.iter().map(|(site, _)| *site);
        let (first, last) = sites.clone().min().zip(sites.max()).context("it has no function to patch")?;
        let text = first - first % PAGE..last + JUMP_SIZE;
        protect(&self.cells, libc::PROT_READ | libc::PROT_EXEC)?;
        protect(&text, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
        for &(site, stub) in &self.jumps {
            // SAFETY: the text is writable now, and nothing runs it before the library's init code does.
            unsafe { (site as *mut [u8; 5]).write(jump(site, stub)) };
        }
        protect(&text, libc::PROT_READ | libc::PROT_EXEC)?;
        Ok(Patch { jumps: self.jumps })
    }
}

/// The near end of each unmapped range that can take `size` bytes. A framework loads gigabytes of libraries side by side,
/// and one in the middle has only such places within reach.
fn holes_by_distance(near: u64, size: u64) -> Vec<u64> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let range = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).ok());
        Some(ends.next()??..ends.next()??)
    };
    let mapped: Vec<_> = String::from_utf8_lossy(&maps).lines().filter_map(range).collect();
    let holes = mapped.windows(2).map(|pair| pair[0].end..pair[1].start).filter(|hole| hole.start + size <= hole.end);
    let ends = holes.map(|hole| near.clamp(hole.start, hole.end - size));
    let mut places: Vec<_> = ends.filter(|place| place.abs_diff(near) < REACH).collect();
    places.sort_by_key(|place| place.abs_diff(near));
    places
}

pub struct Patch {
    jumps: Vec<(u64, u64)>,
}

impl Patch {
    /// Whether this code holds the patch. A library that is closed and opened again does not.
    pub fn is_in(&self, code: &Range<u64>) -> bool {
        // SAFETY: only bytes inside the given code are read.
        let holds = |&(site, stub): &(u64, u64)| unsafe { bytes(site..site + JUMP_SIZE) } == jump(site, stub);
        self.jumps.iter().filter(|(site, _)| code.contains(site) && site + JUMP_SIZE <= code.end).any(holds)
    }

    pub fn is_loaded(&self) -> bool {
        let live = Live::new(0..0);
        self.jumps.iter().any(|&(site, stub)| live.read(site, JUMP_SIZE as usize) == Some(&jump(site, stub)))
    }
}

/// Makes `function` jump to `target`, with no way back to its own code. No other thread may be running.
pub fn replace(function: &Range<u64>, target: u64) -> Result<()> {
    let jump = [&ENDBR64[..], &[0xff, 0x25, 0, 0, 0, 0], &target.to_le_bytes()].concat();
    // SAFETY: a function's code is mapped.
    let code = unsafe { bytes(function.clone()) }.get(..jump.len()).context("it is too short")?;
    // A debugger would put its own bytes back into the jump.
    ensure!(!code.starts_with(&[INT3]) && !code.starts_with(&[&ENDBR64[..], &[INT3]].concat()), "it has a breakpoint");
    let text = function.start - function.start % PAGE..function.start + jump.len() as u64;
    protect(&text, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
    // SAFETY: the text is writable now.
    unsafe { (function.start as *mut u8).copy_from_nonoverlapping(jump.as_ptr(), jump.len()) };
    protect(&text, libc::PROT_READ | libc::PROT_EXEC)
}

/// A stub's context, which lasts as long as the process.
pub fn keep<T>(context: T) -> &'static T {
    Box::leak(Box::new(context))
}

unsafe fn bytes(range: Range<u64>) -> &'static [u8] {
    // SAFETY: the caller vouches for the range.
    unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) }
}

fn jump(from: u64, to: u64) -> [u8; 5] {
    let [a, b, c, d] = (to.wrapping_sub(from + JUMP_SIZE) as u32).to_le_bytes();
    [0xe9, a, b, c, d]
}

fn protect(range: &Range<u64>, protection: i32) -> Result<()> {
    // SAFETY: the range is code of ours or of the library, and stays executable.
    let status = unsafe { libc::mprotect(range.start as _, (range.end - range.start) as usize, protection) };
    ensure!(status == 0, "the system forbids changing code: {}", Error::last_os_error());
    Ok(())
}

/// The instructions under a jump at `site`, followed by a way back.
fn displace(code: &[u8], site: u64, function_end: u64) -> Result<Vec<Instruction>> {
    let decode = || Decoder::with_ip(64, code, site, DecoderOptions::NONE).into_iter();
    let mut moved = Vec::new();
    let mut resume = site;
    for instruction in decode().take_while(|instruction| instruction.ip() < site + JUMP_SIZE) {
        ensure!(!instruction.is_invalid(), "its first instructions cannot be decoded");
        resume = instruction.next_ip();
        if instruction.ip() >= function_end {
            ensure!(matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3), "it is too short");
            continue;
        }
        match instruction.flow_control() {
            FlowControl::Interrupt => bail!("a debugger has a breakpoint on it"),
            FlowControl::Call | FlowControl::IndirectCall => moved.extend(call_as_jump(instruction, site + JUMP_SIZE)?),
            _ => moved.push(instruction),
        }
    }
    ensure!(resume >= site + JUMP_SIZE, "it is too short");
    if function_end - site <= SCANNED_FUNCTION_SIZE && may_branch_to_start(code, (resume - site) as usize) {
        let lands_inside =
            |branch: Instruction| branch.ip() >= resume && (site..resume).contains(&branch.near_branch_target());
        ensure!(!decode().any(lands_inside), "it loops back to its first instructions");
    }
    moved.push(Instruction::with_branch(Code::Jmp_rel32_64, resume)?);
    Ok(moved)
}

/// Whether any bytes could be a branch back into the first `len`. That is quicker to rule out than to decode them.
fn may_branch_to_start(code: &[u8], len: usize) -> bool {
    let lands = |end: usize, distance: isize| end.wrapping_add_signed(distance) < len;
    let is_short = |(at, pair): (usize, &[u8])| {
        lands(at + 2, pair[1] as i8 as isize) && matches!(pair[0], 0x70..=0x7f | 0xe0..=0xe3 | 0xeb)
    };
    let is_long = |(at, bytes): (usize, &[u8; 4])| lands(at + 4, i32::from_le_bytes(*bytes) as isize);
    code.windows(2).take(len + 128).enumerate().any(is_short) || code.array_windows().enumerate().any(is_long)
}

/// Appends what [`displace`] made of `code`, to run at `place`.
fn encode(moved: &[Instruction], code: &[u8], place: u64, out: &mut Vec<u8>) -> Result<()> {
    let runs_anywhere = |it: &Instruction| it.flow_control() == FlowControl::Next && !it.is_ip_rel_memory_operand();
    match moved {
        // Nearly every function starts so, and the encoder would take longer over them than all the rest of the hooking.
        [own @ .., back] if own.iter().all(runs_anywhere) => {
            let len = own.iter().map(Instruction::len).sum();
            out.extend(code[..len].iter().copied().chain(jump(place + len as u64, back.near_branch_target())));
        }
        _ => out.extend(
            BlockEncoder::encode(64, InstructionBlock::new(moved, place), BlockEncoderOptions::NONE)?.code_buffer,
        ),
    }
    Ok(())
}

/// A return address in a trampoline has no unwind data, which would turn an exception into `terminate`.
/// So the callee is given the original one.
fn call_as_jump(mut call: Instruction, patch_end: u64) -> Result<[Instruction; 3]> {
    let back = call.next_ip();
    ensure!(back >= patch_end && call.memory_base() != Register::RSP, "it starts with a call that cannot be moved");
    call.set_code(if call.is_call_near() { Code::Jmp_rel32_64 } else { Code::Jmp_rm64 });
    let upper_half = MemoryOperand::with_base_displ(Register::RSP, 4);
    Ok([
        Instruction::with1(Code::Pushq_imm32, back as i32)?,
        Instruction::with2(Code::Mov_rm32_imm32, upper_half, (back >> 32) as u32)?,
        call,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_loops_into_its_first_bytes_is_refused() {
        let is_refused = |nops: usize, branch: &[u8]| {
            let code = [&vec![0x90; nops], branch, &[0xc3]].concat();
            displace(&code, PAGE, PAGE + code.len() as u64).is_err()
        };
        let long = |distance: i32| [&[0x0f, 0x85][..], &distance.to_le_bytes()].concat();
        assert!(is_refused(130, &[0x75, -128i8 as u8]) && is_refused(300, &long(-302)));
        assert!(!is_refused(131, &[0x75, -128i8 as u8]) && !is_refused(300, &long(-301)));
    }
}
