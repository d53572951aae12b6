//! The options of hipblaslt-bench, from what a product's descriptors held.

use super::words::{factors, letter, type_name};
use crate::arguments::Arguments;
use hiptape_formats::api::{Description, Number, Type};

/// The bits of `hipblasLtEpilogue_t`, each with its options. The first that fits takes its bits away.
const EPILOGUES: [(u64, &str); 11] = [
    (1, ""),
    (208, " --activation_type gelu --use_e --gradient --bias_vector"),
    (192, " --activation_type gelu --use_e --gradient"),
    (256, " --gradient --bias_vector --bias_source a"),
    (512, " --gradient --bias_vector --bias_source b"),
    (2, " --activation_type relu"),
    (32, " --activation_type gelu"),
    (1 << 16, " --activation_type swish"),
    (1 << 17, " --activation_type clamp"),
    (4, " --bias_vector"),
    (128, " --use_e"),
];
/// By `hipblasComputeType_t`.
const COMPUTE_TYPES: [(u64, &str); 6] =
    [(2, "f32_r"), (4, "f32_f16_r"), (5, "f32_bf16_r"), (6, "xf32_r"), (7, "f64_r"), (9, "i32_r")];
/// The values of `--scaleA`, by `hipblasLtMatmulMatrixScale_t`.
const SCALE_MODES: [(u64, u8); 3] = [(0, 1), (3, 2), (2, 3)];
const ALPHA_VECTOR: u64 = 4;

fn looked_up<T: Copy>(table: &[(u64, T)], key: u64) -> Option<T> {
    table.iter().find(|(own, _)| *own == key).map(|(_, value)| *value)
}

/// `None` for a transform, and for a product in an order or with an epilogue that the benchmark lacks.
pub fn options(arguments: Arguments) -> Option<String> {
    let product = arguments.description("matmulDesc")?;
    let [a, b, c, d] = ["Adesc", "Bdesc", "Cdesc", "Ddesc"].map(|name| arguments.description(name));
    let layouts @ [a, _, _, d] = [a?, b?, c?, d?];
    let type_of = |description: Description, member: &str| {
        let Type::Enum(id) = description.descriptor.members[description.descriptor.position(member)?].ty else {
            return None;
        };
        Number::named(arguments.model[id].name_of(description.number(member)?)?).map(type_name)
    };
    let [trans_a, trans_b] = [letter(product.number("transA")?)?, letter(product.number("transB")?)?];
    let (m, n, k) = (d.number("rows")?, d.number("cols")?, a.number(if trans_a == 'N' { "cols" } else { "rows" })?);
    let mut options = format!("-m {m} -n {n} -k {k} --transA {trans_a} --transB {trans_b}");
    let batches = d.number("batchCount")?;
    for (layout, name) in layouts.into_iter().zip(["a", "b", "c", "d"]) {
        options += &format!(" --{name}_type {} --ld{name} {}", type_of(layout, "type")?, layout.number("ld")?);
        options.extend((batches != 1).then_some(format!(" --stride_{name} {}", layout.number("batchStride")?)));
        match (layout.number("order")?, name) {
            (0, _) => {}
            (100.., "a" | "b") => options += &format!(" --swizzle{}", name.to_uppercase()),
            _ => return None,
        }
    }
    options.extend((batches != 1).then(|| format!(" --batch_count {batches} --any_stride")));
    options += &format!(" --compute_type {}", looked_up(&COMPUTE_TYPES, product.number("computeType")?)?);
    options += &factors(arguments);
    options += &epilogue(product)?;
    for (member, option, flag) in [("biasType", "bias_type", "--bias_vector"), ("auxType", "aux_type", "--use_e")] {
        let ty = type_of(product, member).filter(|_| options.contains(flag));
        options.extend(ty.map(|ty| format!(" --{option} {ty}")));
    }
    for name in ["A", "B", "C", "D"].iter().filter(|name| product.number(&format!("scale{name}")) != Some(0)) {
        let mode = product.number(&format!("scaleMode{name}")).unwrap_or(0);
        options += &format!(" --scale{name} {}", looked_up(&SCALE_MODES, mode)?);
    }
    let flags = [
        (product.number("pointerMode")? == ALPHA_VECTOR, " --scaleAlpha_vector"),
        (product.number("amaxD")? != 0, " --amaxD"),
        (arguments.word("C") == arguments.word("D"), " --c_equal_d"),
    ];
    options.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag));
    Some(options)
}

fn epilogue(product: Description) -> Option<String> {
    let (mut left, mut options) = (product.number("epilogue")?, String::new());
    for (bits, own) in EPILOGUES {
        if left & bits == bits {
            (left, options) = (left & !bits, options + own);
        }
    }
    if options.contains("--use_e") {
        options += &format!(" --lde {}", product.number("auxLd")?);
    }
    if options.contains("clamp") {
        let [low, high] = [product.float("activation0")?, product.float("activation1")?];
        options += &format!(" --activation_arg1 {low} --activation_arg2 {high}");
    }
    (left == 0).then_some(options)
}
