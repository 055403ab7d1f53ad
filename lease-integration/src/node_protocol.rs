//! What passes between a `test-node` process and the test that started it, as lines of JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The number of shards in a node's group.
pub const SHARDS: u32 = 8;

/// The one line of a node's input. It ends when that input does, and leaves gracefully on TERM.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeConfig {
    /// The keys of its lease block.
    pub keys: Vec<(String, String)>,
    /// With the URL of a state store it hosts actors, and no singleton or plain shards.
    pub state: Option<String>,
}

/// A line of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// A job was let run at some instant between the two times.
    Held {
        /// `singleton`, or a shard's number.
        job: String,
        /// Its token.
        token: u64,
        /// On the boot clock.
        between: (Duration, Duration),
    },
    /// A handler ran the call with this id.
    Ran(String),
    /// The call with this id has been answered, or has failed.
    Called(String, Result<(), String>),
    /// Its HTTP API is at this address.
    Http(std::net::SocketAddr),
}
