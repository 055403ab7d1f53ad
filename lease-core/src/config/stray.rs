//! Characters that make two names look alike and differ.

use std::fmt;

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
}

impl StrayCharacter {
    /// Finds one in `name`.
    pub fn find(name: &str) -> Option<Self> {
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

    /// Whether a character shows as nothing, passes for a plain space, or controls a terminal.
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
        }
    }
}
