//! Cuts kernels' names to what tells them apart from the others that ran.

use hiptape_formats::signature::Signature;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A name up to this length stays as it is.
const MAX_PLAIN: usize = 24;
/// A kernel whose name is longer than this goes by what launched it.
const MAX_STEM: usize = 40;
const MAX_WORDS: usize = 4;

pub struct Kernel<'a> {
    pub signature: &'a Signature,
    /// The library's function in which it was first launched, such as `rocblas_sgemm`, or the framework's operator.
    pub launcher: Option<&'a str>,
}

impl Kernel<'_> {
    fn stem(&self) -> String {
        let (name, bare) = (&self.signature.name, self.signature.untyped_name());
        // A wrapper's own name says nothing: the work is in its template arguments.
        let is_wrapper = name.len() > 2 * MAX_STEM && name.ends_with('>');
        match self.launcher {
            _ if name.len() <= MAX_PLAIN => name.clone(),
            Some(launcher) if bare.len() > MAX_STEM || is_wrapper => launcher.into(),
            _ if bare.len() > MAX_STEM => format!("{}…", &bare[..bare.floor_char_boundary(MAX_STEM - 1)]),
            _ => bare.into(),
        }
    }

    /// The numbers and the names without namespaces in its name, each with how often it has come before. A generated name has no brackets,
    /// and its parts are joined by underscores.
    fn words(&self) -> Vec<(&str, usize)> {
        let (name, mut counts) = (&self.signature.name, FxHashMap::default());
        let is_generated = !name.contains(['<', ':']);
        let ends_word = |c: char| !c.is_alphanumeric() && c != ':' && (c != '_' || is_generated);
        let words = name.split(ends_word).filter_map(|path| path.rsplit(':').next());
        let counted = |word| (word, *counts.entry(word).and_modify(|count| *count += 1).or_insert(0));
        words.filter(|word| !word.is_empty()).map(counted).collect()
    }
}

/// For kernels whose whole names differ, short names that differ too.
pub fn short_names(kernels: &[Kernel]) -> Vec<String> {
    let mut names: Vec<String> = kernels.iter().map(Kernel::stem).collect();
    let mut alike = BTreeMap::<String, Vec<usize>>::new();
    names.iter().enumerate().for_each(|(index, stem)| alike.entry(stem.clone()).or_default().push(index));
    for (stem, members) in alike.into_iter().filter(|(_, members)| members.len() > 1) {
        let words: Vec<_> = members.iter().map(|&index| kernels[index].words()).collect();
        let mut taken = FxHashMap::<String, usize>::default();
        for (&index, chosen) in members.iter().zip(telling_columns(&words).unwrap_or_else(|| telling_words(&words))) {
            let is_plain = chosen.is_empty() || kernels[index].signature.name == stem;
            // Where the whole name is hardly longer, it reads better.
            let name = match (&kernels[index].signature.name, format!("{stem}<{}>", chosen.join(","))) {
                _ if is_plain => stem.clone(),
                (whole, cut) if whole.len() <= cut.len() + 8 => whole.clone(),
                (_, cut) => cut,
            };
            let count = taken.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            names[index] = if *count > 1 { format!("{name} #{count}") } else { name };
        }
    }
    names
}

/// For lists of one length: the words in the same few places of each, if those tell all apart.
fn telling_columns<'a>(lists: &[Vec<(&'a str, usize)>]) -> Option<Vec<Vec<&'a str>>> {
    let len = Some(lists[0].len()).filter(|len| lists.iter().all(|list| list.len() == *len))?;
    let pick = |places: &[usize]| -> Vec<Vec<&'a str>> {
        lists.iter().map(|list| places.iter().map(|&place| cut(list[place].0)).collect()).collect()
    };
    let distinct = |places: &[usize]| FxHashSet::from_iter(pick(places)).len();
    let varying: Vec<_> =
        (0..len).filter(|&place| lists.iter().any(|list| list[place].0 != lists[0][place].0)).collect();
    let mut chosen = Vec::new();
    while distinct(&chosen) < lists.len() {
        let best = varying.iter().rev().max_by_key(|&&place| distinct(&[&chosen[..], &[place]].concat()));
        chosen.push(*best.filter(|_| chosen.len() < MAX_WORDS)?);
    }
    chosen.sort_unstable();
    Some(pick(&chosen))
}

fn cut(word: &str) -> &str {
    &word[..word.floor_char_boundary(MAX_STEM)]
}

/// For each list, a few words that no other list has all of, in their order.
fn telling_words<'a>(lists: &[Vec<(&'a str, usize)>]) -> Vec<Vec<&'a str>> {
    let mut owners = FxHashMap::<(&str, usize), Vec<usize>>::default();
    for (index, list) in lists.iter().enumerate() {
        list.iter().for_each(|word| owners.entry(*word).or_default().push(index));
    }
    let choose = |list: &Vec<(&'a str, usize)>| {
        let (mut chosen, mut sharing) = (Vec::new(), None::<Vec<usize>>);
        while chosen.len() < MAX_WORDS {
            let left = sharing.as_ref().map_or(lists.len(), Vec::len);
            let is_shared = |place: usize, other: &usize| owners[&list[place]].binary_search(other).is_ok();
            let shared = |place: usize| match &sharing {
                Some(sharing) => sharing.iter().filter(|other| is_shared(place, other)).count(),
                None => owners[&list[place]].len(),
            };
            // A name says more than a number, or than one more of a word.
            let says_little = |(word, count): (&str, usize)| count > 0 || !word.starts_with(char::is_alphabetic);
            let telling = (0..list.len()).map(|place| (says_little(list[place]), shared(place), place));
            let Some((.., place)) = telling.filter(|(_, shared, _)| *shared < left).min() else { break };
            let mut rest = sharing.take().unwrap_or_else(|| owners[&list[place]].clone());
            rest.retain(|other| is_shared(place, other));
            sharing = Some(rest);
            chosen.push(place);
        }
        chosen.sort_unstable();
        chosen.into_iter().map(|place| cut(list[place].0)).collect()
    };
    lists.iter().map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(launcher: Option<&str>, names: &[&str]) -> Vec<String> {
        let signature = |name: &&str| {
            let short = name.split('<').next().and_then(|name| name.rsplit(':').next()).unwrap().into();
            Signature { name: name.to_string(), short, ..Signature::default() }
        };
        let signatures: Vec<_> = names.iter().map(signature).collect();
        short_names(&signatures.iter().map(|signature| Kernel { signature, launcher }).collect::<Vec<_>>())
    }

    #[test]
    fn a_wrapper_keeps_the_argument_that_differs() {
        let wrapper =
            |functor| format!("at::native::elementwise_kernel<4, at::native::{functor}, std::array<char*, 3>>");
        let names = ["Add<float>", "Add<c10::Half>", "Gelu<float>"].map(wrapper);
        assert_eq!(
            short(None, &names.each_ref().map(String::as_str)),
            ["elementwise_kernel<Add,float>", "elementwise_kernel<Add,Half>", "elementwise_kernel<Gelu,float>"]
        );
        let names = ["Add<float>", "Clamp<float, 2>"].map(wrapper);
        assert_eq!(
            short(None, &names.each_ref().map(String::as_str)),
            ["elementwise_kernel<Add>", "elementwise_kernel<Clamp>"]
        );
    }

    #[test]
    fn a_generated_name_gives_way_to_its_product() {
        let names =
            ["MT32x32x8", "MT64x64x8"].map(|tile| format!("Cijk_Ailk_Bljk_SB_{tile}_SN_1LDSB0_APM1_ABV0_ACED0"));
        let names = names.each_ref().map(String::as_str);
        assert_eq!(short(Some("rocblas_sgemm"), &names), ["rocblas_sgemm<MT32x32x8>", "rocblas_sgemm<MT64x64x8>"]);
        assert_eq!(short(None, &names[..1]), ["Cijk_Ailk_Bljk_SB_MT32x32x8_SN_1LDSB0_A…"]);
    }

    #[test]
    fn types_stay_only_where_they_differ() {
        let names = ["cupy_sqrt__float32_float32", "cupy_add__float32_float32_float32", "cupy_add__int64_int64_int64"];
        assert_eq!(short(None, &names), ["cupy_sqrt", "cupy_add<float32>", "cupy_add<int64>"]);
        assert_eq!(
            short(Some("miopenOpTensor"), &["fold<float, 4>", "fold<int, 4>"]),
            ["fold<float, 4>", "fold<int, 4>"]
        );
    }
}
