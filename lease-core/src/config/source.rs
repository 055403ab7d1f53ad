//! Where a value comes from: the configuration itself, a variable or a file.

use std::env::VarError;
use std::fmt;
use std::path::{Path, PathBuf};

use super::file::read_text;
use super::file_cache::FileCache;
use super::limits::{Exceeded, MAX_BYTES, quoted};
use super::value::Value;
use crate::types::error::{Error, Result};

/// Splits `password-file` into `password` and `-file`. A plain key has an empty suffix.
pub(super) fn split_suffix(written: &str) -> (&str, &str) {
    let key = written.strip_suffix("-env").or_else(|| written.strip_suffix("-file"));
    written.split_at(key.unwrap_or(written).len())
}

#[derive(Clone)]
pub(super) enum Source {
    Written(Value),
    Variable(String),
    File { path: PathBuf, cache: FileCache<String> },
}

impl Source {
    pub(super) fn new(
        suffix: &str,
        value: &Value,
        folder: &Path,
        files: &FileCache<String>,
    ) -> Result<Self, String> {
        match (suffix, value) {
            ("", _) => Ok(Self::Written(value.clone())),
            ("-env", Value::String(name)) => Ok(Self::Variable(name.clone())),
            (_, Value::String(path)) => {
                Ok(Self::File { path: folder.join(path), cache: files.clone() })
            }
            _ => Err("must be a string".to_owned()),
        }
    }

    /// Refuses a value that a parser may have changed, as it turns `1.10` into `1.1` and `007`
    /// into `7`. A host that has the same text in a URL would use another store.
    pub(super) fn require_string(&self) -> Result<(), String> {
        match self {
            Self::Written(Value::Unquoted(_)) => Err("must be a string in quotes".to_owned()),
            Self::Written(_) => self.read().map(drop),
            Self::Variable(_) | Self::File { .. } => Ok(()),
        }
    }

    /// Returns the value of a key that takes only a string.
    pub(super) fn read_string(&self) -> Result<String, String> {
        self.require_string()?;
        self.read()
    }

    /// Returns a list's text, not yet split. It may be empty.
    pub(super) fn read_items(&self) -> Result<String, String> {
        self.require_string()?;
        self.fetch(Empty::Allowed)
    }

    /// Returns the value as text. No error quotes it, since it may be a secret.
    pub(super) fn read(&self) -> Result<String, String> {
        self.fetch(Empty::Refused)
    }

    fn fetch(&self, empty: Empty) -> Result<String, String> {
        match self {
            Self::Written(Value::String(text)) if text.len() > MAX_BYTES => {
                Err(Exceeded::Bytes.to_string())
            }
            Self::Written(Value::String(text) | Value::Unquoted(text)) => Ok(text.clone()),
            Self::Written(Value::Null) => Err("has no value".to_owned()),
            Self::Written(Value::List(_) | Value::Table(_)) => {
                Err("must be a single value".to_owned())
            }
            Self::Variable(name) => read_variable(name, empty).map_err(|problem| {
                format!("comes from the variable {}, which {problem}", quoted(name))
            }),
            Self::File { path, cache } => {
                cache.load(path, |path| read_file(path, empty)).map_err(|problem| {
                    format!("comes from {}, which {problem}", quoted(&path.to_string_lossy()))
                })
            }
        }
    }
}

/// Whether a variable or a file may be empty. That is usually a template or a command that failed.
#[derive(Clone, Copy)]
enum Empty {
    Allowed,
    Refused,
}

impl Empty {
    fn check(self, text: &str) -> Result<String, String> {
        match self {
            Self::Refused if text.is_empty() => Err("is empty".to_owned()),
            _ => Ok(text.to_owned()),
        }
    }
}

fn read_variable(name: &str, empty: Empty) -> Result<String, String> {
    match std::env::var(name) {
        Ok(text) => empty.check(&text),
        Err(VarError::NotPresent) => Err("is not set".to_owned()),
        Err(VarError::NotUnicode(_)) => Err("is not UTF-8".to_owned()),
    }
}

fn read_file(path: &Path, empty: Empty) -> Result<String, String> {
    let text = read_text(path).map_err(|error| format!("cannot be read: {error}"))?;
    empty.check(text.trim_end_matches(['\r', '\n']))
}

/// A password or a key. It is read anew on each use, so a file can be rotated, and never shown.
#[derive(Clone)]
pub struct Secret {
    /// The block and key, for messages.
    pub(super) place: String,
    pub(super) source: Source,
}

impl Secret {
    /// Returns the present value. This may read a small file.
    pub fn reveal(&self) -> Result<String> {
        self.source.read().map_err(|why| Error::Config(format!("{} {why}", self.place).into()))
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self { place: "the secret".to_owned(), source: Source::Written(Value::String(text.into())) }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
