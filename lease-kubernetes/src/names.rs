//! From a lease's name to an object's. This mapping is part of the stored format.

use lease_core::LeaseName;
use sha2::{Digest, Sha256};

const HASH_DIGITS: usize = 32;
const LONGEST_STEM: usize = 40;

pub(crate) fn is_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty()
        && text.chars().all(is_allowed)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(crate) fn hash(parts: &[&str]) -> u128 {
    let digest = Sha256::digest(parts.join("\0"));
    digest.iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte))
}

/// Returns the name of a lease's object. A valid name is kept, so that client-go finds the same
/// object. Any other becomes `STEM--HASH`. So does a valid one of that shape, which could otherwise
/// collide with a mapped one.
pub(crate) fn object_name(name: &LeaseName) -> String {
    let name = name.as_str();
    let is_hash =
        |text: &str| text.len() == HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let looks_mapped = name.rsplit_once("--").is_some_and(|(_, tail)| is_hash(tail));
    if name.len() <= 253 && name.split('.').all(is_label) && !looks_mapped {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    stem.truncate(LONGEST_STEM);
    let stem = Some(stem.trim_end_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("lease");
    format!("{stem}--{:032x}", hash(&[name]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_to_the_same_objects_in_every_release() {
        for (name, object) in [
            ("kube-scheduler", "kube-scheduler"),
            ("a.b--c", "a.b--c"),
            ("Jobs/1", "jobs-1--6ddde52fbc6fc4926ce1cc15ebcc5db6"),
            ("报告", "lease--1e8ddd10bafe5127a5c2c0862f147d85"),
            (
                "jobs-1--6ddde52fbc6fc4926ce1cc15ebcc5db6",
                "jobs-1-6ddde52fbc6fc4926ce1cc15ebcc5db6--252f06d65b99440c4ed745f11fb1502d",
            ),
        ] {
            assert_eq!(object_name(&name.parse().unwrap()), object);
        }
    }
}
