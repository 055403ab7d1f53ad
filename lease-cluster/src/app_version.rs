//! The version of the application that a node runs.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use lease_core::{Error, Result};
use semver::{BuildMetadata, Prerelease};
use serde::Deserialize;

const MAX_BYTES: usize = 64;

/// The version of an application: numbers with dots between them, such as `7`, `1.10` or `2027.01.15`.
///
/// A suffix after `-` makes it older, and one after `+` makes it newer.
///
/// ```
/// let version = |text: &str| text.parse::<lease_cluster::AppVersion>();
/// assert!(version("1.9")? < version("1.10.0-rc.1")?);
/// assert!(version("1.10.0-rc.1")? < version("1.10")?);
/// # Ok::<(), lease_core::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct AppVersion {
    text: String,
    /// It has no zeros at its end, so that `1.2` equals `1.2.0`.
    numbers: Vec<u64>,
    prerelease: Prerelease,
    build: BuildMetadata,
}

impl AppVersion {
    fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let (rest, build) = rest.split_once('+').unwrap_or((rest, ""));
        let (numbers, prerelease) = rest.split_once('-').unwrap_or((rest, ""));
        let mut numbers: Vec<u64> =
            numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        while numbers.last() == Some(&0) {
            numbers.pop();
        }
        Some(Self {
            text: text.to_owned(),
            numbers,
            prerelease: prerelease.parse().ok()?,
            // In `1.0+12-ab34`, the count of commits must compare as a number.
            build: build.replace('-', ".").parse().ok()?,
        })
    }

    fn sort_key(&self) -> (&[u64], &Prerelease, &BuildMetadata) {
        (&self.numbers, &self.prerelease, &self.build)
    }
}

impl FromStr for AppVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let version = if text.len() <= MAX_BYTES { Self::parse(text) } else { None };
        version.ok_or_else(|| {
            let shown: String = text.chars().take(MAX_BYTES).collect();
            let advice =
                format!(r#"write it like "1.10" or "2.0.0-rc.1", in up to {MAX_BYTES} bytes"#);
            Error::InvalidInput(format!("{shown:?} is not a version; {advice}").into())
        })
    }
}

impl TryFrom<String> for AppVersion {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for AppVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl Ord for AppVersion {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for AppVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for AppVersion {
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key()
    }
}

impl Eq for AppVersion {}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> AppVersion {
        text.parse().unwrap()
    }

    #[test]
    fn order_is_the_same_in_every_release() {
        let oldest_first =
            "0 1.9 1.10-rc.2 1.10-rc.10 v1.10 1.10+9-ff 1.10+12-0a 1.10.1 2 2027.01.09 2027.1.10";
        let versions: Vec<_> = oldest_first.split(' ').map(version).collect();
        assert!(versions.is_sorted_by(|older, newer| older < newer));
        assert_eq!(version(" 1.2.0\n"), version("1.2"));
    }

    #[test]
    fn text_with_no_order_is_refused() {
        for text in ["", "latest", "3fa9c1e", "1..2", "1.2 beta", "-1", &"1.".repeat(40)] {
            assert!(text.parse::<AppVersion>().is_err(), "{text}");
        }
    }
}
