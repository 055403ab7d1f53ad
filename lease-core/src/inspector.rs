use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt};
use tokio::time::Instant;

use crate::hints::{Subscription, Topic};
use crate::runtime::{Client, Scope};
use crate::waiting::until_next_look;
use crate::{
    Backoff, EndpointHealth, Error, GrantId, Hints, Holder, LeaseHandle, LeaseName, OwnerName,
    Renewal, Result, Revocation,
};

const LONGEST_REST: Duration = Duration::from_millis(250);

/// The operator's view of one block's store: look-ups, eviction and a health check.
#[derive(Clone)]
pub struct Inspector {
    scope: Arc<Scope>,
    client: Arc<Client>,
    hints: Hints,
}

impl Inspector {
    pub(crate) fn new(scope: &Arc<Scope>) -> Result<Self> {
        let driver = scope.driver().ok_or_else(|| scope.unsupported("look up, list or evict"))?;
        let (client, hints) = (Arc::clone(&driver.client), driver.hints.clone());
        Ok(Self { scope: Arc::clone(scope), client, hints })
    }

    /// Who holds the lease.
    pub async fn holder(&self, name: impl AsRef<str>) -> Result<Option<Holder>> {
        let holder = self.client.lookup(&LeaseName::new(name)?).await;
        self.scope.note_answer(&holder);
        holder
    }

    /// The holders of all leases whose names start with `prefix`, sorted by name.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        let holders = self.client.list(prefix).await;
        self.scope.note_answer(&holders);
        let mut holders = holders?;
        holders.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(holders)
    }

    /// The present holder, and then each change. A grant that comes and goes between two looks is
    /// not reported. An error is an item, after which the stream tries again; it ends at shutdown.
    pub fn watch(
        &self,
        name: &str,
    ) -> Result<impl Stream<Item = Result<Option<Holder>>> + Send + Unpin + use<>> {
        let holders = self.follow(Topic::Name(LeaseName::new(name)?));
        Ok(holders.map_ok(|mut holders| holders.pop()))
    }

    /// [`watch`](Self::watch) for a [`list`](Self::list): an item whenever a grant has come or gone, or
    /// has begun or ceased to [look abandoned](Holder::looks_abandoned).
    pub fn watch_all(
        &self,
        prefix: &str,
    ) -> impl Stream<Item = Result<Vec<Holder>>> + Send + Unpin + use<> {
        self.follow(Topic::Prefix(prefix.to_owned()))
    }

    /// Removes the records that free and expired leases under `prefix` have left. It is for names
    /// that are never used again, such as one for each process.
    ///
    /// On a store without expiry, a dead holder's record goes in a call that comes at least its
    /// timeout after this provider first saw it.
    pub async fn sweep(&self, prefix: &str) -> Result<()> {
        self.client.call(self.client.store.sweep(prefix)).await
    }

    fn follow(&self, topic: Topic) -> BoxStream<'static, Result<Vec<Holder>>> {
        let follower = Follower {
            hints: self.hints.subscribe(topic.clone()),
            backoff: self.scope.backoff(),
            inspector: self.clone(),
            topic,
            reported: None,
            delay: None,
            rested: Instant::now(),
        };
        Box::pin(futures_util::stream::unfold(follower, |mut follower| async {
            let closing = follower.inspector.scope.closing.clone();
            let item = closing.run_until_cancelled(follower.next_change()).await?;
            Some((item, follower))
        }))
    }

    /// Revokes exactly the grant that `holder` describes, and says whether it was still there.
    ///
    /// The holder is told at its next heartbeat, and its guard gets `stop-grace` to wind down. The
    /// lease is free once that holder has released it or dropped its guard, or else after its
    /// timeout. Until then look-ups show a holder that [is evicted](Holder::is_evicted).
    pub async fn evict(&self, holder: &Holder) -> Result<bool> {
        refuse_unreadable(holder)?;
        if holder.is_evicted() {
            // Writing the placeholder again would only put its expiry off.
            let present = self.client.lookup(&holder.name).await?;
            return Ok(present.is_some_and(|present| present.grant == holder.grant));
        }
        let stored = Holder { token: self.client.stored(holder).token, ..holder.clone() };
        self.client.call(self.client.store.revoke(&Revocation::of(&stored))).await
    }

    /// Frees that grant at once, evicted or not, and says whether it was still there.
    ///
    /// Use it only for a holder that is known to be dead. A live one runs beside its successor
    /// until its next heartbeat.
    pub async fn force_evict(&self, holder: &Holder) -> Result<bool> {
        refuse_unreadable(holder)?;
        let store = &self.client.store;
        let grant = self.client.stored(holder);
        let was_there = self.client.call(store.evict(&grant)).await?
            || self.client.call(store.evict(&grant.placeholder())).await?;
        self.hints.freed_here(&holder.name);
        Ok(was_there)
    }

    /// Says whether the store has ever answered an acquire, a look-up or a listing of this block.
    /// Until it has, a failure is more likely a mistyped address than an outage.
    pub fn has_answered(&self) -> bool {
        self.scope.has_answered()
    }

    /// Checks that the place which the block names exists, and creates nothing.
    ///
    /// A SQLite file that has yet to be made has no holders, and so has a mistyped one. This tells
    /// a tool that only looks on that "free" would mean little.
    pub async fn verify_location(&self) -> Result<()> {
        self.client.call(self.client.store.verify_location()).await
    }

    /// Tries each of the block's endpoints. [`check_health`](Self::check_health) passes as long as
    /// enough of them serve. The list is empty for a store that takes only one.
    pub async fn check_endpoints(&self) -> Vec<EndpointHealth> {
        self.client.store.check_endpoints(self.scope.timeouts.operation_timeout()).await
    }

    /// Does all that a lease needs, on a throwaway name: claim, look up, renew, list and release.
    pub async fn check_health(&self) -> Result<()> {
        let (client, store) = (&self.client, &self.client.store);
        let name = LeaseName::new(format!("leasehold-check-{}", GrantId::random()))?;
        let wrong = |what| Error::Unavailable(format!("{} {what}", store.describe()).into());

        let lease = LeaseHandle(self.scope.instance(name.clone(), OwnerName::unique())?);
        let guard = lease.try_hold().await?.ok_or_else(|| wrong("refused an unused name"))?;
        let holder =
            client.lookup(&name).await?.ok_or_else(|| wrong("does not show a new grant"))?;
        let renewals =
            client.call(store.renew(&[client.stored(&holder)], client.clock.now())).await?;
        if !matches!(renewals[..], [Renewal::Renewed { .. }]) {
            return Err(wrong("did not renew a new grant"));
        }
        self.list(name.as_str()).await?;
        guard.release().await?;
        self.sweep(name.as_str()).await?;
        client.call(store.audit()).await
    }
}

fn refuse_unreadable(holder: &Holder) -> Result<()> {
    let name = &holder.name;
    if holder.has_newer_format() {
        let problem = format!("lease {name:?} is held by a newer release; evict it with that");
        return Err(Error::Unsupported(problem.into()));
    } else if holder.is_damaged() {
        return Err(Error::damaged(name, "the store", "it has no grant to evict"));
    }
    Ok(())
}

/// Names the store, with no secret.
impl fmt::Display for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.client.store.describe())
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inspector").field(&self.client.store.describe()).finish()
    }
}

struct Follower {
    inspector: Inspector,
    topic: Topic,
    hints: Subscription,
    backoff: Backoff,
    /// The grants in the last item, once there has been one.
    reported: Option<Vec<(GrantId, bool)>>,
    /// The wait before the next look. There is none before the first.
    delay: Option<Duration>,
    /// No hint causes a listing before this, so a burst of them cannot keep the store busy.
    rested: Instant,
}

impl Follower {
    async fn next_change(&mut self) -> Result<Vec<Holder>> {
        loop {
            if let Some(delay) = self.delay {
                let _ = tokio::time::timeout(delay, self.hints.changed()).await;
            }
            let looked_up = self.look().await;
            let holders =
                looked_up.inspect_err(|_| self.delay = Some(self.backoff.next_delay()))?;
            let scope = &self.inspector.scope;
            self.backoff.reset();
            let next_to_expire =
                holders.iter().min_by_key(|it| it.expires_in.unwrap_or(Duration::MAX));
            self.delay = Some(until_next_look(scope, next_to_expire));
            let is_list = matches!(self.topic, Topic::Prefix(_));
            let grants =
                Some(holders.iter().map(|it| (it.grant, is_list && it.looks_abandoned)).collect());
            if self.reported != grants {
                self.reported = grants;
                return Ok(holders);
            }
        }
    }

    async fn look(&mut self) -> Result<Vec<Holder>> {
        if self.rested > Instant::now() {
            tokio::time::sleep_until(self.rested).await;
        }
        self.hints.catch_up();
        match &self.topic {
            Topic::Name(name) => Ok(Vec::from_iter(self.inspector.holder(name).await?)),
            Topic::Prefix(prefix) => {
                let start = Instant::now();
                let holders = self.inspector.list(prefix).await?;
                self.rested = Instant::now() + (start.elapsed() * 2).min(LONGEST_REST);
                Ok(holders)
            }
        }
    }
}
