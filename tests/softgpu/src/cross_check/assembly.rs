//! Compares a decoded instruction with LLVM's text: name, operands, signs, parts, offsets and scaling.

use hiptape_emulator::isa::image::address_registers;
use hiptape_emulator::isa::instruction::{Form, Format, Instruction};
use hiptape_emulator::isa::number::Half;
use hiptape_emulator::isa::operand::{ACCUMULATORS, Kind, Location, Operand, Part, Rest, SCC};
use hiptape_emulator::{LDS_APERTURE, SCRATCH_APERTURE};
use std::collections::HashMap;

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
        ("flat_scratch", 102, 2),
        ("flat_scratch_lo", 102, 1),
        ("flat_scratch_hi", 103, 1),
        ("src_scc", SCC, 1),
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
        "v" => Location::Vector(first.into()),
        "a" => Location::Vector(ACCUMULATORS + u16::from(first)),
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
        (_, Ok(shown)) if matches!(kind, Kind::F16 | Kind::PackedF16) => [Half::from_f64(shown).0.into(); 3],
        (_, Ok(shown)) if matches!(kind, Kind::F64 | Kind::U64 | Kind::I64) => [shown.to_bits(); 3],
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
        let name = ["_dpp", "_sdwa", "_e32", "_e64"]
            .iter()
            .fold(name, |name, end| name.trim_end_matches(end))
            .replace("_dual", "");
        let mut operands = Vec::new();
        // What a cache instruction has are options.
        while !rest.is_empty() && !rest.starts_with("sc0") && !rest.starts_with("sc1") && !rest.starts_with("offset") {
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
        let mut operands = Vec::from_iter(ours.shown_operands());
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
            _ if self.name == "s_set_gpr_idx_on" => self.operands.truncate(1),
            _ => {}
        }
        let is_memory = matches!(
            ours.format,
            Format::Smem | Format::Ds | Format::Flat | Format::Global | Format::Scratch | Format::Buffer
        );
        let has_pattern = self.options.get("offset").is_some_and(|text| text.starts_with("swizzle"));
        let scaling = [self.number("mul"), self.number("div")];
        self.name == ours.name
            && self.has_options_of(ours)
            && (!is_memory || has_pattern || immediate == ours.immediate.into())
            && self.options.contains_key("clamp") == ours.clamp
            && scaling == [[0, 0], [2, 0], [4, 0], [0, 2]][usize::from(ours.output_modifier)]
            && self.operands.len() == operands.len()
            && self
                .operands
                .iter()
                .zip(operands)
                .all(|(text, (slot, operand))| self.is_operand(text, ours, slot, operand))
    }

    fn has_options_of(&self, ours: &Instruction) -> bool {
        let has = |option: &&str| self.options.contains_key(option);
        let is_marked = ["glc", "dlc", "scc", "sc0", "sc1"].iter().any(has) || ours.name.contains("atomic");
        let matrix = self.number("cbsz") | self.number("abid") << 4 | self.number("blgp") << 8;
        let signs = (0..3).map(|index| i64::from(self.selects("neg", index) == Some(true)) << (8 + index)).sum::<i64>();
        match ours.transfer().filter(|_| ours.format != Format::Ds) {
            Some(_) => {
                ours.is_coherent == is_marked && ours.loads_to_lds == (has(&"lds") || ours.name.contains("_lds_"))
            }
            None => ours.op.form != Form::Matrix || matrix | signs == ours.options.into(),
        }
    }

    /// What an SDWA option such as `src0_sel:BYTE_1` picks, if there is one.
    fn part(&self, option: &str, rest: Rest) -> Option<Option<Part>> {
        let Some((unit, index)) = self.options.get(option)?.split_once('_') else { return Some(None) };
        let width = if unit == "BYTE" { 8 } else { 16 };
        Some(Some(Part { shift: width * index.parse::<u8>().ok()?, width, rest }))
    }

    /// Addresses come as one range or as a list, so registers are compared one by one.
    fn is_image(&self, ours: &Instruction) -> bool {
        let each = |(place, dwords): (Location, u8)| {
            (0..dwords.into()).map(move |n| Operand::new(place, Kind::B32).moved(n).map(|one| one.place))
        };
        let whole = |operand: &Operand| (operand.place, operand.kind.dwords());
        let addresses = address_registers(ours).concat().into_iter().map(|row| (Location::Vector(row), 1));
        let decoded = [whole(&ours.result)].into_iter().chain(addresses).chain(ours.sources[2..].iter().map(whole));
        self.name == ours.name
            && self.number("dmask") == (ours.options >> 8 & 15).into()
            && self.operands.iter().filter_map(|text| register(text)).flat_map(each).eq(decoded.flat_map(each))
    }

    /// `source` is None for a result.
    fn is_operand(&self, text: &str, ours: &Instruction, source: Option<usize>, operand: &Operand) -> bool {
        let (is_extended, text) = (text.starts_with("sext("), text.trim_start_matches("sext("));
        let minus = text.starts_with("neg(") || text.starts_with('-') && text.parse::<f64>().is_err();
        let inner =
            if minus { text.trim_start_matches("neg(").trim_end_matches(')').trim_start_matches('-') } else { text };
        let (absolute, inner) =
            (inner.starts_with('|'), inner.trim_matches('|').trim_start_matches("lit(").trim_end_matches(')'));
        let (high, inner) = (inner.ends_with(".h"), inner.trim_end_matches(".h").trim_end_matches(".l"));
        let same_place = match operand.place {
            Location::Constant(value) => is_constant(inner, operand.kind, value),
            place => register(inner) == Some((place, operand.dwords)),
        };
        let modifiers = operand.modifiers;
        let source_count = ours.op.sources.iter().filter(|&&kind| kind != Kind::None).count();
        let selected = |option| self.selects(option, source.unwrap_or(source_count));
        let high = high || selected("op_sel") == Some(true);
        let part = match (source, self.options.get("dst_unused").copied()) {
            (Some(index), _) => {
                self.part(&format!("src{index}_sel"), if is_extended { Rest::Sign } else { Rest::Zero })
            }
            (None, _) if operand.kind == Kind::Mask => None,
            (None, Some("UNUSED_SEXT")) => self.part("dst_sel", Rest::Sign),
            (None, unused) => self.part("dst_sel", if unused == Some("UNUSED_PAD") { Rest::Zero } else { Rest::Kept }),
        };
        let is_high = operand.part.is_some_and(|part| part.shift == 16);
        let has_pairs = matches!(ours.op.form, Form::Plain) && !self.name.contains("wmma");
        let same_modifiers = match (ours.format, operand.kind) {
            (Format::Vop3p, Kind::B32 | Kind::PackedF16 | Kind::Dwords(2)) if source.is_some() && has_pairs => {
                let signs = ["neg_lo", "neg_hi"].map(|option| u32::from(selected(option) == Some(true)));
                (modifiers.low_from_high, modifiers.high_from_low) == (high, selected("op_sel_hi") == Some(false))
                    && modifiers.flip == signs[0] << 15 | signs[1] << 31
            }
            (Format::Vop3p, kind) if source.is_none() || !matches!(kind, Kind::F16 | Kind::F32) => true,
            _ => {
                let is_mixed = matches!(ours.op.form, Form::Mixed { .. });
                (modifiers.flip != 0, modifiers.clear != 0) == (minus, absolute)
                    && part.map_or(!operand.kind.is_half() || is_high == high, |part| part == operand.part)
                    && (!is_mixed || operand.kind.is_half() == (selected("op_sel_hi") == Some(true)))
            }
        };
        same_place && same_modifiers
    }
}
