//! MIOpenDriver's names for the types of elements.

use hiptape_formats::api::Tensor;

/// What follows the operation's name.
pub(super) fn type_suffix(tensor: &Tensor) -> Option<&'static str> {
    let suffixes = [
        ("f32", ""),
        ("f16", "fp16"),
        ("bf16", "bfp16"),
        ("f64", "fp64"),
        ("i8", "int8"),
        ("f8", "fp8"),
        ("bf8", "bfp8"),
    ];
    suffixes.into_iter().find(|(name, _)| *name == tensor.element.name).map(|(_, suffix)| suffix)
}
