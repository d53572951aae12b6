//! What a kernel's mangled name says.

use hiptape_formats::text::demangle;

/// From the longest to the shortest, without spaces: the mangled name, `void ns::f<int>(int*)`, `ns::f<int>`, `ns::f` and `f`.
pub fn spellings(mangled: &str) -> [String; 5] {
    let full = demangle(mangled);
    let name = without_last(full.strip_prefix("void ").unwrap_or(&full), ['(', ')']);
    let template = without_last(name, ['<', '>']);
    [mangled, &full, name, template, template.rsplit("::").next().unwrap_or(template)].map(|name| name.replace(' ', ""))
}

/// For each parameter, whether it is a pointer to const. Empty for a C name.
pub fn points_to_const(mangled: &str) -> Vec<bool> {
    let full = demangle(mangled);
    let params = full[without_last(&full, ['(', ')']).len()..].strip_prefix('(').filter(|_| full != mangled);
    let mut depth = 0;
    let is_separator = move |c| {
        depth += i32::from("<([{".contains(c)) - i32::from(">)]}".contains(c));
        c == ',' && depth == 0
    };
    let is_const = |param: &str| param.replace(" volatile", "").trim_end_matches(" restrict").ends_with(" const*");
    params
        .and_then(|params| params.strip_suffix(')'))
        .map_or(Vec::new(), |params| params.split(is_separator).map(is_const).collect())
}

/// The text without the pair of brackets that it ends in.
fn without_last(text: &str, [open, close]: [char; 2]) -> &str {
    let mut depth = 0;
    let start = text.rfind(|c| {
        depth += i32::from(c == close) - i32::from(c == open);
        depth == 0
    });
    start.filter(|_| text.ends_with(close)).map_or(text, |start| &text[..start])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_goes_by_ever_shorter_names() {
        assert_eq!(spellings("_ZN2ns1fIiEEvPT_")[2..], ["ns::f<int>", "ns::f", "f"]);
        assert_eq!(spellings("plain"), ["plain"; 5]);
    }

    #[test]
    fn only_the_outermost_pointer_to_const_counts() {
        // f(int const*, int*, std::pair<int const*, int>, int const**, int const volatile*)
        assert_eq!(points_to_const("_Z1fPKiPiSt4pairIS0_iEPS0_PVKi"), [true, false, false, false, true]);
        assert!(points_to_const("f(int const*)").is_empty());
    }
}
