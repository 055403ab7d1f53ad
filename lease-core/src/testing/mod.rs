//! A store for applications' tests, and the simulation that tests the engine.

pub(crate) mod memory;
#[cfg(test)]
mod simulation;
