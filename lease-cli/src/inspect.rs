//! The subcommands that hold no lease for long.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use leasehold::{EndpointHealth, Error, Holder, LeaseName};
use tokio::time::timeout;

use crate::exit::{Exit, Failure};
use crate::json::Status;
use crate::output::{self, Facts, Format, holder_line, print, print_json, printable, say};
use crate::store::{Store, if_permitted};

fn show_holder(name: &LeaseName, holder: Option<&Holder>, format: Format) -> std::io::Result<()> {
    match format {
        Format::Text => print(holder_line(name, holder)),
        Format::Json => print_json(&Status::of_first(name, holder)),
    }
}

pub(crate) async fn status(
    store: &Store,
    name: &LeaseName,
    format: Format,
) -> Result<Exit, Failure> {
    let holders = store.holders(name).await?;
    let waiters = if_permitted(store.inspector.waiters(name).await)?;
    let last_tick = match store.inspector.last_tick(name).await {
        // The holders are still worth showing.
        Err(error @ (Error::Damaged(_) | Error::Unsupported(_))) => {
            say(error);
            None
        }
        last_tick => if_permitted(last_tick)?.flatten(),
    };
    let facts = Facts { holders, last_tick };
    if format == Format::Json {
        print_json(&Status::new(name, &facts).with_waiters(waiters.as_deref()))?;
        return Ok(Exit::SUCCESS);
    }
    if facts.holders.is_empty() {
        print(holder_line(name, None))?;
    }
    for holder in &facts.holders {
        print(holder_line(name, Some(holder)))?;
    }
    for (place, waiter) in (1..).zip(waiters.iter().flatten()) {
        print(output::waiter_line(place, waiter))?;
    }
    if let Some(last) = &facts.last_tick {
        print(format_args!("  {}", output::tick_line(last)))?;
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn forget_tick(store: &Store, name: &LeaseName) -> Result<Exit, Failure> {
    let forgotten = match store.inspector.last_tick(name).await {
        Ok(Some(last)) => output::tick_line(&last),
        Err(Error::Damaged(_)) => "damaged last tick".to_owned(),
        Ok(None) => {
            crate::name::check(name.as_str())?;
            store.verify_location().await?;
            print(format_args!("{} has no last tick", printable(name)))?;
            return Ok(Exit::SUCCESS);
        }
        Err(error) => return Err(error.into()),
    };
    store.inspector.forget_tick(name).await?;
    print(format_args!("forgot the {forgotten}"))?;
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

pub(crate) async fn list(store: &Store, prefix: &str, format: Format) -> Result<Exit, Failure> {
    let mut names: BTreeMap<LeaseName, Facts> = BTreeMap::new();
    for holder in store.inspector.list(prefix).await? {
        names.entry(holder.name.clone()).or_default().holders.push(holder);
    }
    for last in if_permitted(store.inspector.last_ticks(prefix).await)?.unwrap_or_default() {
        let facts = names.entry(last.name.clone()).or_default();
        facts.last_tick = Some(last);
    }
    if names.is_empty() {
        store.verify_location().await?;
    }
    match format {
        Format::Text => print(output::table(&names))?,
        Format::Json => {
            let statuses: Vec<_> = names.iter().map(|(name, it)| Status::new(name, it)).collect();
            print_json(&statuses)?;
        }
    }
    Ok(Exit::SUCCESS)
}

pub(crate) async fn watch(
    store: &Store,
    name: &LeaseName,
    format: Format,
) -> Result<Exit, Failure> {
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
                show_holder(name, holder.as_ref(), format)?;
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
    store.close().await;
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
