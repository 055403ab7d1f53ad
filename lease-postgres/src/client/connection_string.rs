//! Splits a URL, or a string of `keyword=value` pairs, into keys and values.
//!
//! No message here quotes the text, because any part of a mistyped one may be a password.

use std::collections::BTreeMap;

use lease_core::{Error, Result};
use percent_encoding::percent_decode_str;

use super::error::invalid;
use super::parameters::{is_keyword, unknown_keyword};

const STRAY_AT_SIGN: &str = "it has a second @; in a user, a password or a database, write %40";

/// Of two values for one key, it has the later.
type Pairs = BTreeMap<String, String>;

/// Returns the keys and values. Each key is a short word, and need not be one of libpq's.
pub(crate) fn parse(text: &str) -> Result<Pairs> {
    let pairs = match text.strip_prefix("postgres:").or(text.strip_prefix("postgresql:")) {
        Some(query) if query.is_empty() || query.starts_with('?') => parse_url("", query)?,
        Some(rest) => parse_after_scheme(rest.strip_prefix("//").ok_or_else(malformed)?)?,
        None => parse_pairs(text)?,
    };
    // Other text may be part of a mistyped URL, with its password.
    let is_word = |key: &String| {
        key.len() <= 32 && key.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c))
    };
    if pairs.keys().all(is_word) { Ok(pairs) } else { Err(unknown_keyword("…")) }
}

fn malformed() -> Error {
    invalid("write postgres://USER:PASSWORD@HOST/DATABASE")
}

fn parse_after_scheme(url: &str) -> Result<Pairs> {
    match url.split_once('@') {
        None => parse_url("", url),
        Some((credentials, rest)) if !credentials.contains('/') => parse_url(credentials, rest),
        // What follows the colon is no port, so the / is in a password.
        Some((credentials, rest)) if hosts(before_slash(credentials)).is_err() => {
            parse_url(credentials, rest)
        }
        // `USER:123/x@HOST` could be either, and a wrong guess would show or send part of a password.
        Some((start, _)) if before_slash(start).contains(':') && !start.contains('?') => {
            Err(invalid("it has a / before its @; in a password write %2F, and in a database %40"))
        }
        // The @ is in the path or the query.
        Some(_) => parse_url("", url),
    }
}

fn before_slash(text: &str) -> &str {
    text.split_once('/').map_or(text, |(before, _)| before)
}

/// Reads `USER:PASSWORD` and `HOST:PORT,HOST:PORT/DATABASE?QUERY`, of which every part is optional.
fn parse_url(credentials: &str, rest: &str) -> Result<Pairs> {
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let has_password = !password.is_empty();
    if authority.contains('@') || (has_password && database.contains('@')) {
        return Err(invalid(STRAY_AT_SIGN));
    }

    let mut pairs = Pairs::new();
    let (host, port) = hosts(authority)?;
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", database),
    ];
    for (keyword, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        pairs.insert(keyword.to_owned(), decode(value)?);
    }
    for pair in query.split_terminator('&') {
        let (keyword, value) = pair
            .split_once('=')
            .ok_or_else(|| invalid("after the ? write NAME=VALUE&NAME=VALUE"))?;
        match (&*decode(keyword)?, decode(value)?) {
            // JDBC's spelling.
            ("ssl", value) if value == "true" => {
                pairs.insert("sslmode".to_owned(), "require".to_owned());
            }
            (keyword, _) if has_password && !is_keyword(keyword) && query.contains('@') => {
                return Err(invalid(STRAY_AT_SIGN));
            }
            (keyword, value) => {
                pairs.insert(keyword.to_owned(), value);
            }
        }
    }
    Ok(pairs)
}

/// Turns `HOST:PORT,[IPV6]:PORT` into a list of hosts and a list of ports, each with commas.
fn hosts(authority: &str) -> Result<(String, String)> {
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for address in authority.split(',') {
        let (host, port) = match address.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or_else(|| invalid("a host has [ and no ]"))?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let port = if port.is_empty() { Some("") } else { port.strip_prefix(':') };
        let port = port.filter(|port| port.bytes().all(|byte| byte.is_ascii_digit()));
        hosts.push(host);
        ports.push(port.ok_or_else(|| invalid("a port is not a number"))?);
    }
    Ok((hosts.join(","), ports.join(",")))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| invalid("a % escape is not UTF-8; for a plain %, write %25"))?.into())
}

/// Reads `keyword=value keyword='a value'`.
fn parse_pairs(text: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (keyword, after) = rest.split_once('=').ok_or_else(malformed)?;
        let (value, after) = take_value(after.trim_start()).ok_or_else(malformed)?;
        pairs.insert(keyword.trim_end().to_owned(), value);
        rest = after.trim_start();
    }
    Ok(pairs)
}

/// Splits off a word or a quoted text, in which a backslash escapes the next character.
fn take_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if quoted.is_some() => break,
            Some(space) if quoted.is_none() && space.is_ascii_whitespace() => break,
            Some(other) => value.push(other),
            None if quoted.is_some() => return None,
            None => break,
        }
    }
    Some((value, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_addresses_are_read() {
        let pairs = parse("postgres://[::1]:6432,[fe80::1],db:1/shop").unwrap();
        assert_eq!(pairs["host"], "::1,fe80::1,db");
        assert_eq!(pairs["port"], "6432,,1");
    }

    #[test]
    fn password_may_have_a_slash() {
        let pairs = parse("postgres://app:a/b+c=@db/shop").unwrap();
        assert_eq!(pairs["password"], "a/b+c=");
        assert_eq!(pairs["host"], "db");
    }
}
