//! HTTP/2 between the nodes.

mod client;
mod connection;
mod error;
mod security;
mod server;
mod service;
mod wire;

pub use self::error::CallError;
pub(crate) use self::service::{Registration, Transport, route};
pub use self::wire::Message;
