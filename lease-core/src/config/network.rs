//! The keys that networked stores have in common.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::block::Block;
use super::source::Secret;
use crate::types::error::{Error, Result};

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// Reads `host`, `host:port` or `[v6]:port`.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, default_port),
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(v6) => v6.parse::<Ipv6Addr>().ok().map(|_| v6)?,
            None => Some(host).filter(|host| !host.is_empty() && host.chars().all(is_name))?,
        };
        Some(Self { host: host.to_owned(), port })
    }

    /// Says whether the host is `localhost` or a loopback address. It looks no name up.
    pub fn is_loopback(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => {
                self.host.strip_suffix('.').unwrap_or(&self.host).eq_ignore_ascii_case("localhost")
            }
        }
    }

    /// Writes several addresses, with commas between them.
    pub fn join(addresses: &[Self]) -> String {
        addresses.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The keys `tls-ca`, `tls-cert` and `tls-key`.
#[derive(Clone, Debug)]
pub struct Tls {
    authority: Option<Secret>,
    identity: Option<(Secret, Secret)>,
}

impl Tls {
    /// Makes the settings from PEM text: the certificates to trust, and this side's own certificate
    /// and key.
    pub fn new(authority: Option<Secret>, identity: Option<(Secret, Secret)>) -> Self {
        Self { authority, identity }
    }

    /// Returns the certificates to trust as PEM, or `None` for the system's.
    pub fn authority(&self) -> Result<Option<String>> {
        self.authority.as_ref().map(|authority| pem("tls-ca", authority)).transpose()
    }

    /// Returns the client's certificate and its key as PEM.
    pub fn identity(&self) -> Result<Option<(String, String)>> {
        let read = |(cert, key): &(_, _)| Ok((pem("tls-cert", cert)?, pem("tls-key", key)?));
        self.identity.as_ref().map(read).transpose()
    }
}

fn pem(key: &str, secret: &Secret) -> Result<String> {
    let not_pem =
        || Error::Config(format!("`{key}` is not PEM; to name a file, use `{key}-file`").into());
    Some(secret.reveal()?).filter(|text| text.contains("-----BEGIN ")).ok_or_else(not_pem)
}

impl Block {
    /// Returns the addresses in `endpoints`, which must be set, and their TLS settings, if any.
    ///
    /// An endpoint may start with one of `schemes`, each given with whether it means TLS. Those, the
    /// flag `tls` and the `tls-` keys must all agree, so that nothing is sent in the clear by accident.
    pub fn endpoints(
        &self,
        default_port: u16,
        schemes: &[(&str, bool)],
    ) -> Result<(Vec<Address>, Option<Tls>)> {
        let written = self.list("endpoints")?.filter(|endpoints| !endpoints.is_empty());
        let written =
            written.ok_or_else(|| self.error("`endpoints` is not set; it takes HOST:PORT"))?;
        let tls = self.tls()?;

        // What each setting says on whether to use TLS.
        let mut uses_tls = Vec::from_iter(self.parse::<bool>("tls")?);
        uses_tls.extend(tls.as_ref().map(|_| true));
        let mut addresses = Vec::new();
        for (number, text) in (1..).zip(&written) {
            let with_scheme = schemes.iter().find_map(|(scheme, is_tls)| {
                Some((text.strip_prefix(scheme)?.strip_prefix("://")?, *is_tls))
            });
            uses_tls.extend(with_scheme.map(|(_, is_tls)| is_tls));
            let text = with_scheme.map_or(text.as_str(), |(rest, _)| rest).trim_end_matches('/');
            // The text is not quoted: a mistyped one may hold a password.
            let invalid =
                || self.error(format_args!("item {number} of `endpoints` is not HOST:PORT"));
            addresses.push(Address::parse(text, default_port).ok_or_else(invalid)?);
        }
        if uses_tls.contains(&true) && uses_tls.contains(&false) {
            return Err(self.error("`endpoints` and the `tls` keys disagree on whether to use TLS"));
        }
        Ok((addresses, uses_tls.contains(&true).then(|| tls.unwrap_or(Tls::new(None, None)))))
    }

    /// Returns the TLS settings from the `tls-` keys, if any is set.
    fn tls(&self) -> Result<Option<Tls>> {
        let authority = self.secret("tls-ca")?;
        let certificate = self.secret("tls-cert")?;
        let key = self.secret("tls-key")?;
        let identity = self.both(("tls-cert", certificate), ("tls-key", key))?;
        Ok((authority.is_some() || identity.is_some()).then_some(Tls { authority, identity }))
    }

    /// Returns the values of `user` and `password`, which must be set together.
    pub fn credentials(&self) -> Result<Option<(String, Secret)>> {
        self.both(("user", self.text("user")?), ("password", self.secret("password")?))
    }

    /// Returns the values of two keys that must be set together.
    fn both<A, B>(
        &self,
        (key_a, a): (&str, Option<A>),
        (key_b, b): (&str, Option<B>),
    ) -> Result<Option<(A, B)>> {
        if a.is_some() != b.is_some() {
            return Err(self.error(format_args!("`{key_a}` and `{key_b}` must be set together")));
        }
        Ok(a.zip(b))
    }
}
