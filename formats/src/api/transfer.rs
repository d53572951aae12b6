//! The memory that a copy or a fill touches, in one form for all of HIP's.

use std::ops::Range;

/// A box of bytes in pitched memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Region {
    /// The pointer that the call was given; 0 for an array or a device variable.
    pub base: u64,
    /// The box's corner from `base`: bytes, rows, slices.
    pub corner: [u64; 3],
    /// Bytes from one row to the next, and rows from one slice to the next.
    pub pitch: [u64; 2],
    /// Bytes, rows, slices.
    pub extent: [u64; 3],
}

impl Region {
    pub fn linear(base: u64, len: u64) -> Self {
        Self::pitched(base, [0; 3], [0; 2], [len, 1, 1])
    }

    /// A pitch of 0 means tightly packed.
    pub fn pitched(base: u64, corner: [u64; 3], pitch: [u64; 2], extent: [u64; 3]) -> Self {
        let pitch = [0, 1].map(|i| if pitch[i] == 0 { extent[i] } else { pitch[i] });
        Self { base, corner, pitch, extent }
    }

    pub fn bytes(&self) -> u64 {
        self.extent.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    fn address(&self, x: u64, y: u64, z: u64) -> u64 {
        let [left, top, front] = self.corner;
        let row = front.saturating_add(z).saturating_mul(self.pitch[1]).saturating_add(top).saturating_add(y);
        row.saturating_mul(self.pitch[0]).saturating_add(left).saturating_add(x).saturating_add(self.base)
    }

    /// From its first byte to its last, gaps included.
    pub fn span(&self) -> Range<u64> {
        let [width, rows, slices] = self.extent;
        let start = self.address(0, 0, 0);
        start..if self.bytes() == 0 { start } else { self.address(width, rows - 1, slices - 1) }
    }

    /// Its bytes without the gaps, which may be unmapped or hold unrelated data.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (region, span) = (*self, self.span());
        let solid = span.end - span.start <= self.bytes();
        let [width, rows, slices] = if solid { [span.end - span.start, 1, 1] } else { self.extent };
        let starts = (0..slices).flat_map(move |z| (0..rows).map(move |y| region.address(0, y, z)));
        starts.map(move |start| start..start.saturating_add(width)).filter(|run| !run.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub dst: Region,
    pub src: Region,
}

const MEMORY_TYPE_HOST: u64 = 1;
const MEMORY_TYPE_ARRAY: u64 = 10;
const OPERAND_TYPE_ARRAY: u64 = 2;

impl Transfer {
    pub fn linear(dst: u64, src: u64, len: u64) -> Self {
        Self { dst: Region::linear(dst, len), src: Region::linear(src, len) }
    }

    /// `HIP_MEMCPY3D` and its kin. A side is: memory type, host pointer, device pointer, corner, pitch.
    pub(super) fn typed(sides: [[u64; 8]; 2], extent: [u64; 3]) -> Self {
        let [dst, src] = sides.map(|[memory_type, host, device, x, y, z, row, slice]| {
            let base = match memory_type {
                MEMORY_TYPE_HOST => host,
                MEMORY_TYPE_ARRAY => 0,
                _ => device,
            };
            Region::pitched(base, [x, y, z], [row, slice], extent)
        });
        Self { dst, src }
    }

    /// `hipMemcpy3DParms`, whose width counts elements where an array takes part.
    /// A side is: array, pointer, corner, pitch.
    pub(super) fn pitched(sides: [[u64; 7]; 2], extent: [u64; 3], element_size: &dyn Fn(u64) -> u64) -> Self {
        let unit = sides.iter().find(|side| side[0] != 0).map_or(1, |side| element_size(side[0]));
        let [dst, src] = sides.map(|[array, pointer, x, y, z, row, slice]| {
            Region::pitched(if array == 0 { pointer } else { 0 }, [x, y, z], [row, slice], in_bytes(extent, unit))
        });
        Self { dst, src }
    }

    /// `hipMemcpy3DBatchOp`, whose row lengths count elements too. A side is: operand type, pointer or array, pitch.
    pub(super) fn operands(sides: [[u64; 4]; 2], extent: [u64; 3], element_size: &dyn Fn(u64) -> u64) -> Self {
        let unit = sides.iter().find(|side| side[0] == OPERAND_TYPE_ARRAY).map_or(1, |side| element_size(side[1]));
        let [dst, src] = sides.map(|[operand_type, pointer, row, slice]| {
            let base = if operand_type == OPERAND_TYPE_ARRAY { 0 } else { pointer };
            Region::pitched(base, [0; 3], [row.saturating_mul(unit), slice], in_bytes(extent, unit))
        });
        Self { dst, src }
    }
}

fn in_bytes([width, rows, slices]: [u64; 3], unit: u64) -> [u64; 3] {
    [width.saturating_mul(unit), rows, slices]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_leave_out_the_gaps() {
        let region = Region::pitched(1000, [2, 1, 0], [10, 4], [3, 2, 2]);
        assert_eq!(region.runs().collect::<Vec<_>>(), [1012..1015, 1022..1025, 1052..1055, 1062..1065]);
        assert_eq!(region.span(), 1012..1065);
    }

    #[test]
    fn packed_rows_are_one_run() {
        let mut runs = Region::pitched(8, [0; 3], [4, 0], [4, 3, 2]).runs();
        assert_eq!((runs.next(), runs.next()), (Some(8..32), None));
    }
}
