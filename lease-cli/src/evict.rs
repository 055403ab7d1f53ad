//! `lease evict`.

use std::time::SystemTime;

use leasehold::{Holder, LeaseName};

use crate::exit::{Exit, Failure, TAKEN};
use crate::output::{holder_line, print, printable, say};
use crate::store::{Store, if_permitted};

/// Which holders to evict. With neither part, it is all.
pub(crate) struct Choice {
    pub(crate) token: Option<u64>,
    pub(crate) owner: Option<String>,
}

impl Choice {
    fn is_all(&self) -> bool {
        self.token.is_none() && self.owner.is_none()
    }

    fn includes(&self, holder: &Holder) -> bool {
        let shown = holder.owner.as_str();
        let before_eviction = shown.strip_prefix("(evicted) ").filter(|_| holder.is_evicted());
        self.token.is_none_or(|token| token == holder.token.get())
            && self.owner.as_deref().is_none_or(|it| it == shown || Some(it) == before_eviction)
    }
}

/// When an evicted holder's lease is free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    /// Once the holder has stopped, or after its TTL.
    Graceful,
    /// At once.
    Forced,
}

pub(crate) async fn evict(
    store: &Store,
    name: &LeaseName,
    choice: Choice,
    eviction: Eviction,
) -> Result<Exit, Failure> {
    // Read first, so that it is not that of a run which starts after the eviction.
    let min_hold = if_permitted(store.inspector.min_hold(name).await)?.flatten();
    let holders = store.holders(name).await?;
    if holders.is_empty() {
        if choice.is_all() {
            end_min_hold(store, name, min_hold).await?;
        }
        print(holder_line(name, None))?;
        return Ok(Exit::SUCCESS);
    }
    let chosen: Vec<_> = holders.iter().filter(|holder| choice.includes(holder)).collect();
    if chosen.is_empty() {
        let present: Vec<_> =
            holders.iter().map(|holder| holder_line(name, Some(holder))).collect();
        let failure = Failure::new(TAKEN, format!("nothing evicted: {}", present.join("; ")));
        return Err(match choice.owner {
            Some(_) => failure.and("--holder takes a whole owner name"),
            None => failure,
        });
    }
    let mut evicted = None;
    for holder in chosen {
        if evict_one(store, holder, eviction).await? {
            evicted = Some(holder);
        }
    }
    let shown = printable(name);
    let Some(holder) = evicted else {
        return Err(Failure::new(
            TAKEN,
            format!("nothing evicted: {shown} changed hands meanwhile"),
        ));
    };
    end_min_hold(store, name, min_hold).await?;
    if eviction == Eviction::Graceful {
        let what =
            if holders.len() == 1 { shown } else { format!("each evicted place at {shown}") };
        let otherwise = match holder.timeout.finite() {
            Some(_) => format!("or else a waiter takes it after {}", holder.timeout),
            None => "and never expires; if the holder is dead, use --force".to_owned(),
        };
        say(format_args!("{what} is free once that holder has stopped, {otherwise}"));
    }
    Ok(Exit::SUCCESS)
}

/// Evicts one holder, and says whether it was still there.
async fn evict_one(store: &Store, holder: &Holder, eviction: Eviction) -> Result<bool, Failure> {
    let was_there = match eviction {
        Eviction::Graceful => store.inspector.evict(holder).await?,
        Eviction::Forced => store.inspector.force_evict(holder).await?,
    };
    if was_there {
        let owner = printable(&holder.owner);
        print(format_args!(
            "evicted {owner} (token {}) from {}",
            holder.token,
            printable(&holder.name)
        ))?;
    }
    Ok(was_there)
}

/// Ends what is left of a `--min-hold`.
async fn end_min_hold(
    store: &Store,
    name: &LeaseName,
    until: Option<SystemTime>,
) -> leasehold::Result<()> {
    if let Some(until) = until
        && if_permitted(store.inspector.end_min_hold(name, until).await)?.is_some()
    {
        say(format_args!("the --min-hold of {} is ended", printable(name)));
    }
    Ok(())
}
