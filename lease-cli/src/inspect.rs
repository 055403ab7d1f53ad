//! The subcommands that hold no lease for long.

use std::time::Duration;

use futures_util::StreamExt;
use leasehold::{Holder, LeaseName};

use crate::exit::{Exit, Failure, TAKEN};
use crate::output::{self, Status, print, print_json, printable, say, sentence};
use crate::store::Store;

fn show(name: &LeaseName, holder: Option<&Holder>, json: bool) -> std::io::Result<()> {
    if json { print_json(&Status::new(name, holder)) } else { print(sentence(name, holder)) }
}

pub(crate) async fn status(store: &Store, name: &LeaseName, json: bool) -> Result<Exit, Failure> {
    show(name, store.inspector.holder(name).await?.as_ref(), json)?;
    Ok(Exit::SUCCESS)
}

pub(crate) async fn list(store: &Store, prefix: &str, json: bool) -> Result<Exit, Failure> {
    let holders = store.inspector.list(prefix).await?;
    if json {
        print_json(&holders.iter().map(|it| Status::new(&it.name, Some(it))).collect::<Vec<_>>())?;
    } else {
        print(output::table(&holders))?;
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn watch(store: &Store, name: &LeaseName, json: bool) -> Result<Exit, Failure> {
    let mut changes = store.inspector.watch(name.as_str())?.enumerate();
    while let Some((index, change)) = changes.next().await {
        match change {
            Ok(holder) => show(name, holder.as_ref(), json)?,
            // A store that was never reached is more likely a mistake than an outage.
            Err(error) if error.is_transient() && index > 0 => {
                say(format_args!("{error}; trying again"))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn evict(
    store: &Store,
    name: &LeaseName,
    token: Option<u64>,
) -> Result<Exit, Failure> {
    let Some(holder) = store.inspector.holder(name).await? else {
        print(sentence(name, None))?;
        return Ok(Exit::SUCCESS);
    };
    if token.is_some_and(|token| token != holder.token.get()) {
        return Err(Failure::new(
            TAKEN,
            format!("nothing evicted: {}", sentence(name, Some(&holder))),
        ));
    }
    let (name, owner) = (printable(name), printable(&holder.owner));
    if !store.inspector.evict(&holder).await? {
        return Err(Failure::new(
            TAKEN,
            format!("nothing evicted: {name} changed hands meanwhile"),
        ));
    }
    print(format_args!("evicted {owner} (token {}) from {name}", holder.token))?;
    Ok(Exit::SUCCESS)
}

pub(crate) async fn check(store: &Store) -> Result<Exit, Failure> {
    let health = store.inspector.check_health().await;
    store.close(Duration::from_secs(1)).await;
    health?;
    print(format_args!("ok: {} allows all that a lease needs", store.inspector))?;
    Ok(Exit::SUCCESS)
}
