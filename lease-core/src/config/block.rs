//! One block, with its URL and its fallback merged in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::limits::{Exceeded, MAX_TEXT_BYTES, quoted};
use super::source::{Secret, Source};
use super::stray::StrayCharacter;
use super::value::Value;
use crate::types::error::{Error, Result};
use crate::types::settings::{TimeoutSettings, parse_duration};

const DEFAULT_SWEEP_AFTER: Duration = Duration::from_secs(600);

/// The settings that a [`LeaseFactory`](crate::backend::LeaseFactory) opens.
///
/// Each getter gives `None` for a key that is not set, and follows `KEY-env` and `KEY-file`.
pub struct Block {
    pub(super) name: String,
    pub(super) values: BTreeMap<String, Source>,
    pub(super) folder: PathBuf,
}

impl Block {
    /// Returns the block's dotted path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns an [`Error::Config`] that names this block.
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error::Config(format!("in block {}: {problem}", quoted(&self.name)).into())
    }

    /// Returns the timing keys, with their defaults.
    pub fn timeouts(&self) -> Result<TimeoutSettings> {
        TimeoutSettings::new(
            self.parse("heartbeat-timeout")?,
            self.duration("heartbeat-interval")?,
            self.duration("lease-operation-timeout")?,
            self.duration("stop-grace")?,
        )
        .map_err(|problem| self.error(problem))
    }

    /// Says whether a key is set.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Returns `token-offset`, which the engine adds to the store's tokens.
    pub fn token_offset(&self) -> Result<u64> {
        // Half the range is left for the store's own tokens.
        let offset = self.parse::<i64>("token-offset")?.unwrap_or(0);
        u64::try_from(offset).map_err(|_| self.error("`token-offset` must not be negative"))
    }

    /// Returns `sweep-after`, or `None` if it is `off`.
    pub(crate) fn sweep_after(&self) -> Result<Option<Duration>> {
        let parse = |text: &str| match text.trim().to_lowercase().as_str() {
            // YAML 1.1 tools turn `off` into `false`.
            "off" | "false" => Ok(None),
            _ => parse_duration(text).map(Some),
        };
        let after = self.convert("sweep-after", parse)?.unwrap_or(Some(DEFAULT_SWEEP_AFTER));
        if after.is_some_and(|after| after < Duration::from_secs(1)) {
            return Err(self.error("`sweep-after` must be at least 1s, or \"off\""));
        }
        Ok(after)
    }

    /// Returns a name, or other short text. It must be a string, with no [`StrayCharacter`].
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.checked_text(key, StrayCharacter::find)
    }

    /// Returns a number, a flag, or anything else that parses from text.
    pub fn parse<T: FromStr<Err: fmt::Display>>(&self, key: &str) -> Result<Option<T>> {
        self.convert(key, |text| text.trim().parse())
    }

    /// Returns a duration with a unit.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.convert(key, parse_duration)
    }

    /// Returns an absolute path. A relative one starts from the configuration file's folder, if
    /// any.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        let absolute = |text: String| match text.as_str() {
            "" => Err(std::io::Error::other("the path is empty")),
            _ => std::path::absolute(self.folder.join(text)),
        };
        let path = self.checked_text(key, StrayCharacter::find_in_path)?.map(absolute).transpose();
        path.map_err(|why| self.error(format_args!("`{key}`: {why}")))
    }

    /// Returns an array of strings, or text with commas or line breaks between the items.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>> {
        let bad_item =
            |number: usize, why: String| self.error(format_args!("item {number} of `{key}` {why}"));
        let mut texts = Vec::new();
        match self.values.get(key) {
            None => return Ok(None),
            Some(Source::Written(Value::List(items))) => {
                for (number, item) in (1..).zip(items) {
                    let text = Source::Written(item.clone()).read_string();
                    texts.push(text.map_err(|why| bad_item(number, why))?);
                }
            }
            Some(source) => {
                let text = source.read_items();
                texts.push(text.map_err(|why| self.key_error(key, &why))?);
            }
        }
        let items = texts.iter().flat_map(|text| text.split([',', '\n'])).map(str::trim);
        let numbered = (1..).zip(items.filter(|item| !item.is_empty()));
        let checked_item = |(number, item): (usize, &str)| {
            checked(item.to_owned(), StrayCharacter::find).map_err(|why| bad_item(number, why))
        };
        numbered.map(checked_item).collect::<Result<_>>().map(Some)
    }

    /// Returns a value to be read when it is needed, and never shown.
    pub fn secret(&self, key: &str) -> Result<Option<Secret>> {
        let Some(source) = self.values.get(key) else { return Ok(None) };
        source.require_string().map_err(|why| self.key_error(key, &why))?;
        let place = self.error(format_args!("`{key}`")).to_string();
        Ok(Some(Secret { place, source: source.clone() }))
    }

    pub(crate) fn set(&mut self, key: &str, text: String) {
        self.values.insert(key.to_owned(), Source::Written(Value::String(text)));
    }

    pub(crate) fn set_default(&mut self, key: &str, text: String) {
        if !self.has(key) {
            self.set(key, text);
        }
    }

    /// Returns a single value of any type, unchecked.
    pub(super) fn raw(&self, key: &str) -> Result<Option<String>> {
        let text = self.values.get(key).map(Source::read).transpose();
        text.map_err(|why| self.key_error(key, &why))
    }

    /// Returns an error whose sentence starts with `key`, and goes on with `problem`.
    fn key_error(&self, key: &str, problem: &str) -> Error {
        self.error(format_args!("`{key}` {problem}"))
    }

    fn checked_text(&self, key: &str, find_stray: FindStray) -> Result<Option<String>> {
        let Some(source) = self.values.get(key) else { return Ok(None) };
        let text = source.read_string().and_then(|text| checked(text, find_stray));
        text.map(Some).map_err(|why| self.key_error(key, &why))
    }

    fn convert<T, E: fmt::Display>(
        &self,
        key: &str,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let converted = self.raw(key)?.as_deref().map(convert).transpose();
        converted.map_err(|why| self.error(format_args!("`{key}`: {why}")))
    }
}

type FindStray = fn(&str) -> Option<StrayCharacter>;

/// Checks a name or a path.
fn checked(text: String, find_stray: FindStray) -> Result<String, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Exceeded::TextBytes.to_string());
    }
    match find_stray(&text) {
        Some(stray) => Err(stray.to_string()),
        None => Ok(text),
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("name", &self.name)
            .field("keys", &self.values.keys())
            .finish()
    }
}
