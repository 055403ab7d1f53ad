//! TOML, YAML and JSON. No error quotes a line of the text, since a password may be on it.

use std::path::Path;

use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error as YamlError, NonFiniteFloatPolicy, UserMessageFormatter};
use toml_parser::lexer::TokenKind;

use super::limits::{Exceeded, MAX_BYTES, MAX_DEPTH, MAX_VALUES, quoted_key};
use super::value::Value;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Toml,
    Yaml,
    Json,
}

impl Format {
    /// Returns the format that a file's extension names, or else TOML.
    pub(super) fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("yaml" | "yml") => Self::Yaml,
            Some("json") => Self::Json,
            _ => Self::Toml,
        }
    }

    pub(super) fn parse(self, text: &str) -> Result<Value, String> {
        if text.len() > MAX_BYTES {
            return Err(beyond(Exceeded::Bytes));
        }
        let text = text.trim_start_matches('\u{feff}');
        let document: Document = match self {
            Self::Toml if is_far_too_deep(text) => return Err(beyond(Exceeded::Depth)),
            Self::Toml => toml::from_str(text).map_err(|error| explain_toml(&error, text))?,
            Self::Yaml => serde_saphyr::from_str_with_options(text, yaml_options())
                .map_err(|error| explain_yaml(&error))?,
            Self::Json => serde_json::from_str(text).map_err(|error| format!("JSON: {error}"))?,
        };
        Ok(document.0)
    }
}

struct Document(Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::read(deserializer).map(Self)
    }
}

fn beyond(exceeded: Exceeded) -> String {
    format!("the configuration {exceeded}")
}

/// Says whether brackets and dotted keys together nest far beyond the limit. The parser limits each
/// of the two alone, and a tree as deep as their product overflows the stack when it is dropped.
fn is_far_too_deep(toml: &str) -> bool {
    // The depth just inside each bracket that is open.
    let mut open = Vec::new();
    let mut depth = 0;
    for token in toml_parser::Source::new(toml).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => {
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => {
                open.pop();
            }
            TokenKind::Comma | TokenKind::Newline => depth = open.last().copied().unwrap_or(0),
            _ => {}
        }
        // The dot of a number counts here too, so the exact limit is left to `Value::read`.
        if depth > 2 * MAX_DEPTH {
            return true;
        }
    }
    false
}

fn explain_toml(error: &toml::de::Error, text: &str) -> String {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return format!("TOML: {}", error.message());
    };
    let line = before.split('\n').count();
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    format!("TOML: {} at line {line}, column {column}", error.message())
}

fn yaml_options() -> serde_saphyr::Options {
    // A merge key is expanded before any of its values can be counted, so the parser needs a limit
    // too. A table with its key is three events.
    let max_events = 4 * MAX_VALUES;
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: max_events,
            max_merge_keys: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: max_events },
        // As in YAML 1.2, `off` and `1_000` are strings.
        strict_booleans: true,
        underscored_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        null_as_string: true,
        with_snippet: false,
    }
}

fn explain_yaml(error: &YamlError) -> String {
    match error {
        YamlError::AliasError { error, .. } => explain_yaml(error),
        YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => beyond(Exceeded::Depth),
        YamlError::ExternalMessage { msg, .. } if msg.contains("recursion limit") => {
            beyond(Exceeded::Depth)
        }
        YamlError::Budget {
            breach: BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. },
            ..
        } => beyond(Exceeded::ExpandedBytes),
        YamlError::Budget { .. } | YamlError::AliasReplayLimitExceeded { .. } => {
            beyond(Exceeded::Values)
        }
        YamlError::DuplicateMappingKey { key: Some(key), location } => {
            format!("YAML: {} is set twice at line {}", quoted_key(key), location.line())
        }
        _ => format!("YAML: {}", error.render_with_formatter(&UserMessageFormatter)),
    }
}
