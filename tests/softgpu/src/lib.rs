//! A software GPU: the HSA runtime that the real HIP runs on in the tests.
