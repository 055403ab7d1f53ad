//! How large a configuration may be, and how much of it a message repeats.

/// The most bytes in a configuration, in a `KEY-file`, or in one value.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// The most bytes in all strings together, once YAML's aliases are expanded.
pub(super) const MAX_EXPANDED_BYTES: usize = 4 * MAX_BYTES;
/// The most values, lists and tables, once YAML's aliases are expanded.
pub(super) const MAX_VALUES: usize = 50_000;
/// The most lists and tables inside each other.
pub(super) const MAX_DEPTH: usize = 32;
/// The most bytes in a key with the dotted path of its block.
pub(super) const MAX_KEY_BYTES: usize = 1024;
/// The most bytes in a name or a path.
pub(super) const MAX_TEXT_BYTES: usize = 4096;

const MAX_QUOTED_CHARS: usize = 200;
const MAX_LISTED_CHARS: usize = 64;

/// A limit that the input is beyond.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Exceeded {
    #[error("is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    Bytes,
    #[error("expands to more than the limit of {} MiB", MAX_EXPANDED_BYTES >> 20)]
    ExpandedBytes,
    #[error("has more than the limit of {MAX_VALUES} values")]
    Values,
    #[error("is nested deeper than the limit of {MAX_DEPTH} levels")]
    Depth,
    #[error("has a key that, with its block's path, is over the limit of {MAX_KEY_BYTES} bytes")]
    KeyBytes,
    #[error("is longer than the limit of {MAX_TEXT_BYTES} bytes")]
    TextBytes,
}

/// Quotes a name or a path for a message: escaped, and cut short after one line of modest length.
///
/// A URL or a PEM key may have been given where a name belongs, and neither is shown.
pub(super) fn quoted(name: &str) -> String {
    if name.contains("://") {
        return "<a URL>".to_owned();
    }
    quoted_until(name, &['\n'])
}

/// Quotes a key for a message. A mistyped separator, as in `password:secret`, makes the value part
/// of the key, so nothing after one is shown.
pub(super) fn quoted_key(key: &str) -> String {
    quoted_until(key, &['\n', ':', '=', ' '])
}

/// Quotes one of several names that a message lists.
pub(super) fn backquoted(name: &str) -> String {
    let shown: String = name.chars().take(MAX_LISTED_CHARS).collect();
    let ellipsis = if shown.len() < name.len() { "…" } else { "" };
    format!("`{}`{ellipsis}", shown.escape_debug())
}

fn quoted_until(text: &str, ends: &[char]) -> String {
    let first_part = text.split_inclusive(ends).next().unwrap_or_default();
    let shown: String = first_part.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if shown.len() < text.len() { "…" } else { "" };
    format!("{shown:?}{ellipsis}")
}
