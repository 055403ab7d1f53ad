//! Reading the files that a configuration is in, or names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::limits::{Exceeded, MAX_BYTES};

/// Reads a file as text: UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it.
pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it {}", Exceeded::Bytes)));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = before.split('\n').count();
        return Err(io::Error::other(format!("line {line} is not {}", encoding.name())));
    }
    Ok(text.into_owned())
}
