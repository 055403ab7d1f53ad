//! The keys `user`, `password` and `sasl`.

use lease_core::Result;
use lease_core::backend::{Block, Secret};

/// How a user proves who it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// ZooKeeper's own, which sends the password.
    Digest,
    /// SASL with the mechanism DIGEST-MD5.
    Sasl,
}

impl Scheme {
    /// Returns its name in an ACL.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Digest => "digest",
            Self::Sasl => "sasl",
        }
    }
}

/// A block's user.
pub(crate) struct Login {
    pub(crate) scheme: Scheme,
    pub(crate) user: String,
    password: Secret,
}

/// A [`Login`] whose password has been read, for one connection.
pub(crate) struct Credentials {
    #[cfg(feature = "tls")]
    pub(crate) scheme: Scheme,
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Login {
    pub(crate) fn read(block: &Block) -> Result<Option<Self>> {
        let scheme = match block.text("sasl")? {
            None => Scheme::Digest,
            Some(mechanism) if mechanism.eq_ignore_ascii_case("digest-md5") => Scheme::Sasl,
            Some(_) => return Err(block.error("`sasl` must be digest-md5")),
        };
        match block.credentials()? {
            None if scheme == Scheme::Sasl => {
                Err(block.error("`sasl` needs `user` and `password`"))
            }
            None => Ok(None),
            Some((user, _)) if user.contains(':') => {
                Err(block.error("`user` cannot have a colon on ZooKeeper"))
            }
            Some((user, password)) => Ok(Some(Self { scheme, user, password })),
        }
    }

    /// Reads the password now, so that a rotated file takes effect.
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let password = self.password.reveal()?;
        Ok(Credentials {
            #[cfg(feature = "tls")]
            scheme: self.scheme,
            user: self.user.clone(),
            password,
        })
    }
}

impl Credentials {
    /// Returns what the scheme `digest` sends.
    pub(crate) fn digest(&self) -> Vec<u8> {
        format!("{}:{}", self.user, self.password).into_bytes()
    }
}
