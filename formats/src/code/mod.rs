//! GPU code as HIP takes it: a code object, a bundle of them for several targets, or a compressed bundle.

mod bundle;
mod contents;
mod object;

pub use bundle::{add_object, image_size, with_objects};
pub use contents::{Contents, KernelArg};
pub use object::{KernelNotes, hidden_arguments, kernel_notes};

use anyhow::Result;

impl Contents {
    pub fn parse(image: &[u8]) -> Result<Self> {
        let mut contents = Self::default();
        bundle::for_each_entry(image, |target, entry| {
            // SPIR-V and bitcode have no metadata until HIP compiles them.
            let own_target =
                if entry.starts_with(bundle::ELF_MAGIC) { object::read(entry, &mut contents)? } else { None };
            contents.targets.extend(target.or(own_target.as_deref()).map(|id| short_target(id).to_string()));
            Ok(())
        })?;
        Ok(contents)
    }
}

/// The code object in an image that HIP would take for a device: one for that very chip before one for its family.
pub fn object_for(image: &[u8], device: &str) -> Result<Option<Vec<u8>>> {
    let mut best = None;
    bundle::for_each_entry(image, |target, entry| {
        let is_exact = target.is_none_or(|target| !target.contains("generic"));
        let fits = entry.starts_with(bundle::ELF_MAGIC) && target.is_none_or(|target| runs_on(target, device));
        if fits && (best.is_none() || is_exact) {
            best = Some(entry.to_vec());
        }
        Ok(())
    })?;
    Ok(best)
}

/// `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-` is `gfx90a:xnack-`. What comes before varies: JAX has `amdhsa-amdgiz-`.
fn short_target(id: &str) -> &str {
    id.find("gfx").or(id.find("amdgcnspirv")).map_or(id, |start| &id[start..])
}

/// Whether code built for `target` runs on `device`. A feature that the code does not name may be either way.
pub fn runs_on(target: &str, device: &str) -> bool {
    let (mut needs, mut has) = (short_target(target).split(':'), device.split(':'));
    let (processor, chip) = (needs.next().unwrap_or_default(), has.next().unwrap_or_default());
    let family = processor.strip_suffix("-generic");
    let fits =
        processor == chip || processor == "amdgcnspirv" || family.is_some_and(|family| is_in_family(chip, family));
    fits && needs.all(|feature| has.clone().any(|own| own == feature))
}

/// The names of a family's chips start with its own, except among the gfx9 ones.
fn is_in_family(chip: &str, family: &str) -> bool {
    match family {
        "gfx9" => chip.starts_with("gfx90") && !["gfx908", "gfx90a"].contains(&chip),
        "gfx9-4" => chip.starts_with("gfx94") || chip == "gfx950",
        _ => chip.starts_with(&family.replace('-', "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_fit_by_processor_and_named_features() {
        assert!(runs_on("gfx90a", "gfx90a:sramecc+:xnack-"));
        assert!(runs_on("gfx10-3-generic", "gfx1030"));
        assert!(!runs_on("gfx90a:xnack+", "gfx90a:sramecc+:xnack-"));
        assert!(runs_on("amdgiz-gfx1100", "gfx1100"));
        assert!(runs_on("hip-spirv64-amd-amdhsa--amdgcnspirv", "gfx1100"));
        assert!(!runs_on("gfx942", "gfx1100"));
    }

    #[test]
    fn the_two_gfx9_families_have_their_own_chips() {
        let fits = |target| ["gfx906", "gfx90a", "gfx942", "gfx950"].map(|chip| runs_on(target, chip));
        assert_eq!(fits("gfx9-generic"), [true, false, false, false]);
        assert_eq!(fits("gfx9-4-generic"), [false, false, true, true]);
    }
}
