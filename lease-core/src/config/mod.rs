//! Configuration: named blocks of keys, from a file, a URL, serde or code.

mod block;
mod network;
mod resolve;
mod source;
mod url;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use ::config::{FileFormat, Format};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

pub use self::block::Block;
pub use self::network::{Address, Tls};
pub(crate) use self::resolve::Classes;
pub use self::source::Secret;
use crate::{Error, Result};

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
}

impl Config {
    /// A configuration with no blocks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file: YAML or JSON if its extension says so, otherwise TOML.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let shown = path.to_string_lossy();
        let failed =
            |why: String| Error::Config(format!("cannot read {:?}: {why}", masked(&shown)).into());
        let text = std::fs::read_to_string(path).map_err(|error| failed(error.to_string()))?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("yaml" | "yml") => FileFormat::Yaml,
            Some("json") => FileFormat::Json,
            _ => FileFormat::Toml,
        };
        let mut config = Self::parse(&text, format).map_err(failed)?;
        config.folder = std::path::absolute(path).map_err(|error| failed(error.to_string()))?;
        config.folder.pop();
        Ok(config)
    }

    /// Reads TOML text.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::parse(text, FileFormat::Toml).map_err(|why| Error::Config(why.into()))
    }

    /// A configuration with one block, written as a URL: `etcd://h1:2379?heartbeat-timeout=15s`.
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

    /// Whether there is a block at this path.
    pub fn has_block(&self, block: &str) -> bool {
        self.tables.contains_key(block)
    }

    fn parse(text: &str, format: FileFormat) -> Result<Self, String> {
        let root = format.parse(None, text.trim_start_matches('\u{feff}')).map_err(|error| {
            // The TOML parser quotes the faulty line behind a gutter, and a password may be on it.
            let is_quote = |line: &&str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            error.to_string().lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join(": ")
        })?;
        ::config::Value::from(root).try_deserialize().map_err(|error| error.to_string())
    }

    fn insert_tree(&mut self, path: &str, tree: Map<String, Value>) {
        self.tables.entry(path.to_owned()).or_default();
        for (key, value) in tree {
            let full = if path.is_empty() { key } else { format!("{path}.{key}") };
            if let Value::Object(subtree) = value {
                self.insert_tree(&full, subtree);
            } else {
                let (block, key) = full.rsplit_once('.').unwrap_or(("", &full));
                self.tables.entry(block.to_owned()).or_default().insert(key.to_owned(), value);
            }
        }
    }
}

/// A URL given where a name belongs may have a password in it.
fn masked(name: &str) -> &str {
    if name.contains("://") { "<a URL>" } else { name }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut config = Self::new();
        config.insert_tree("", Map::deserialize(deserializer)?);
        Ok(config)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.tables.iter().map(|(path, table)| (path, table.keys()));
        f.debug_map().entries(keys).finish()
    }
}
