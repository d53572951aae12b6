//! A kernel's name and parameter types, from its mangled name.

use crate::operations::Element;
use crate::text::demangle;

#[derive(Debug, Default, PartialEq)]
pub struct Signature {
    /// Demangled, with its return and parameter types.
    pub full: String,
    /// With its namespaces and template arguments.
    pub name: String,
    /// The last part of the name, for narrow places.
    pub short: String,
    pub params: Vec<String>,
}

/// The characters that no bracket encloses, with the outermost brackets that open.
fn outermost(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    text.char_indices().filter(move |(_, c)| {
        let outside = depth == 0;
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        outside
    })
}

fn split_outermost(text: &str, separator: char) -> Vec<&str> {
    let ends = outermost(text).filter(|(_, c)| *c == separator).map(|(at, _)| at).chain([text.len()]);
    let mut start = 0;
    ends.map(|end| &text[std::mem::replace(&mut start, end + 1)..end]).collect()
}

impl Signature {
    pub fn of(symbol: &str) -> Self {
        let full = demangle(symbol).into_owned();
        let open = outermost(&full).filter(|(_, c)| *c == '(').last().filter(|_| full != symbol && full.ends_with(')'));
        let Some((open, _)) = open else {
            return Self { name: full.clone(), short: full.clone(), full, params: Vec::new() };
        };
        let name = full[..open].strip_prefix("void ").unwrap_or(&full[..open]);
        let last = split_outermost(name, ':').pop().unwrap_or(name);
        let params = split_outermost(&full[open + 1..full.len() - 1], ',');
        Self {
            short: last.split('<').next().unwrap_or(last).into(),
            name: name.into(),
            params: params.iter().map(|param| param.trim().to_owned()).filter(|param| !param.is_empty()).collect(),
            full,
        }
    }

    /// From the longest to the shortest: `void ns::f<int>(int*)`, `ns::f<int>`, `ns::f` and `f`.
    pub fn spellings(&self) -> [&str; 4] {
        let arguments = outermost(&self.name).filter(|(_, c)| *c == '<').last().filter(|_| self.name.ends_with('>'));
        [&self.full, &self.name, arguments.map_or(&self.name, |(at, _)| &self.name[..at]), &self.short]
    }

    /// The types of numbers that it mentions: in its name, its template arguments and its parameters.
    pub fn elements(&self) -> impl Iterator<Item = Element> {
        let words = self.full.split(|c: char| !c.is_ascii_alphanumeric());
        words.filter_map(Element::named)
    }

    /// The short name, without the types that CuPy appends to it.
    pub fn untyped_name(&self) -> &str {
        let are_types = |types: &str| types.split('_').all(|it| Element::named(it).is_some());
        self.short
            .rsplit_once("__")
            .filter(|(name, it)| !name.is_empty() && are_types(it))
            .map_or(&self.short, |it| it.0)
    }

    /// Whether a parameter's type is a pointer or a number, and no struct.
    pub fn is_scalar(ty: &str) -> bool {
        ty.trim_end_matches(" restrict").ends_with('*') || Element::of_cpp(ty).is_some()
    }

    /// For each parameter, whether it is a pointer to const.
    pub fn points_to_const(&self) -> impl ExactSizeIterator<Item = bool> {
        self.params
            .iter()
            .map(|param| param.replace(" volatile", "").trim_end_matches(" restrict").ends_with(" const*"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_and_namespaces_do_not_confuse_the_split() {
        let signature = Signature::of("_ZN12_GLOBAL__N_14foldIfLi4EEEvPT_St4pairIiiEd");
        assert_eq!(signature.name, "(anonymous namespace)::fold<float, 4>");
        assert_eq!(signature.short, "fold");
        assert_eq!(signature.params, ["float*", "std::pair<int, int>", "double"]);
    }

    #[test]
    fn a_kernel_goes_by_ever_shorter_names() {
        assert_eq!(Signature::of("_ZN2ns1fIiEEvPT_").spellings()[1..], ["ns::f<int>", "ns::f", "f"]);
        assert_eq!(Signature::of("plain").spellings(), ["plain"; 4]);
    }

    #[test]
    fn only_the_outermost_pointer_to_const_counts() {
        // f(int const*, int*, std::pair<int const*, int>, int const**, int const volatile*)
        let signature = Signature::of("_Z1fPKiPiSt4pairIS0_iEPS0_PVKi");
        assert_eq!(Vec::from_iter(signature.points_to_const()), [true, false, false, false, true]);
    }

    #[test]
    fn names_and_template_arguments_mention_types() {
        let names = |symbol| Vec::from_iter(Signature::of(symbol).elements().map(|element| element.name));
        assert_eq!(names("cupy_copy__float32_float16"), ["f32", "f16"]);
        // void f<c10::BFloat16>(__half*, long)
        assert_eq!(names("_Z1fIN3c108BFloat16EEvP6__halfl"), ["bf16", "f16"]);
        assert_eq!(Signature::of("cupy_greater__float32_float_bool").untyped_name(), "cupy_greater");
        assert_eq!(Signature::of("two__words").untyped_name(), "two__words");
    }

    #[test]
    fn a_c_name_has_no_types() {
        let signature = Signature::of("odd(name)");
        assert_eq!((signature.short.as_str(), signature.params.len()), ("odd(name)", 0));
    }
}
