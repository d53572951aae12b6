use crate::harness::{build, cases};

cases! { build("textures", "-O2") =>
    array_copies,
    addressing_modes,
    linear_filtering,
    layers,
    formats_in_linear_memory,
    pitched_memory,
    surfaces,
}
