use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use lease_core::backend::{Address, Block, Secret, Tls};
use lease_core::{Config, Result};

/// Which cluster to join, and as what. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSettings {
    /// Clusters with different names can share a store.
    pub name: String,
    /// The path of the lease block whose store the cluster uses.
    pub use_lease: String,
    /// What this node may run.
    pub roles: Vec<String>,
    /// It applies only to a node that listens.
    pub transport: TransportSettings,
}

/// How a node takes calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportSettings {
    /// A free port on loopback by default. Any other IP address needs a `secret`.
    pub listen: SocketAddr,
    /// Where the other nodes reach this one, if not at `listen`. Port 0 stands for the bound port.
    pub advertise: Option<Address>,
    /// The same on all nodes. It is never sent.
    pub secret: Option<Secret>,
    /// `tls-ca`, `tls-cert` and `tls-key`: mutual TLS, with a certificate for the advertised host.
    pub tls: Option<Tls>,
    /// In bytes, for a message and for a reply; 4 MiB by default.
    pub max_message_size: usize,
}

/// How the calls of one singleton, shard group or endpoint are bounded, on each node.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CallSettings {
    /// From the call to its reply, the wait for a host included; 30s by default.
    pub call_timeout: Duration,
    /// How many calls may wait for a host; 1,000 by default.
    pub buffer_size: usize,
    /// How many calls may be running here, and how many on their way from here; 10,000 by default.
    pub max_calls: usize,
}

/// The keys of [`CallSettings`].
pub const CALL_KEYS: [&str; 3] = ["call-timeout", "buffer-size", "max-calls"];

impl ClusterSettings {
    /// A node with no role.
    pub fn new(name: impl Into<String>, use_lease: impl Into<String>) -> Self {
        let transport = TransportSettings {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            secret: None,
            tls: None,
            max_message_size: 4 << 20,
        };
        Self { name: name.into(), use_lease: use_lease.into(), roles: Vec::new(), transport }
    }

    /// Reads the block at `path`, which must set `name` and `use-lease`.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        const KEYS: [&str; 10] = [
            "name",
            "use-lease",
            "roles",
            "listen",
            "advertise",
            "secret",
            "tls-ca",
            "tls-cert",
            "tls-key",
            "max-message-size",
        ];
        let block = config.block(path, &KEYS)?;
        let required =
            |key| block.text(key)?.ok_or_else(|| block.error(format_args!("`{key}` is not set")));
        let mut settings = Self::new(required("name")?, required("use-lease")?);
        settings.roles = block.list("roles")?.unwrap_or_default();

        let transport = &mut settings.transport;
        let address = |text: String| {
            Address::parse(text.trim(), 0)
                .ok_or_else(|| block.error("`advertise` is not HOST or HOST:PORT"))
        };
        transport.listen = block.parse("listen")?.unwrap_or(transport.listen);
        transport.advertise = block.text("advertise")?.map(address).transpose()?;
        transport.secret = block.secret("secret")?;
        transport.tls = block.tls()?;
        transport.max_message_size =
            block.parse("max-message-size")?.unwrap_or(transport.max_message_size);
        Ok(settings)
    }
}

impl CallSettings {
    /// Reads its keys from the block of a singleton or a group.
    pub fn from_block(block: &Block) -> Result<Self> {
        let usual = Self::default();
        Ok(Self {
            call_timeout: block.duration("call-timeout")?.unwrap_or(usual.call_timeout),
            buffer_size: block.parse("buffer-size")?.unwrap_or(usual.buffer_size),
            max_calls: block.parse("max-calls")?.unwrap_or(usual.max_calls),
        })
    }
}

impl Default for CallSettings {
    fn default() -> Self {
        Self { call_timeout: Duration::from_secs(30), buffer_size: 1000, max_calls: 10_000 }
    }
}
