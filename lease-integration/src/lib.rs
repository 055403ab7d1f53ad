//! What this crate's programs and tests share.

mod node_protocol;
mod workspace;

pub use self::node_protocol::{NodeConfig, Report, SHARDS};
pub use self::workspace::{Dependency, Package, Target};
