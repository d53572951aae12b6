//! The GPUs whose machine code runs here.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    Gfx90a,
    Gfx942,
    #[default]
    Gfx1100,
}

/// Each name, its number in an ELF header, and the GPU whose instructions it has.
const PROCESSORS: [(&str, u32, Target); 7] = [
    ("gfx90a", 0x3f, Target::Gfx90a),
    ("gfx942", 0x4c, Target::Gfx942),
    ("gfx1100", 0x41, Target::Gfx1100),
    ("gfx1101", 0x46, Target::Gfx1100),
    ("gfx1102", 0x47, Target::Gfx1100),
    ("gfx9-4-generic", 0x5f, Target::Gfx942),
    ("gfx11-generic", 0x54, Target::Gfx1100),
];

impl Target {
    pub const ALL: [Self; 3] = [Self::Gfx90a, Self::Gfx942, Self::Gfx1100];

    /// A name may go on with features, as in `gfx90a:xnack-`.
    pub fn named(name: &str) -> Option<Self> {
        PROCESSORS.iter().find(|(own, ..)| name.split(':').next() == Some(own)).map(|&(.., target)| target)
    }

    /// The GPUs that [`Self::named`] knows.
    pub fn names() -> impl Iterator<Item = &'static str> {
        PROCESSORS.iter().map(|(name, ..)| *name).filter(|name| !name.ends_with("generic"))
    }

    pub(crate) fn of_elf(flags: u32) -> Option<Self> {
        PROCESSORS.iter().find(|(_, number, _)| *number == flags & 0xff).map(|&(.., target)| target)
    }

    pub fn name(self) -> &'static str {
        PROCESSORS[self as usize].0
    }

    /// It is an Instinct GPU, with their encodings, waves of 64 and accumulation registers.
    pub fn is_cdna(self) -> bool {
        self != Self::Gfx1100
    }
}
