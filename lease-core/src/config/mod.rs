//! Configuration: named blocks of keys, from a file, a URL, serde or code.

pub(crate) mod block;
mod deserialize;
mod file;
pub(crate) mod file_cache;
mod format;
mod limits;
pub(crate) mod network;
pub(crate) mod resolve;
mod shape;
pub(crate) mod source;
pub(crate) mod stray;
pub(crate) mod timing;
#[cfg(feature = "tls")]
pub mod tls;
mod url;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};

use self::file_cache::FileCache;
use self::format::Format;
use self::limits::{quoted, quoted_key};
use self::value::Value;
use crate::types::error::{Error, Result};

/// The keys of one block, as they were written.
type Table = BTreeMap<String, Value>;

/// Blocks of lease settings, each under a dotted path.
///
/// It implements `Deserialize`, so it can be a field of an application's own configuration. A block
/// is checked when it is first used. `Debug` shows keys and never values.
#[derive(Clone, Default)]
pub struct Config {
    tables: BTreeMap<String, Table>,
    /// What relative paths start from. Unless this is the file's own folder, two processes started
    /// in different folders would read the same file as two stores.
    folder: PathBuf,
    /// The `KEY-file` values. Several blocks may name one pipe.
    files: FileCache<String>,
}

impl Config {
    /// Returns a configuration with no blocks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file: YAML or JSON if its extension says so, otherwise TOML.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let shown = quoted(&path.to_string_lossy());
        let failed = |why: String| Error::Config(format!("cannot read {shown}: {why}").into());
        let text = file::read_text(path).map_err(|error| failed(error.to_string()))?;
        let mut config = Format::of(path).parse(&text).and_then(Self::from_root).map_err(failed)?;
        config.folder = std::path::absolute(path).map_err(|error| failed(error.to_string()))?;
        config.folder.pop();
        Ok(config)
    }

    /// Reads TOML text.
    pub fn from_toml(text: &str) -> Result<Self> {
        Format::Toml.parse(text).and_then(Self::from_root).map_err(|why| Error::Config(why.into()))
    }

    /// Returns a configuration with one block, written as a URL:
    /// `etcd://h1:2379?heartbeat-timeout=15s`.
    pub fn from_url(block: &str, url: impl Into<String>) -> Self {
        Self::new().with(block, "url", url)
    }

    /// Sets one key of a block, in place of any value, variable or file that it had.
    pub fn with(mut self, block: &str, key: &str, value: impl Into<String>) -> Self {
        let table = self.tables.entry(block.to_owned()).or_default();
        table.retain(|written, _| source::split_suffix(written).0 != key);
        table.insert(key.to_owned(), Value::String(value.into()));
        self
    }

    /// Says whether there is a block at this path.
    pub fn has_block(&self, block: &str) -> bool {
        self.tables.contains_key(block)
    }

    fn from_root(root: Value) -> Result<Self, String> {
        let mut config = Self::new();
        match root {
            Value::Table(table) => config.insert_table("", table)?,
            Value::Null => {}
            _ => return Err("the configuration must be a table of blocks".to_owned()),
        }
        Ok(config)
    }

    /// Adds a table and those inside it, each under its dotted path.
    fn insert_table(&mut self, path: &str, table: Table) -> Result<(), String> {
        self.tables.entry(path.to_owned()).or_default();
        for (key, value) in table {
            let full = if path.is_empty() { key } else { format!("{path}.{key}") };
            if let Value::Table(inner) = value {
                self.insert_table(&full, inner)?;
                continue;
            }
            let (block, key) = full.rsplit_once('.').unwrap_or(("", &full));
            let block = self.tables.entry(block.to_owned()).or_default();
            if block.insert(key.to_owned(), value).is_some() {
                return Err(format!("{} is set twice", quoted_key(&full)));
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_root(Value::read(deserializer)?).map_err(de::Error::custom)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.tables.iter().map(|(path, table)| (path, table.keys()));
        f.debug_map().entries(keys).finish()
    }
}
