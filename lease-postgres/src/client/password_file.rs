//! Passwords in `.pgpass`, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Returns the password of the first line that matches a host, a port, a database and a user.
///
/// The error says why there is none. That matters only if the server then asks for one.
pub(super) fn look_up(file: &Path, wanted: [&str; 4]) -> Result<String, String> {
    let unreadable = |error| format!("{file:?}: {error}");
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
        return Err(format!("{file:?} is ignored, because it is not a plain file with mode 0600"));
    }
    let bytes = std::fs::read(file).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let password = lines.find_map(|line| password_if_matching(line, wanted));
    password.ok_or_else(|| format!("no line of {file:?} matches"))
}

fn password_if_matching(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = line;
    for value in wanted {
        let (field, after) = take_field(rest);
        if !rest.starts_with("*:") && field != value {
            return None;
        }
        rest = after?;
    }
    Some(take_field(rest).0)
}

/// Splits at the first colon that no backslash escapes.
fn take_field(text: &str) -> (String, Option<&str>) {
    let mut characters = text.chars();
    let mut field = String::new();
    loop {
        match characters.next() {
            Some('\\') => field.push(characters.next().unwrap_or('\\')),
            Some(':') => return (field, Some(characters.as_str())),
            Some(other) => field.push(other),
            None => return (field, None),
        }
    }
}
