//! Refusing a lease name that is not what it looks like.
//!
//! A carriage return left on `$NAME` would take another lease than the one that other hosts take.

use leasehold::LeaseName;
use leasehold::backend::StrayCharacter;

use crate::exit::Failure;
use crate::output::printable;
use crate::store::Store;

/// Refuses a name that has a stray character.
pub(crate) fn check(name: &str) -> Result<(), Failure> {
    let Some(stray) = StrayCharacter::find(name) else { return Ok(()) };
    let name = printable(name);
    Err(Failure::usage(format!("the lease name \"{name}\" {stray}")))
}

/// Refuses such a name unless it is held. Programs may use any name, and theirs can be inspected.
pub(crate) async fn check_unless_held(store: &Store, name: &LeaseName) -> Result<(), Failure> {
    let verdict = check(name.as_str());
    if verdict.is_err() && store.inspector.holder(name).await?.is_some() {
        return Ok(());
    }
    verdict
}

/// Refuses a prefix that has a stray character. It may end between two words.
pub(crate) fn check_prefix(prefix: &str) -> Result<(), Failure> {
    check(prefix.trim_end_matches(' '))
}

/// Refuses such a prefix unless a held name starts with it.
pub(crate) async fn check_prefix_unless_held(store: &Store, prefix: &str) -> Result<(), Failure> {
    let verdict = check_prefix(prefix);
    if verdict.is_err() && !store.inspector.list(prefix).await?.is_empty() {
        return Ok(());
    }
    verdict
}
