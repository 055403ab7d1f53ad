//! libpq's keywords, and their values as text.

use std::collections::BTreeMap;
use std::env::VarError;
use std::path::PathBuf;
use std::str::FromStr;

use lease_core::backend::Block;
use lease_core::{Error, Result};

use super::error::invalid;

/// Each keyword, and the environment variable that stands in for it.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
    // These have no effect here.
    ("client_encoding", None),
    ("gssdelegation", None),
    ("gsslib", None),
    ("krbsrvname", None),
    ("sslcompression", None),
    ("sslpassword", None),
    // These are not libpq's.
    ("idle-timeout", None),
    ("max-connections", None),
    ("schema", None),
];

/// The keywords whose values are files or folders.
const PATHS: [&str; 6] = ["passfile", "sslcert", "sslcrl", "sslcrldir", "sslkey", "sslrootcert"];

/// The keywords whose values are names.
const NAMES: [&str; 5] = ["dbname", "host", "schema", "service", "user"];

pub(crate) fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.iter().map(|(keyword, _)| *keyword)
}

pub(super) fn is_keyword(text: &str) -> bool {
    keywords().any(|keyword| keyword == text)
}

pub(super) fn unknown_keyword(shown: &str) -> Error {
    invalid(format_args!("there is no parameter `{shown}`"))
}

/// Reads an environment variable.
pub(super) fn variable(name: &str) -> Result<Option<String>> {
    match std::env::var(name) {
        Ok(value) => Ok(Some(value)),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(invalid(format_args!("{name} is not UTF-8"))),
    }
}

/// Returns a path under the user's home folder, if there is one.
pub(super) fn in_home(path: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path))
}

/// Values by keyword. It has no `Debug`, because one of them is the password.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// Takes the pairs of a connection string. It passes over the settings of leases, so that one URL
    /// serves for those and for state.
    pub(super) fn from_pairs(pairs: BTreeMap<String, String>) -> Result<Self> {
        let mut parameters = Self::default();
        for (key, value) in pairs {
            if !Block::is_common_key(&key) {
                parameters.set(&key, value)?;
            }
        }
        Ok(parameters)
    }

    /// Reads all of a block's keys but `password`.
    pub(super) fn from_block(block: &Block) -> Result<Self> {
        let mut parameters = Self::default();
        for keyword in keywords() {
            if let Some(value) = read_key(block, keyword)? {
                parameters.set(keyword, value)?;
            }
        }
        Ok(parameters)
    }

    pub(super) fn from_environment() -> Result<Self> {
        let mut parameters = Self::default();
        for (keyword, name) in KEYWORDS {
            if let Some(value) = name.map(variable).transpose()?.flatten() {
                parameters.set(keyword, value)?;
            }
        }
        Ok(parameters)
    }

    pub(super) fn set(&mut self, keyword: &str, value: String) -> Result<()> {
        if !is_keyword(keyword) {
            return Err(unknown_keyword(keyword));
        }
        if value.contains('\0') {
            return Err(invalid(format_args!("`{keyword}` has a NUL")));
        }
        // An old spelling. `sslmode` beside it wins.
        if keyword == "requiressl" && value.starts_with('1') {
            self.0.entry("sslmode".to_owned()).or_insert_with(|| "require".to_owned());
        }
        self.0.insert(keyword.to_owned(), value);
        Ok(())
    }

    /// Takes from `defaults` each keyword that is not set here.
    pub(super) fn or(mut self, mut defaults: Self) -> Self {
        defaults.0.append(&mut self.0);
        defaults
    }

    /// Returns a value. An empty one asks for the built-in default.
    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        debug_assert!(is_keyword(keyword), "{keyword}");
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the items of a value with commas.
    pub(super) fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or_else(Vec::new, |list| list.split(',').collect())
    }

    pub(super) fn number<T: FromStr>(&self, keyword: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse();
        let number = self.get(keyword).map(parse).transpose();
        number.map_err(|_| bad_value(keyword, "must be a whole number in its range"))
    }

    /// Returns the meaning of a value that must be one of `choices`.
    pub(super) fn choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.get(keyword) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
            Some((_, meaning)) => Ok(Some(*meaning)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(bad_value(keyword, &format!("must be one of {}", names.join(", "))))
            }
        }
    }
}

fn read_key(block: &Block, keyword: &str) -> Result<Option<String>> {
    match keyword {
        "password" => Ok(None),
        "sslrootcert" if block.text(keyword).is_ok_and(|it| it.as_deref() == Some("system")) => {
            block.text(keyword)
        }
        _ if PATHS.contains(&keyword) => {
            Ok(block.path(keyword)?.map(|it| it.display().to_string()))
        }
        _ if NAMES.contains(&keyword) => block.text(keyword),
        _ => block.parse(keyword),
    }
}

/// Makes an error that names a keyword and its variable, since either may be the source.
pub(super) fn bad_value(keyword: &str, problem: &str) -> Error {
    match KEYWORDS.iter().find(|(known, _)| *known == keyword) {
        Some((_, Some(variable))) => invalid(format_args!("`{keyword}` (or {variable}) {problem}")),
        _ => invalid(format_args!("`{keyword}` {problem}")),
    }
}
