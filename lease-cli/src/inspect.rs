//! The subcommands that hold no lease for long.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use leasehold::{EndpointHealth, Error, Holder, LeaseName};
use tokio::time::timeout;

use crate::exit::{Exit, Failure, TAKEN};
use crate::output::{self, Status, print, print_json, printable, say, sentence};
use crate::store::Store;

fn show(name: &LeaseName, holder: Option<&Holder>, json: bool) -> std::io::Result<()> {
    if json { print_json(&Status::new(name, holder)) } else { print(sentence(name, holder)) }
}

pub(crate) async fn status(store: &Store, name: &LeaseName, json: bool) -> Result<Exit, Failure> {
    let holder = store.holder(name).await?;
    let waiters = match store.inspector.waiters(name).await {
        // Whoever may not read the queue is still shown the holder.
        Err(Error::NotPermitted(_)) => None,
        waiters => Some(waiters?),
    };
    if json {
        print_json(&Status::new(name, holder.as_ref()).with_waiters(waiters.as_deref()))?;
        return Ok(Exit::SUCCESS);
    }
    print(sentence(name, holder.as_ref()))?;
    for (place, waiter) in (1..).zip(waiters.iter().flatten()) {
        print(output::waiter_line(place, waiter))?;
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn sweep(store: &Store, prefix: &str) -> Result<Exit, Failure> {
    store.verify_location().await?;
    let mut sweep = pin!(store.inspector.sweep_fully(prefix));
    let removed = match timeout(Duration::from_secs(2), &mut sweep).await {
        Ok(removed) => removed?,
        Err(_) => {
            say("still sweeping; a holder that seems to have crashed is observed for its TTL");
            sweep.await?
        }
    };
    print(format_args!("removed {removed} unused record(s)"))?;
    Ok(Exit::SUCCESS)
}

pub(crate) async fn list(store: &Store, prefix: &str, json: bool) -> Result<Exit, Failure> {
    let holders = store.inspector.list(prefix).await?;
    if holders.is_empty() {
        store.verify_location().await?;
    }
    if json {
        print_json(&holders.iter().map(|it| Status::new(&it.name, Some(it))).collect::<Vec<_>>())?;
    } else {
        print(output::table(&holders))?;
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn watch(store: &Store, name: &LeaseName, json: bool) -> Result<Exit, Failure> {
    let mut changes = store.inspector.watch(name.as_str())?.enumerate();
    let mut is_failing = false;
    while let Some((index, change)) = changes.next().await {
        let was_failing = std::mem::replace(&mut is_failing, change.is_err());
        match change {
            Err(error) if error.is_transient() && was_failing => {}
            Ok(holder) => {
                // The first holder may be about to make the file, so this ends nothing.
                if index == 0
                    && let Err(error) = store.verify_location().await
                {
                    say(format_args!("{error}; waiting for it"));
                }
                show(name, holder.as_ref(), json)?;
            }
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
    force: bool,
) -> Result<Exit, Failure> {
    let Some(holder) = store.holder(name).await? else {
        print(sentence(name, None))?;
        return Ok(Exit::SUCCESS);
    };
    if token.is_some_and(|token| token != holder.token.get()) {
        return Err(Failure::new(
            TAKEN,
            format!("nothing evicted: {}", sentence(name, Some(&holder))),
        ));
    }
    let name = printable(name);
    let was_there = match force {
        true => store.inspector.force_evict(&holder).await?,
        false => store.inspector.evict(&holder).await?,
    };
    if !was_there {
        return Err(Failure::new(
            TAKEN,
            format!("nothing evicted: {name} changed hands meanwhile"),
        ));
    }
    print(format_args!(
        "evicted {} (token {}) from {name}",
        printable(&holder.owner),
        holder.token
    ))?;
    if !force {
        let otherwise = match holder.timeout.finite() {
            Some(_) => format!("or else a waiter takes it after {}", holder.timeout),
            None => "and never expires; if the holder is dead, use --force".to_owned(),
        };
        say(format_args!("{name} is free once that holder has stopped, {otherwise}"));
    }
    Ok(Exit::SUCCESS)
}

fn show_endpoint(health: &EndpointHealth) -> std::io::Result<()> {
    match &health.result {
        Ok(()) => print(format_args!("up:   {}", health.endpoint)),
        Err(error) => {
            print(format_args!("down: {} ({})", health.endpoint, printable(error.to_string())))
        }
    }
}

pub(crate) async fn check(store: &Store) -> Result<Exit, Failure> {
    let (health, endpoints) =
        tokio::join!(store.inspector.check_health(), store.inspector.check_endpoints());
    store.close(Duration::from_secs(1)).await;
    if endpoints.len() > 1 {
        endpoints.iter().try_for_each(show_endpoint)?;
    }
    health?;
    let mut failures = endpoints.into_iter().filter_map(|endpoint| endpoint.result.err());
    if let Some(first) = failures.next() {
        let count = failures.count() + 1;
        return Err(Failure::from(first).and(format_args!(
            "{count} endpoint(s) do not serve, and leases work through the rest"
        )));
    }
    print(format_args!("ok: {} allows all that a lease needs", store.inspector))?;
    Ok(Exit::SUCCESS)
}
