//! From a block's path to its class and its merged, checked keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::block::Block;
use super::deserialize::from_block;
use super::file_cache::FileCache;
use super::limits::{backquoted, quoted, quoted_key};
use super::shape::Field;
use super::source::{Source, split_suffix};
use super::url::{Parts, Url};
use super::value::Value;
use super::{Config, Table};
use crate::types::error::{Error, Result};

/// What a `lease-class` adds to the configuration. Each method is that of
/// [`LeaseFactory`](crate::backend::LeaseFactory).
pub(crate) trait Class {
    fn keys(&self) -> &[&str];
    fn schemes(&self) -> &[&str];
    fn locate(&self, scheme: &str, location: &str) -> Result<Vec<(&'static str, String)>>;
    fn parse_url(&self, url: &str) -> Option<Result<Vec<(String, String)>>>;
}

/// The registered classes, by name.
pub(crate) type Classes<C> = BTreeMap<String, Arc<C>>;

const FALLBACK: &str = "coordination.lease";
const CLASS: &str = "lease-class";
const URL: &str = "url";
const COMMON_KEYS: [&str; 10] = [
    CLASS,
    URL,
    "heartbeat-timeout",
    "heartbeat-interval",
    "lease-operation-timeout",
    "stop-grace",
    "token-offset",
    "reclaim",
    "queue",
    "sweep-after",
];
/// Classes of this family, each behind the Cargo feature of the same name.
const FEATURES: [&str; 6] = ["sqlite", "etcd", "kubernetes", "zookeeper", "redis", "postgres"];
const MAX_LISTED_BLOCKS: usize = 10;

/// One table, before its class is known.
struct Layer<'a> {
    /// Collects the table's values, and names it in errors.
    block: Block,
    table: &'a Table,
    files: &'a FileCache<String>,
    class: Option<String>,
    url: Option<Url>,
}

impl Config {
    /// Returns the block at `name`. Its own keys beat its URL's, and both beat the fallback's.
    pub(crate) fn resolve<'a, C: Class + ?Sized>(
        &self,
        name: &str,
        classes: &'a Classes<C>,
    ) -> Result<(Block, &'a C)> {
        let own = self.layer(name, classes)?.ok_or_else(|| self.no_such_block(name))?;
        self.refuse_misplaced_keys(&own.block)?;
        let fallback = self.layer(FALLBACK, classes)?;
        let any_class = known_keys(classes.values().flat_map(|factory| factory.keys()));

        let class = own.class.clone().or_else(|| fallback.as_ref()?.class.clone());
        let Some(class) = class else {
            own.assign(own.table, &any_class)?;
            let names = listed(classes.keys());
            return Err(own.block.error(format_args!("`{CLASS}` is not set; choose from {names}")));
        };
        let factory = classes.get(&class).ok_or_else(|| own.unknown_class(&class, classes))?;
        let known = known_keys(factory.keys());
        let mut block = own.finish(Some(&**factory), &known)?;

        if let Some(fallback) = fallback {
            // One store's address and password must never be sent to another kind of store.
            let is_other = fallback.class.as_ref().is_some_and(|other| *other != class);
            let its_factory = fallback.class.as_ref().and_then(|class| classes.get(class));
            let inherited = fallback.finish(its_factory.map(|factory| &**factory), &any_class)?;
            for (key, source) in inherited.values {
                let usable = if is_other { &COMMON_KEYS[..] } else { &known };
                if usable.contains(&key.as_str()) {
                    block.values.entry(key).or_insert(source);
                }
            }
        }
        Ok((block, &**factory))
    }

    /// Reads the block at `path` into a struct that derives `Deserialize`.
    ///
    /// The struct's fields are the block's keys, and so are those of any struct inside it. Each key
    /// may also be given as `KEY-env` or `KEY-file`, and a `Duration` is written with a unit.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// #[serde(rename_all = "kebab-case")]
    /// struct Poller {
    ///     poll_interval: std::time::Duration,
    /// }
    ///
    /// fn main() -> lease_core::Result<()> {
    ///     let config = lease_core::Config::from_toml("[poller]\npoll-interval = '5s'")?;
    ///     let poller: Poller = config.read("poller")?;
    ///     assert_eq!(poller.poll_interval.as_secs(), 5);
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if there is no such block, or a key is unknown, missing or has a bad value.
    pub fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let fields = Field::all_of::<T>();
        let keys: Vec<_> = fields.iter().flat_map(Field::keys).collect();
        from_block(&self.block(path, &keys)?, &fields)
    }

    /// Returns a block that names no store, such as a cluster's. It may have only these keys.
    /// It has no class and no fallback.
    pub fn block(&self, path: &str, keys: &[&str]) -> Result<Block> {
        let table = self.tables.get(path).ok_or_else(|| self.no_such_block(path))?;
        let layer = self.empty_layer(path, table);
        // `secret.file = …` makes a table, and would leave the key unset.
        for (inner, table) in &self.tables {
            let inner = inner.strip_prefix(path).and_then(|rest| rest.strip_prefix('.'));
            if let Some((inner, first)) = inner.zip(table.keys().next())
                && nearest(split_suffix(&format!("{inner}-{first}")).0, keys).is_some()
            {
                let key = quoted_key(&format!("{inner}.{first}"));
                return Err(layer.block.error(format_args!("unknown key {key}")));
            }
        }
        layer.finish(None::<&dyn Class>, keys)
    }

    /// Returns the layer of a table, with none of its keys read yet.
    fn empty_layer<'a>(&'a self, name: &str, table: &'a Table) -> Layer<'a> {
        let block =
            Block { name: name.to_owned(), values: BTreeMap::new(), folder: self.folder.clone() };
        Layer { block, table, files: &self.files, class: None, url: None }
    }

    fn layer(
        &self,
        name: &str,
        classes: &Classes<impl Class + ?Sized>,
    ) -> Result<Option<Layer<'_>>> {
        let Some(table) = self.tables.get(name) else { return Ok(None) };
        let mut layer = self.empty_layer(name, table);
        let naming = table.iter().filter(|(written, _)| names_class(written));
        layer.block.values = layer.assign(naming, &COMMON_KEYS)?;

        let url = layer.block.raw(URL)?.map(|text| Url::new(&text)).transpose();
        layer.url = url.map_err(|why| layer.block.error(format_args!("the URL {why}")))?;
        let from_url = layer.url.as_ref().map(|Url { scheme, .. }| {
            let with_alias =
                classes.iter().find(|(_, factory)| factory.schemes().contains(&scheme.as_str()));
            with_alias.map_or(scheme, |(class, _)| class).clone()
        });
        layer.class = layer.block.parse(CLASS)?.or(from_url.clone());
        if from_url.is_some() && from_url != layer.class {
            return Err(layer
                .block
                .error(format_args!("`{CLASS}` and `{URL}` name different classes")));
        }
        Ok(Some(layer))
    }

    /// Finds settings that were meant for this block and would silently have no effect.
    fn refuse_misplaced_keys(&self, block: &Block) -> Result<()> {
        let name = &block.name;
        for (path, table) in self.tables.iter().filter(|(path, _)| *path != name) {
            let Some(first) = table.keys().next() else { continue };
            let timing = table.keys().find(|key| nearest(key, &COMMON_KEYS[2..]).is_some());
            let is_block =
                path == FALLBACK || table.keys().any(|it| names_class(it) || it == "use-lease");
            let inside = |parent: &str| path.strip_prefix(parent)?.strip_prefix('.');
            let is_near_fallback = path != FALLBACK && typos(path, FALLBACK, 2).is_some();
            let problem = match (timing, inside(name), inside(FALLBACK)) {
                (Some(key), ..) if path.is_empty() => {
                    format!("{} stands outside any block", quoted_key(key))
                }
                (Some(_), ..) if is_near_fallback || (path == "coordination" && !is_block) => {
                    format!("{path:?} is not the fallback block; did you mean `{FALLBACK}`?")
                }
                _ if is_block => continue,
                (_, Some(inner), _) if name != FALLBACK => {
                    format!("unknown key {}", quoted_key(&format!("{inner}.{first}")))
                }
                // Other tables there are blocks that take their class from the fallback.
                (_, _, Some(inner))
                    if nearest(&format!("{inner}-{first}"), &COMMON_KEYS).is_some() =>
                {
                    let key = quoted_key(&format!("{inner}.{first}"));
                    format!("unknown key {key} in `{FALLBACK}`")
                }
                _ => continue,
            };
            return Err(block.error(problem));
        }
        Ok(())
    }

    fn no_such_block(&self, name: &str) -> Error {
        let blocks =
            self.tables.iter().filter(|(path, table)| !path.is_empty() && !table.is_empty());
        let mut paths = blocks.map(|(path, _)| path);
        let first = listed(paths.by_ref().take(MAX_LISTED_BLOCKS));
        let rest = match paths.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let name = quoted(name);
        Error::Config(format!("the configuration has no block {name}; it has {first}{rest}").into())
    }
}

impl Layer<'_> {
    /// Returns the table's values over its URL's. With no class, the URL's location is left out.
    fn finish<C: Class + ?Sized>(mut self, factory: Option<&C>, known: &[&str]) -> Result<Block> {
        let mut values = BTreeMap::new();
        if let Some(url) = self.url.take() {
            let keys = self.keys_of(&url, factory)?;
            let keys: Vec<_> =
                keys.into_iter().map(|(key, text)| (key, Value::String(text))).collect();
            values = self.assign(keys.iter().map(|(key, value)| (key, value)), known)?;
        }
        values.extend(self.assign(self.table, known)?);
        Ok(Block { values, ..self.block })
    }

    fn keys_of<C: Class + ?Sized>(
        &self,
        url: &Url,
        factory: Option<&C>,
    ) -> Result<Vec<(String, String)>> {
        if let Some(keys) = factory.and_then(|factory| factory.parse_url(&url.reveal())) {
            return keys.map_err(|why| self.block.error(why));
        }
        let Parts { location, mut keys } =
            url.split().map_err(|why| self.block.error(format_args!("the URL {why}")))?;
        if let Some(factory) = factory {
            let located =
                factory.locate(&url.scheme, &location).map_err(|why| self.block.error(why))?;
            let located = located.into_iter().filter(|(_, value)| !value.is_empty());
            keys.extend(located.map(|(key, value)| (key.to_owned(), value)));
        }
        Ok(keys)
    }

    /// Files each written key under the known key that it sets.
    fn assign<'v>(
        &self,
        written: impl IntoIterator<Item = (&'v String, &'v Value)>,
        known: &[&str],
    ) -> Result<BTreeMap<String, Source>> {
        let mut values = BTreeMap::new();
        for (written, value) in written {
            let is_exact = known.contains(&written.as_str());
            let (key, suffix) =
                if is_exact { (written.as_str(), "") } else { split_suffix(written) };
            if !known.contains(&key) {
                let advice = match nearest(key, known) {
                    Some(near) => format!("did you mean `{near}{suffix}`?"),
                    None => format!("the keys are {}", listed(known)),
                };
                let written = quoted_key(written);
                return Err(self.block.error(format_args!("unknown key {written}; {advice}")));
            }
            let source = Source::new(suffix, value, &self.block.folder, self.files)
                .map_err(|why| self.block.error(format_args!("`{written}` {why}")))?;
            if values.insert(key.to_owned(), source).is_some() {
                return Err(self.block.error(format_args!("`{key}` is set twice")));
            }
        }
        Ok(values)
    }

    fn unknown_class(&self, class: &str, classes: &Classes<impl Class + ?Sized>) -> Error {
        if class.ends_with("+unix") || class == "unix" {
            return self.block.error("Unix sockets are not supported; give the server's HOST:PORT");
        }
        let shown = quoted(class);
        let registered = listed(classes.keys());
        let mut problem = format!("unknown {CLASS} {shown}; the registered ones are {registered}");
        let class = if class.starts_with("valkey") { "redis" } else { class };
        let Some(family) = FEATURES.into_iter().find(|feature| class.starts_with(feature)) else {
            return self.block.error(problem);
        };
        problem += &match classes.get(family) {
            Some(factory) => {
                let schemes = listed([family].iter().chain(factory.schemes()));
                format!("; the URL schemes of `{family}` are {schemes}")
            }
            None => format!("; build with the Cargo feature `{family}` to get this one"),
        };
        self.block.error(problem)
    }
}

impl Block {
    /// Says whether every lease class has this key, as it has `heartbeat-timeout`.
    pub fn is_common_key(key: &str) -> bool {
        COMMON_KEYS.contains(&key)
    }
}

fn names_class(written: &str) -> bool {
    matches!(split_suffix(written).0, CLASS | URL)
}

fn known_keys<'a>(own: impl IntoIterator<Item = &'a &'a str>) -> Vec<&'a str> {
    let keys: BTreeSet<_> = own.into_iter().copied().chain(COMMON_KEYS).collect();
    keys.into_iter().collect()
}

/// Returns the known key that `key` is most likely a misspelling of.
fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let key = key.to_lowercase();
    let candidates =
        known.iter().filter_map(|near| Some((typos(&key, near, near.len() / 4)?, *near)));
    candidates.min().map(|(_, near)| near)
}

/// Returns how many typing errors turn `right` into `written`, if that is at most `most`.
fn typos(written: &str, right: &str, most: usize) -> Option<usize> {
    // This spares the long comparison for nearly every key of a large file.
    if written.chars().count().abs_diff(right.len()) > most {
        return None;
    }
    Some(strsim::osa_distance(written, right)).filter(|count| *count <= most)
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| backquoted(name.as_ref())).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
