//! The options of rocblas-bench, most of which are named after a parameter.

use super::words::{factors, letter, type_name};
use crate::arguments::Arguments;
use hiptape_formats::api::{FamilyName, Number, Type, Value, family_parameter};

/// By the names that a family's notes have for their parameters.
const OPTIONS: [(&str, &str); 28] = [
    ("transa", "--transposeA"),
    ("transb", "--transposeB"),
    ("side", "--side"),
    ("uplo", "--uplo"),
    ("diag", "--diag"),
    ("m", "-m"),
    ("n", "-n"),
    ("k", "-k"),
    ("kl", "--kl"),
    ("ku", "--ku"),
    ("lda", "--lda"),
    ("ldb", "--ldb"),
    ("ldc", "--ldc"),
    ("ldd", "--ldd"),
    ("incx", "--incx"),
    ("incy", "--incy"),
    ("stridea", "--stride_a"),
    ("strideb", "--stride_b"),
    ("stridec", "--stride_c"),
    ("strided", "--stride_d"),
    ("stridex", "--stride_x"),
    ("stridey", "--stride_y"),
    ("batchcount", "--batch_count"),
    ("algo", "--algo"),
    ("solutionindex", "--solution_index"),
    ("flags", "--flags"),
    ("geamexop", "--geam_ex_op"),
    ("strideparam", "--stride_c"),
];
/// For a function whose numbers are not all of one type: which parameter's type each option takes.
const MIXED: [(&str, &[(&str, &str)]); 4] = [
    ("scal", &[("a", "x"), ("b", "alpha")]),
    ("rot", &[("a", "x"), ("b", "c"), ("c", "s")]),
    ("rotg", &[("a", "a"), ("b", "c")]),
    ("gemv", &[("a", "A"), ("b", "x"), ("c", "y"), ("compute", "alpha")]),
];

pub fn options(arguments: Arguments) -> Option<String> {
    let (function, name) = (arguments.function, FamilyName::of(&arguments.function.name));
    let family = match function.family? {
        "amax" => "iamax",
        "amin" => "iamin",
        "dotu" => "dot",
        family => family,
    };
    let mut options = format!("-f {family}{}{}", name.batching, if name.is_ex { "_ex" } else { "" });
    options += &if name.is_ex { given_types(arguments, family)? } else { own_types(arguments, family)? };
    for (param, value) in arguments.model.arguments(function, arguments.call.args) {
        let short = family_parameter(&param.name);
        if let Some((_, option)) = OPTIONS.iter().find(|(own, _)| *own == short) {
            let is_letter = matches!(value.ty, Type::Enum(_)) && value.word() > 1;
            options += &format!(" {option} {}", if is_letter { letter(value.word())?.into() } else { number(value) });
        }
    }
    options += &factors(arguments);
    let differ = |a, b| arguments.word(a).zip(arguments.word(b)).is_some_and(|(a, b)| a != b);
    let is_apart = family == "gemm" && differ("c", "d") || family == "trmm" && differ("B", "C");
    let flags =
        [(options.contains("--stride"), " --any_stride"), (is_apart, " --outofplace"), (name.is_64, " --api 1")];
    options.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag));
    Some(options)
}

fn number(value: Value) -> String {
    value.signed().to_string()
}

fn own_types(arguments: Arguments, family: &str) -> Option<String> {
    let of = |name: &str| arguments.model.number_behind(&arguments.function.param(name)?.ty);
    let main = ["x", "A", "a", "d1"].into_iter().find_map(of)?;
    let mixed = MIXED.iter().filter(|(own, _)| *own == family).flat_map(|(_, options)| *options);
    let mixed: Vec<_> = mixed.map(|(option, param)| Some((option, of(param)?))).collect::<Option<_>>()?;
    let is_mixed = mixed.iter().any(|(_, number)| *number != main);
    let mixed =
        mixed.into_iter().filter(|_| is_mixed).map(|(option, it)| format!(" --{option}_type {}", type_name(it)));
    Some(format!(" -r {}{}", type_name(main), String::from_iter(mixed)))
}

/// A matrix's type goes by its letter, and the others by their order.
fn given_types(arguments: Arguments, family: &str) -> Option<String> {
    let types = arguments.model.arguments(arguments.function, arguments.call.args).filter_map(|(param, value)| {
        let Type::Enum(id) = *value.ty else { return None };
        Some((param.name.strip_suffix("_type")?, arguments.model[id].name_of(value.word()).and_then(Number::named)))
    });
    let option = |((name, number), by_order): ((&str, Option<Number>), &str)| {
        let option = match name {
            _ if family == "trsm" => "-r".into(),
            "compute" | "execution" => "--compute_type".into(),
            "a" | "b" | "c" | "d" => format!("--{name}_type"),
            _ => format!("--{by_order}_type"),
        };
        Some(format!(" {option} {}", type_name(number?)))
    };
    types.zip(["a", "b", "c", "d", ""]).map(option).collect()
}
