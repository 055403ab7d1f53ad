//! Which proxy leads to the API server, by the rules of Go's `httpproxy`, which kubectl follows.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use lease_core::{Error, Result};

/// Returns the proxy for `server`: the kubeconfig's own `proxy-url`, or else the one in the
/// variables.
pub(crate) fn choose(server: &Uri, own: Option<&str>) -> Result<Option<Uri>> {
    let Some(proxy) = own.map(str::to_owned).or_else(|| from_variables(server)) else {
        return Ok(None);
    };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The text is not quoted, since it may have a password.
    let invalid =
        |_| Error::Config("the proxy in HTTPS_PROXY or the kubeconfig is not a URL".into());
    url.parse().map(Some).map_err(invalid)
}

fn from_variables(server: &Uri) -> Option<String> {
    let (name, default_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let host = server.host()?.trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(default_port);
    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    if is_loopback(host) || no_proxy.split(',').any(|entry| covers(entry, host, port)) {
        return None;
    }
    variable(name)
}

/// Reads the environment variable `name`, or else its lower-case form.
fn variable(name: &str) -> Option<String> {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_ascii_lowercase()))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Says whether one entry of `NO_PROXY` covers a server. An entry that makes no sense covers
/// nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_ascii_lowercase();
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    // The last group of a bare IPv6 address is no port.
    let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
    let pattern = match with_port {
        Some((pattern, only_port)) if only_port.parse() == Ok(port) => pattern,
        Some(_) => return false,
        None => &entry,
    };
    match address {
        Some(address) => pattern.trim_matches(['[', ']']).parse() == Ok(address),
        None => covers_name(pattern, &host.to_ascii_lowercase()),
    }
}

/// Says whether an entry covers a name. `example.com` covers itself and its subdomains;
/// `.example.com` and `*.example.com` only those.
fn covers_name(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix("*.").or_else(|| pattern.strip_prefix('.')) {
        Some(domain) => name.ends_with(&format!(".{domain}")),
        None => !pattern.is_empty() && (name == pattern || name.ends_with(&format!(".{pattern}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn entry_covers_what_it_covers_for_kubectl() {
        for (entry, host, expected) in [
            ("example.com", "example.com", true),
            (" Example.com ", "API.example.com", true),
            ("example.com", "bad-example.com", false),
            (".example.com", "example.com", false),
            ("*.example.com", "api.example.com", true),
            ("example.com:443", "api.example.com", true),
            ("example.com:6443", "api.example.com", false),
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("fd00::443", "fd00::443", true),
            ("[fd00::1]:443", "fd00::1", true),
            ("", "example.com.", false),
        ] {
            assert_eq!(covers(entry, host, 443), expected, "{entry} {host}");
        }
    }
}
