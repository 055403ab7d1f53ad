//! One node's share of a group.
//!
//! A node starts a shard only while it has a seat on the group's roll, and each shard's lease bears the
//! shard count too. So a newcomer with another count finds a seat or a shard of every node that may
//! still be at work, and is refused.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lease_cluster::layer::{Backoff, Ending, Holders, Roll, Seat, Venue, supervise};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::placement::place;
use crate::settling::Settling;
use crate::{Shard, ShardingSettings};

pub(crate) struct Host<J> {
    pub(crate) settings: ShardingSettings,
    pub(crate) venue: Venue,
    pub(crate) roll: Roll,
    pub(crate) holders: Holders,
    pub(crate) running: watch::Sender<BTreeSet<Shard>>,
    pub(crate) job: J,
}

impl<J, F> Host<J>
where
    J: Fn(Shard, Job) -> F + Send + Sync + 'static,
    F: Future<Output = JobResult> + Send + 'static,
{
    /// Until `stop`, or until the node has lost its seat and is refused another.
    pub(crate) async fn run(
        self: Arc<Self>,
        mut next: Seat,
        stop: CancellationToken,
    ) -> Result<()> {
        loop {
            let (seated, shards) = (stop.child_token(), TaskTracker::new());
            let seat = Arc::new(next);
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = seat.in_doubt() => {}
                () = self.follow_placement(&seated, &shards, &seat) => {}
            }
            seated.cancel();
            shards.close();
            // The others learn of the leave while the shards drain, and are waiting for them.
            tokio::join!(seat.leave(), shards.wait());
            drop(seat);
            next = match stop.run_until_cancelled(self.roll.enrol_again()).await {
                None | Some(Err(Error::ShutDown)) => return Ok(()),
                Some(enrolled) => enrolled?,
            };
        }
    }

    async fn follow_placement(
        self: &Arc<Self>,
        seated: &CancellationToken,
        tasks: &TaskTracker,
        seat: &Arc<Seat>,
    ) {
        let (mut holders, mut settling) =
            (self.holders.clone(), Settling::new(self.settings.settle));
        let (mut placed, mut wishes) = (BTreeSet::new(), HashMap::new());
        loop {
            let listing = Arc::clone(&holders.borrow_and_update());
            let members = listing.iter().filter(|holder| {
                holder.name.as_str().starts_with(self.roll.prefix())
                    && self.venue.card.objection(holder).is_none()
            });
            settling.handle_members(
                members.map(|holder| holder.owner.clone()).collect(),
                Instant::now(),
            );
            if *settling.members() != placed {
                placed.clone_from(settling.members());
                let (count, owners) = (self.settings.shards, place(&placed, self.settings.shards));
                let is_ours = |id: &u32| owners.get(*id as usize) == Some(&self.venue.node());
                wishes.retain(|id, _| is_ours(id));
                for id in (0..count).filter(is_ours) {
                    wishes.entry(id).or_insert_with(|| {
                        let unwished = seated.child_token();
                        tasks.spawn(Arc::clone(self).keep(
                            Shard { id, count },
                            unwished.clone(),
                            Arc::clone(seat),
                        ));
                        unwished.drop_guard()
                    });
                }
            }
            let due = settling.next_wake();
            tokio::select! {
                Ok(()) = holders.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                // The provider has shut down.
                else => return,
            }
        }
    }

    /// Runs one shard, again and again, for as long as it is wished here.
    async fn keep(self: Arc<Self>, shard: Shard, unwished: CancellationToken, seat: Arc<Seat>) {
        let mut backoff = Backoff::default();
        let hold = || async { self.venue.lease(&shard.to_string())?.hold().await };
        while let Some(held) = unwished.run_until_cancelled(hold()).await {
            match held {
                Ok(_) if !seat.is_held() => return,
                Ok(guard) => {
                    let host = Arc::clone(&self);
                    let work = async move |job| {
                        let _listed = Listed::new(host.running.clone(), shard);
                        (host.job)(shard, job).await
                    };
                    let limit = self.settings.drain_timeout;
                    if supervise(guard, unwished.cancelled(), limit, work).await == Ending::Stopped
                    {
                        continue;
                    }
                }
                Err(Error::ShutDown) => return,
                Err(error) => tracing::error!(
                    "shard {shard} of {:?} cannot start: {error}",
                    self.settings.name
                ),
            }
            unwished.run_until_cancelled(backoff.wait()).await;
        }
    }
}

/// A shard is in the set for as long as its job exists.
struct Listed(watch::Sender<BTreeSet<Shard>>, Shard);

impl Listed {
    fn new(running: watch::Sender<BTreeSet<Shard>>, shard: Shard) -> Self {
        running.send_if_modified(|running| running.insert(shard));
        Self(running, shard)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.send_if_modified(|running| running.remove(&self.1));
    }
}
