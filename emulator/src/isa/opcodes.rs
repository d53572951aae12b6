//! Each GPU's opcodes, from the lists in `opcodes/`, joined with their meanings by name.

use super::instruction::{Format, Op};
use super::meanings;
use crate::target::Target;
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, OnceLock};

/// A line gives a format, an opcode, and the names from that one on. gfx942's list changes gfx90a's, and `-` is none.
const LISTS: [&[&str]; 3] = {
    let gfx90a = include_str!("../../opcodes/gfx90a.txt");
    [&[gfx90a], &[gfx90a, include_str!("../../opcodes/gfx942.txt")], &[include_str!("../../opcodes/gfx1100.txt")]]
};

/// Each format's word in those lists, and the prefix of its names.
const FORMATS: [(&str, Format, &str); 15] = [
    ("sop1", Format::Sop1, "s"),
    ("sop2", Format::Sop2, "s"),
    ("sopc", Format::Sopc, "s"),
    ("sopk", Format::Sopk, "s"),
    ("sopp", Format::Sopp, "s"),
    ("smem", Format::Smem, "s"),
    ("vector", Format::Vector, "v"),
    ("vop3p", Format::Vop3p, "v"),
    ("ds", Format::Ds, "ds"),
    ("flat", Format::Flat, "flat"),
    ("global", Format::Global, "global"),
    ("scratch", Format::Scratch, "scratch"),
    ("buffer", Format::Buffer, "buffer"),
    ("typed", Format::TypedBuffer, "tbuffer"),
    ("image", Format::Image, "image"),
];

/// Parts of names, and what stands for them in the name of the meaning.
const SYNONYMS: [(&str, &str); 30] = [
    ("andn1", "and_not0"),
    ("andn2", "and_not1"),
    ("s_orn1", "s_or_not0"),
    ("s_orn2", "s_or_not1"),
    ("ff1_i32", "ctz_i32"),
    ("flbit_i32_b", "clz_i32_u"),
    ("flbit_i32", "cls_i32"),
    ("ffbh_u32", "clz_i32_u32"),
    ("ffbl_b32", "ctz_i32_b32"),
    ("ffbh_i32", "cls_i32"),
    ("cmpx_", "cmp_"),
    ("_tru_", "_t_"),
    ("v_add_u", "v_add_nc_u"),
    ("v_add_i", "v_add_nc_i"),
    ("v_sub_u", "v_sub_nc_u"),
    ("v_sub_i", "v_sub_nc_i"),
    ("v_subrev_u", "v_subrev_nc_u"),
    ("v_addc_co", "v_add_co_ci"),
    ("v_subb_co", "v_sub_co_ci"),
    ("v_subbrev_co", "v_subrev_co_ci"),
    ("cvt_rpi", "cvt_nearest"),
    ("cvt_flr", "cvt_floor"),
    ("pknorm", "pk_norm"),
    ("pkrtz", "pk_rtz"),
    ("mul_legacy_f32", "mul_dx9_zero_f32"),
    ("mad_legacy_f32", "mad_dx9_zero_f32"),
    ("_legacy", ""),
    ("dot2c_", "dot2acc_"),
    ("dot4c_", "dot4acc_"),
    ("dot8c_", "dot8acc_"),
];

pub struct Opcode {
    pub name: String,
    meaning: OnceLock<Option<&'static Op>>,
}

impl Opcode {
    /// `None` if it is not modelled.
    pub fn meaning(&self) -> Option<&'static Op> {
        let shared = || SYNONYMS.iter().fold(self.name.clone(), |name, (own, shared)| name.replace(own, shared));
        *self.meaning.get_or_init(|| meanings::named(&shared()))
    }
}

pub type Opcodes = FxHashMap<(Format, u32), Opcode>;

fn read(target: Target) -> Opcodes {
    let mut all = Opcodes::default();
    for line in LISTS[target as usize].iter().flat_map(|list| list.lines()) {
        let mut words = line.split(' ');
        let format = words.next().and_then(|word| FORMATS.iter().find(|(own, ..)| *own == word));
        let first = words.next().and_then(|first| first.parse().ok());
        let (&(_, format, prefix), first) = format.zip(first).expect("each line has a format and an opcode");
        for (number, name) in (first..).zip(words) {
            match name {
                "-" => all.remove(&(format, number)),
                _ => {
                    all.insert((format, number), Opcode { name: format!("{prefix}_{name}"), meaning: OnceLock::new() })
                }
            };
        }
    }
    all
}

pub fn of(target: Target) -> &'static Opcodes {
    static ALL: [LazyLock<Opcodes>; 3] = [
        LazyLock::new(|| read(Target::ALL[0])),
        LazyLock::new(|| read(Target::ALL[1])),
        LazyLock::new(|| read(Target::ALL[2])),
    ];
    &ALL[target as usize]
}
