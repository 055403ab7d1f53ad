//! Typed calls: to a given member, or to whichever node holds a lease.

mod chain;
mod dispatcher;
mod endpoint;
mod handler;
mod hosts;
mod limit;
mod running;
mod serve;
mod telemetry;

pub use self::chain::{even_during_a_drain, wait_in_queue};
pub use self::dispatcher::Dispatcher;
pub use self::endpoint::Endpoint;
pub use self::hosts::Targets;
pub use self::serve::{BackgroundTasks, Calls, Listener, serve_with_background};
