//! Shows a matrix product as one: `bf16[64x32] x bf16[32x16]^T -> f32, batch 8, alpha=1, beta=0`.

use super::shown::{Name, Shown};
use crate::follow::Seen;
use crate::phrase::{Phrase, Tone};

/// Beside its scalars, the members of a descriptor that the product's own words do not cover.
const DETAILS: [&str; 6] = ["epilogue", "bias", "scaleA", "scaleB", "scaleC", "scaleD"];

/// `None` for a call that was refused, since the fault may lie in any of its arguments.
pub(super) fn phrase(seen: &Seen, args: &[(Name, Shown)]) -> Option<Phrase> {
    let product = seen.model().product(seen.function, seen.call.args, &seen.call.inputs);
    let mut phrase = Phrase::of(Tone::Object, product.filter(|it| it.is_general && seen.was_accepted())?.to_string());
    let members = args.iter().flat_map(|(_, value)| match value {
        Shown::Descriptor { members, .. } => members.as_slice(),
        _ => &[],
    });
    let scalars = args.iter().filter(|(name, _)| name == "alpha" || name == "beta");
    for (name, value) in scalars.chain(members.filter(|(name, _)| DETAILS.contains(&name.as_str()))) {
        phrase.push(Tone::Faint, format!(", {name}="));
        match value {
            Shown::Float(whole) if whole.fract() == 0.0 && whole.abs() < 1e15 => {
                phrase.push(Tone::Number, whole.to_string())
            }
            Shown::List(parts) if let [Shown::Float(real), Shown::Float(imaginary)] = parts[..] => {
                phrase.push(Tone::Number, format!("{real}{imaginary:+}i"))
            }
            _ => value.write(&mut phrase),
        }
    }
    Some(phrase)
}
