//! Holds the decoder against LLVM's disassembler: length, name, operands, signs, halves, offsets and scaling.

use super::instruction::{Format, Instruction, Kind, Location, Operand};
use super::table::Form;
use super::{LDS_APERTURE, SCRATCH_APERTURE, decode, field, image, llvm};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::HashMap;
use std::sync::Mutex;

/// Checks every instruction that LLVM finds in `words`. Gives their number, or the index of each kind of disagreement.
pub fn cross_check(words: &[u32]) -> Result<usize, Vec<usize>> {
    /// Libraries repeat themselves a great deal, and LLVM takes microseconds for each instruction.
    static AGREED: Mutex<FxHashSet<Box<[u32]>>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    let (mut agreed, mut disputed) = (AGREED.lock().unwrap(), HashMap::new());
    let (mut index, mut count) = (0, 0);
    while index < words.len() {
        let rest = &words[index..];
        let length = (1..=rest.len().min(3)).find(|&length| agreed.contains(&rest[..length])).or_else(|| {
            let (text, length) = llvm::disassemble(rest)?;
            if decode(rest).is_some_and(|ours| usize::from(ours.words) == length && agrees(&ours, &text)) {
                agreed.insert(rest[..length].into());
            } else {
                disputed.entry(text.split(' ').next().map(str::to_owned)).or_insert(index);
            }
            Some(length)
        });
        count += usize::from(length.is_some());
        index += length.unwrap_or(1);
    }
    if disputed.is_empty() { Ok(count) } else { Err(disputed.into_values().collect()) }
}

pub fn agrees(ours: &Instruction, text: &str) -> bool {
    match (&ours.partner, text.split_once(" :: ")) {
        (Some(partner), Some((x, y))) => Assembly::parse(x).is(ours) && Assembly::parse(y).is(partner),
        (None, None) => Assembly::parse(text).is(ours),
        _ => false,
    }
}

struct Assembly<'a> {
    name: String,
    operands: Vec<&'a str>,
    /// What follows the operands, as `name:value` or a bare name.
    options: HashMap<&'a str, &'a str>,
}

fn integer(text: &str) -> Option<i64> {
    match (text.strip_prefix('-'), text.strip_prefix("0x")) {
        (Some(magnitude), _) => Some(-integer(magnitude)?),
        (_, Some(digits)) => u64::from_str_radix(digits, 16).ok().map(|value| value as i64),
        _ => text.parse().ok(),
    }
}

/// The place and dwords of a register such as `v3`, `s[4:7]` or `vcc_lo`.
fn register(text: &str) -> Option<(Location, u8)> {
    let named = [
        ("vcc", 106, 2),
        ("vcc_lo", 106, 1),
        ("vcc_hi", 107, 1),
        ("m0", 125, 1),
        ("exec", 126, 2),
        ("exec_lo", 126, 1),
        ("exec_hi", 127, 1),
    ];
    if let Some(&(_, index, dwords)) = named.iter().find(|(name, ..)| *name == text) {
        return Some((Location::Scalar(index), dwords));
    }
    let (file, numbers) = text.split_at(text.find(|c: char| !c.is_ascii_lowercase())?);
    let numbers = numbers.trim_matches(['[', ']']);
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
    let place = match file {
        "v" => Location::Vector(first),
        "s" => Location::Scalar(first),
        "ttmp" => Location::Scalar(108 + first),
        _ => return None,
    };
    Some((place, last - first + 1))
}

fn is_constant(text: &str, kind: Kind, value: u64) -> bool {
    let width_mask = if kind.is_half() { 0xffff } else { u64::MAX >> (64 - 32 * kind.dwords().min(2)) };
    let candidates = match (integer(text), text.parse::<f64>()) {
        // A 64-bit operand's literal may be shown as it is encoded.
        (Some(shown), _) if text.starts_with("0x") => [shown, shown << 32, (shown as i32).into()].map(|x| x as u64),
        (Some(shown), _) => [shown as u64; 3],
        (_, Ok(shown)) if matches!(kind, Kind::F16 | Kind::PackedF16) => {
            [half::f16::from_f64(shown).to_bits().into(); 3]
        }
        (_, Ok(shown)) if kind.dwords() == 2 => [shown.to_bits(); 3],
        (_, Ok(shown)) => [(shown as f32).to_bits().into(); 3],
        _ => {
            return [("src_shared_base", LDS_APERTURE), ("src_private_base", SCRATCH_APERTURE)]
                .contains(&(text, value));
        }
    };
    candidates.iter().any(|candidate| (candidate ^ value) & width_mask == 0)
}

impl<'a> Assembly<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, mut rest) = text.split_once(' ').unwrap_or((text, ""));
        let name = name.trim_end_matches("_dpp").trim_end_matches("_e32").trim_end_matches("_e64").replace("_dual", "");
        let mut operands = Vec::new();
        while !rest.is_empty() {
            let end = rest.find([',', ' ']).unwrap_or(rest.len());
            // An image instruction may list its addresses in brackets.
            let operand = rest[..end].trim_start_matches('[');
            let closes_list = operand.matches(']').count() > operand.matches('[').count();
            operands.push(&operand[..operand.len() - usize::from(closes_list)]);
            rest = &rest[end..];
            let Some(more) = rest.strip_prefix(", ") else { break };
            rest = more;
        }
        operands.retain(|&operand| operand != "null" && operand != "off");
        let options = rest.split_whitespace().map(|option| option.split_once(':').unwrap_or((option, ""))).collect();
        Self { name, operands, options }
    }

    fn number(&self, option: &str) -> i64 {
        self.options.get(option).and_then(|text| integer(text)).unwrap_or(0)
    }

    /// One element of an option such as `op_sel:[0,1,0]`.
    fn selects(&self, option: &str, index: usize) -> Option<bool> {
        Some(self.options.get(option)?.as_bytes().get(1 + 2 * index) == Some(&b'1'))
    }

    fn is(mut self, ours: &Instruction) -> bool {
        if ours.format == Format::Image {
            return self.is_image(ours);
        }
        let [address, data, base, offset] = &ours.sources;
        let mut operands = match ours.format {
            Format::Buffer => [&ours.result, &ours.flag, data, address, base, offset],
            _ => [&ours.result, &ours.flag, address, data, base, offset],
        }
        .into_iter()
        .enumerate()
        .filter(|(_, operand)| operand.place != Location::None && !operand.implicit)
        .collect::<Vec<_>>();
        let mut immediate = self.number("offset") + self.number("offset0") + (self.number("offset1") << 8);
        match ours.format {
            Format::Smem => {
                immediate += self.operands.pop_if(|last| integer(last).is_some()).and_then(integer).unwrap_or(0)
            }
            // Their immediates have many notations. Only plain numbers are compared.
            _ if matches!(ours.format, Format::Sopp | Format::Sopk) || self.name.starts_with("s_sendmsg") => {
                let shown =
                    self.operands.last().filter(|_| ours.op.form != Form::Literal(0)).and_then(|last| integer(last));
                if shown.is_some_and(|shown| shown as u16 != ours.immediate as u16) {
                    return false;
                }
                self.operands.retain(|operand| register(operand).is_some());
                operands.retain(|(_, operand)| matches!(operand.place, Location::Scalar(_)));
            }
            _ => {}
        }
        let is_memory = matches!(
            ours.format,
            Format::Smem | Format::Ds | Format::Flat | Format::Global | Format::Scratch | Format::Buffer
        );
        let has_pattern = self.options.get("offset").is_some_and(|text| text.starts_with("swizzle"));
        let scaling = [self.number("mul"), self.number("div")];
        self.name == ours.op.name
            && (!is_memory || has_pattern || immediate == ours.immediate.into())
            && self.options.contains_key("clamp") == ours.clamp
            && scaling == [[0, 0], [2, 0], [4, 0], [0, 2]][field(ours.output_modifier.into(), 0, 2) as usize]
            && self.operands.len() == operands.len()
            && self
                .operands
                .iter()
                .zip(operands)
                .all(|(text, (slot, operand))| self.is_operand(text, ours, slot.checked_sub(2), operand))
    }

    /// Addresses come as one range or as a list, so registers are compared one by one.
    fn is_image(&self, ours: &Instruction) -> bool {
        let each = |(place, dwords): (Location, u8)| {
            (0..dwords.into()).map(move |n| Operand::new(place, Kind::B32).moved(n).ok().map(|one| one.place))
        };
        let whole = |operand: &Operand| (operand.place, operand.kind.dwords());
        let addresses =
            image::address_registers(ours).concat().into_iter().map(|index| (Location::Vector(index as u8), 1));
        let decoded = [whole(&ours.result)].into_iter().chain(addresses).chain(ours.sources[2..].iter().map(whole));
        self.name == ours.op.name
            && self.number("dmask") == field(ours.options, 8, 4).into()
            && self.operands.iter().filter_map(|text| register(text)).flat_map(each).eq(decoded.flat_map(each))
    }

    /// `source` is None for a result.
    fn is_operand(&self, text: &str, ours: &Instruction, source: Option<usize>, operand: &Operand) -> bool {
        let minus = text.starts_with("neg(") || text.starts_with('-') && text.parse::<f64>().is_err();
        let inner =
            if minus { text.trim_start_matches("neg(").trim_end_matches(')').trim_start_matches('-') } else { text };
        let (absolute, inner) =
            (inner.starts_with('|'), inner.trim_matches('|').trim_start_matches("lit(").trim_end_matches(')'));
        let (high, inner) = (inner.ends_with(".h"), inner.trim_end_matches(".h").trim_end_matches(".l"));
        let same_place = match operand.place {
            Location::Constant(value) => is_constant(inner, operand.kind, value),
            Location::Scc => inner == "src_scc",
            place => register(inner) == Some((place, operand.kind.dwords())),
        };
        let modifiers = operand.modifiers;
        let source_count = ours.op.sources.iter().filter(|&&kind| kind != Kind::None).count();
        let selected = |option| self.selects(option, source.unwrap_or(source_count));
        let high = high || selected("op_sel") == Some(true);
        let same_modifiers = match (ours.format, operand.kind) {
            (Format::Vop3p, _) if source.is_none() || ours.op.form == Form::Signs => true,
            (Format::Vop3p, Kind::B32 | Kind::PackedF16) => {
                let signs = ["neg_lo", "neg_hi"].map(|option| u32::from(selected(option) == Some(true)));
                (modifiers.low_from_high, modifiers.high_from_low) == (high, selected("op_sel_hi") == Some(false))
                    && modifiers.flip == signs[0] << 15 | signs[1] << 31
            }
            _ => {
                let is_mixed = matches!(ours.op.form, Form::Mixed { .. });
                (modifiers.flip != 0, modifiers.clear != 0) == (minus, absolute)
                    && (!operand.kind.is_half() || modifiers.low_from_high == high)
                    && (!is_mixed || operand.kind.is_half() == (selected("op_sel_hi") == Some(true)))
            }
        };
        same_place && same_modifiers
    }
}
