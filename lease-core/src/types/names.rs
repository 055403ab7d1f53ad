//! Text that users choose. Each kind is checked once, here.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use super::error::{Error, Result};

fn checked(what: &str, text: &str, bytes: RangeInclusive<usize>) -> Result<Arc<str>> {
    if bytes.contains(&text.len()) {
        return Ok(text.into());
    }
    let found = match text.len() {
        0 => "empty".to_owned(),
        length => format!("too long ({length} bytes)"),
    };
    let (least, most) = bytes.into_inner();
    Err(Error::InvalidInput(
        format!("the {what} is {found}; it must be {least} to {most} bytes of UTF-8").into(),
    ))
}

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $what:literal, $bytes:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Checks the length of `text`.
            pub fn new(text: impl AsRef<str>) -> Result<Self> {
                checked($what, text.as_ref(), $bytes).map(Self)
            }

            /// Returns the text, exactly as it was given.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        /// Quoted and escaped, so it is the form for messages and logs.
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

text_type!(
    /// The name of a lease: any UTF-8 of 1 to 512 bytes, compared byte by byte.
    LeaseName, "lease name", 1..=512
);
text_type!(
    /// Who holds or wants a lease: any UTF-8 of 1 to 512 bytes.
    ///
    /// Processes that share one still exclude each other, but look-ups cannot tell them apart.
    /// [`OwnerName::unique`] gives each its own.
    OwnerName, "owner name", 1..=Self::MAX_BYTES
);
text_type!(
    /// What a holder tells those who look it up, such as its address: up to 4,096 bytes.
    Note, "note", 0..=4096
);

impl OwnerName {
    pub(crate) const MAX_BYTES: usize = 512;

    /// Returns the owner in the placeholder of this owner's evicted grant.
    pub(crate) fn placeholder(&self) -> Self {
        let mut text = format!("(evicted) {self}");
        text.truncate(text.floor_char_boundary(Self::MAX_BYTES));
        Self(text.into())
    }

    /// Makes a name that no other call returns, in any process: `host:pid:random`.
    pub fn unique() -> Self {
        let host = gethostname::gethostname();
        let host: String = host.to_string_lossy().chars().take(64).collect();
        // The last 48 bits of a version 4 UUID are all random.
        let random = uuid::Uuid::new_v4().as_u128() & 0xffff_ffff_ffff;
        Self(format!("{host}:{}:{random:012x}", std::process::id()).into())
    }
}

/// Stands for an instance in what is remembered after the instance is gone.
pub(crate) fn fingerprint(name: &LeaseName, owner: &OwnerName) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((name, owner))
}
