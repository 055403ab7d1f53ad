//! The cases, one module per rule. Each must also be listed in `conformance!`.
//!
//! A crash is a link that is cut and never mended. Bounds that a slow machine could break are wide;
//! the tight ones are those that no delay can break.

mod answers;
mod queueing;
pub mod rule_01_identity;
pub mod rule_02_exclusion;
pub mod rule_03_acquire;
pub mod rule_04_release;
pub mod rule_05_reentry;
pub mod rule_06_owner_names;
pub mod rule_07_check;
pub mod rule_08_deadline;
pub mod rule_09_loss;
pub mod rule_10_retries;
pub mod rule_11_expiry;
pub mod rule_12_tokens;
pub mod rule_13_orphans;
pub mod rule_14_waiting;
pub mod rule_15_eviction;
pub mod rule_16_modes;
pub mod rule_17_several_names;
pub mod rule_18_ticks;
