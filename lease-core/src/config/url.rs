//! A block on one line: `class://user:password@location?key=value`.
//!
//! General URL parsers take neither a list of hosts nor a relative path, so the split is made here.
//! No error quotes the URL, which may hold a password.

use percent_encoding::percent_decode_str;

pub(super) struct Url {
    /// In lower case.
    pub(super) scheme: String,
    /// All that follows the scheme's colon.
    rest: String,
}

/// What a URL says by the usual rules.
pub(super) struct Parts {
    pub(super) location: String,
    /// The credentials and the query.
    pub(super) keys: Vec<(String, String)>,
}

impl Url {
    pub(super) fn new(text: &str) -> Result<Self, &'static str> {
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-_".contains(c))
        };
        let (scheme, rest) = text
            .trim()
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .ok_or("must start with a lease class, as in etcd://HOST:2379 or sqlite:///PATH")?;
        Ok(Self { scheme: scheme.to_ascii_lowercase(), rest: rest.to_owned() })
    }

    /// Returns the whole URL, with its password.
    pub(super) fn reveal(&self) -> String {
        format!("{}:{}", self.scheme, self.rest)
    }

    pub(super) fn split(&self) -> Result<Parts, &'static str> {
        let rest = self.rest.as_str();
        let has_authority = rest.starts_with("//") && !rest.starts_with("///");
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (mut location, query) = rest.split_once('?').unwrap_or((rest, ""));

        let mut keys = Vec::new();
        if has_authority && query.contains('@') {
            // Either a password has a `?`, or a parameter has an `@`. A wrong guess would put part
            // of the password into a message.
            return Err(
                "has an @ after a ?; write ? in a password as %3F, and @ in a value as %40",
            );
        }
        if has_authority && let Some((credentials, after)) = location.rsplit_once('@') {
            location = after;
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            for (key, value) in [("user", user), ("password", password)] {
                if !value.is_empty() {
                    keys.push((key.to_owned(), decode(value)?));
                }
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) =
                pair.split_once('=').ok_or("has a parameter that is not key=value")?;
            keys.push((decode(key)?, decode(value)?));
        }
        Ok(Parts { location: decode(location)?, keys })
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| "has a percent escape that is not UTF-8")
}
