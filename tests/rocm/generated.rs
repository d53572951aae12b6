//! Seeded programs that are correct by construction.
