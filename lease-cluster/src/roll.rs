//! A lease for each live node.

use std::time::Duration;

use lease_core::{Error, GrantId, Holder, Inspector, LeaseGuard, LeaseHandle, Result};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::job::Backoff;
use crate::venue::{Holders, Venue, without_evicted};

/// The nodes that take part in a venue. Each has a lease under `members/` in it.
#[derive(Clone, Debug)]
pub struct Roll {
    venue: Venue,
    inspector: Inspector,
    prefix: String,
}

/// This node's place on a [`Roll`]. While it has one, it removes the records of dead nodes.
#[derive(Debug)]
pub struct Seat {
    guard: LeaseGuard,
    lease: LeaseHandle,
    inspector: Inspector,
    _sweeper: AbortOnDropHandle<()>,
}

impl Roll {
    /// It fails for a lease class that cannot list.
    pub fn new(venue: &Venue) -> Result<Self> {
        let prefix = format!("{}members/", venue.prefix);
        Ok(Self { venue: venue.clone(), inspector: venue.inspector()?, prefix })
    }

    /// What the names of its leases start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Takes a seat, riding out transient errors. It is refused while the holder of any lease in the
    /// venue has other [terms](crate::layer::Card::terms).
    pub async fn enrol(&self) -> Result<Seat> {
        self.apply().await?
    }

    /// [`enrol`](Self::enrol) for a node that is running. It outlasts every error but a refusal and a
    /// shutdown.
    pub async fn enrol_again(&self) -> Result<Seat> {
        let mut backoff = Backoff::default();
        loop {
            match self.apply().await {
                Ok(verdict) => return verdict,
                Err(Error::ShutDown) => return Err(Error::ShutDown),
                Err(error) => tracing::error!("cannot join {} again: {error}", self.venue.prefix),
            }
            backoff.wait().await;
        }
    }

    /// Takes a new seat after each loss, until the provider shuts down or the node is refused. Whenever
    /// it is dropped, `seat` has the present one, if there is one.
    pub async fn stay_seated(&self, seat: &mut Option<Seat>) -> Result<()> {
        while let Some(present) = seat {
            present.in_doubt().await;
            *seat = None;
            match self.enrol_again().await {
                Err(Error::ShutDown) => {}
                enrolled => *seat = Some(enrolled.inspect_err(|error| tracing::error!("{error}"))?),
            }
        }
        Ok(())
    }

    /// Fails as [`enrol`](Self::enrol) would, and takes no seat.
    pub async fn await_agreement(&self) -> Result<()> {
        self.refusal().await?.map_or(Ok(()), Err)
    }

    /// Asks the store for the holders of its seats.
    pub async fn list(&self) -> Result<Vec<Holder>> {
        self.inspector.list(&self.prefix).await.map(without_evicted)
    }

    /// Follows the holders of its seats.
    pub fn follow(&self) -> Result<Holders> {
        Venue { prefix: self.prefix.clone(), ..self.venue.clone() }.follow()
    }

    /// The outer error is the store's, and the inner one a refusal.
    async fn apply(&self) -> Result<Result<Seat>> {
        let Venue { provider, block, node, .. } = &self.venue;
        // No name is used twice, so a sweep cannot meet a newcomer.
        let name = format!("{}{}", self.prefix, GrantId::random());
        let lease = self.venue.signed(provider.get_expiring_lease(name, block, node)?)?;
        let interval = lease.settings().timeouts.heartbeat_interval();
        // The first look keeps a node that will be refused from standing in the way of others.
        if let Some(refusal) = self.refusal().await? {
            return Ok(Err(refusal));
        }
        let guard = lease.hold().await?;
        let sweeper = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_sweeping(interval)));
        let seat = Seat { guard, lease, inspector: self.inspector.clone(), _sweeper: sweeper };
        // Of two that enrol at once, at least one sees the other here.
        let Some(refusal) = self.refusal().await? else { return Ok(Ok(seat)) };
        seat.leave().await;
        Ok(Err(refusal))
    }

    /// A holder with other terms that looks dead is watched for its timeout first.
    async fn refusal(&self) -> Result<Option<Error>> {
        let (card, prefix) = (&self.venue.card, &self.venue.prefix);
        let mut first_look = None;
        let mut has_warned = false;
        while !card.terms.is_empty() {
            let asked = Instant::now();
            match self.inspector.list(prefix).await {
                Ok(mut holders) => {
                    holders.retain(|holder| !holder.is_damaged());
                    let watched =
                        asked.duration_since(*first_look.get_or_insert_with(Instant::now));
                    let is_alive = |holder: &Holder| {
                        !holder.looks_abandoned
                            || holder.timeout.finite().is_none_or(|t| t < watched)
                    };
                    let objections =
                        holders.iter().filter_map(|it| Some((is_alive(it), card.objection(it)?)));
                    match objections.max() {
                        Some((true, objection)) => {
                            let advice = "to change it, stop all of those nodes first";
                            let refusal = format!("cannot join {prefix}: {objection}; {advice}");
                            return Ok(Some(Error::Config(refusal.into())));
                        }
                        Some((false, _)) => {}
                        None => break,
                    }
                }
                Err(error) if error.is_transient() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; trying again");
                    }
                }
                Err(error) => return Err(error),
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(None)
    }

    /// On a store without expiry, these looks are also what tells the dead from the living.
    async fn keep_sweeping(self, interval: Duration) {
        loop {
            sleep(interval.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            if let Err(error) = self.inspector.sweep(&self.prefix).await {
                tracing::debug!("cannot remove dead members: {error}");
            }
        }
    }
}

impl Seat {
    /// Whether the others still count this node.
    pub fn is_held(&self) -> bool {
        self.guard.check_lease()
    }

    /// Resolves when the seat is lost or about to be, or the provider shuts down.
    pub async fn in_doubt(&self) {
        self.guard.wind_down().await;
    }

    /// Gives it up, and removes its record.
    pub async fn leave(&self) {
        let name = self.guard.settings().name.clone();
        let left = async {
            self.lease.release().await?;
            self.inspector.sweep(name.as_str()).await
        };
        if let Err(error) = left.await {
            tracing::debug!("the record of {name:?} is left to expire: {error}");
        }
    }
}
