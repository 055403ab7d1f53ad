//! Real servers on free loopback ports, each in a folder of its own.
//!
//! A server and its folder go when the value is dropped, and also when the test process is killed.
//! Programs are taken from the `PATH`; a missing one fails the test.

#[cfg(feature = "tls")]
mod certificates;
mod etcd;
mod port;
mod process;

#[cfg(feature = "tls")]
pub use self::certificates::Certificates;
pub use self::etcd::{Etcd, EtcdBuilder};
pub use self::port::Port;
pub use self::process::{Process, Scratch};
