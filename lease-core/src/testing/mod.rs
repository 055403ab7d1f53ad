//! A store for applications' tests, and the simulation that tests the engine.

pub(crate) mod memory;
mod memory_queue;
#[cfg(test)]
mod simulation;
