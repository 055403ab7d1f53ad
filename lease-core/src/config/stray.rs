//! Characters that make two names look alike and differ.

use std::fmt;

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// A character that a name most likely has by accident, such as the carriage return of a Windows
/// file, or a no-break space from a web page. It displays as the rest of a sentence about the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayCharacter {
    /// The name starts with a space.
    LeadingSpace,
    /// The name ends with a space.
    TrailingSpace,
    /// The name has a character that [cannot be seen](Self::is_invisible).
    Invisible(char),
    /// The name is not in Unicode's normal form C, as when an accent is a character of its own.
    Unnormalized(char),
}

impl StrayCharacter {
    /// Finds one in `name`.
    pub fn find(name: &str) -> Option<Self> {
        Self::find_unseen(name).or_else(|| Self::find_unnormalized(name))
    }

    /// Finds one in a path. A folder has the form that it was made with, so only the file's own
    /// name must be normalized.
    pub(super) fn find_in_path(path: &str) -> Option<Self> {
        let file_name = path.rsplit(std::path::is_separator).next()?;
        Self::find_unseen(path).or_else(|| Self::find_unnormalized(file_name))
    }

    fn find_unseen(name: &str) -> Option<Self> {
        if let Some(invisible) = name.chars().find(|c| Self::is_invisible(*c)) {
            Some(Self::Invisible(invisible))
        } else if name.starts_with(' ') {
            Some(Self::LeadingSpace)
        } else if name.ends_with(' ') {
            Some(Self::TrailingSpace)
        } else {
            None
        }
    }

    fn find_unnormalized(name: &str) -> Option<Self> {
        let (_, rest) = ComposingNormalizerBorrowed::new_nfc().split_normalized(name);
        let culprit = rest.chars().find(|c| !c.is_ascii())?;
        Some(Self::Unnormalized(culprit))
    }

    /// Says whether a character shows as nothing, passes for a plain space, or controls a terminal.
    pub fn is_invisible(c: char) -> bool {
        c.is_control()
            || (c.is_whitespace() && c != ' ')
            || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
    }
}

impl fmt::Display for StrayCharacter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LeadingSpace => f.write_str("starts with a space"),
            Self::TrailingSpace => f.write_str("ends with a space"),
            Self::Invisible('\r') => f.write_str(r"has a carriage return, '\r'"),
            Self::Invisible(c) => write!(f, "has the invisible character '{}'", c.escape_default()),
            Self::Unnormalized(c) => {
                write!(f, "is not in Unicode's normal form (NFC) at '{}'", c.escape_default())
            }
        }
    }
}
