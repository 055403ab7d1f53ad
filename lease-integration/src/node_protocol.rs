//! What passes between a `test-node` process and the test that started it, as lines of JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The number of shards in a node's group.
pub const SHARDS: u32 = 8;

/// The one line of a node's input. It ends when that input does, and leaves gracefully on TERM.
///
/// A node with actors drains on USR1, and resumes on USR2.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeConfig {
    /// The keys of its lease block.
    pub keys: Vec<(String, String)>,
    /// With the URL of a state store it hosts actors, and no singleton or plain shards.
    pub state: Option<String>,
    /// More keys, each with its block: `cluster`, `group`, or `actor` for the type `list`.
    pub settings: Vec<(String, String, String)>,
    /// A second actor type, with the same methods as `list`.
    pub extra_type: Option<String>,
    /// Its limit on open files.
    pub open_files: Option<u64>,
}

impl NodeConfig {
    /// Sets a key of a block, in place of any earlier value.
    pub fn set(&mut self, block: &str, key: &str, value: impl ToString) {
        self.unset(block, key);
        self.settings.push((block.to_owned(), key.to_owned(), value.to_string()));
    }

    /// Removes a key of a block.
    pub fn unset(&mut self, block: &str, key: &str) {
        self.settings.retain(|setting| setting.0 != block || setting.1 != key);
    }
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
    /// It has joined, with this id.
    Joined(String),
    /// Its HTTP API is at this address.
    Http(std::net::SocketAddr),
}
