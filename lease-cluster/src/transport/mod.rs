//! HTTP/2 between the nodes.

mod client;
mod connection;
mod derived_keys;
mod error;
mod security;
mod server;
mod service;
mod wire;

pub(crate) use self::client::Peer;
pub use self::error::CallError;
pub(crate) use self::service::{Registration, Transport, route};
pub use self::wire::Message;
