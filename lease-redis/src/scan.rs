//! Reading the fields of a hash whose names start with some text.

use lease_core::{LeaseName, Result};

use crate::connection::Connection;
use crate::expiry::ReadTime;

/// Calls `visit` with each field of `hash` that is `tag` and a lease name under `prefix`, and with its
/// value. It may give a field twice.
pub(crate) async fn scan(
    connection: &Connection,
    hash: &str,
    tag: &str,
    prefix: &str,
    mut visit: impl FnMut(LeaseName, &[u8], ReadTime),
) -> Result<()> {
    let pattern = starts_with_pattern(&format!("{tag}{prefix}"));
    let mut cursor = 0;
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(hash).arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000);
        let (time, (next, fields)): (_, (u64, Vec<Vec<u8>>)) = connection.read(scan).await?;
        for [field, value] in fields.as_chunks().0 {
            let name = str::from_utf8(field).ok().and_then(|field| field.strip_prefix(tag));
            if let Some(name) = name.and_then(|name| LeaseName::new(name).ok()) {
                visit(name, value, time);
            }
        }
        cursor = next;
        if cursor == 0 {
            return Ok(());
        }
    }
}

/// Returns the glob pattern that matches all that starts with `start`.
fn starts_with_pattern(start: &str) -> String {
    let mut pattern = String::new();
    for character in start.chars() {
        if matches!(character, '\\' | '*' | '?' | '[' | ']') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern.push('*');
    pattern
}
