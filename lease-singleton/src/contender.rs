//! One node's competition for a singleton.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;

use lease_cluster::layer::{Backoff, Ending, Holders, supervise};
use lease_cluster::{Job, JobResult};
use lease_core::{Error, Holder, LeaseGuard, LeaseHandle, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Phase, SingletonSettings, State};

pub(crate) struct Contender {
    pub(crate) settings: SingletonSettings,
    pub(crate) lease: LeaseHandle,
    pub(crate) has_role: bool,
    /// Followed only if `min-members` asks for more than this node.
    pub(crate) members: Option<Holders>,
    pub(crate) state: watch::Sender<State>,
}

impl Contender {
    pub(crate) async fn run<F>(
        self,
        stop: CancellationToken,
        holders: Option<Holders>,
        job: Arc<impl Fn(Job) -> F + Send + Sync + 'static>,
    ) where
        F: Future<Output = JobResult> + Send + 'static,
    {
        tokio::select! {
            () = self.compete(&stop, job) => {}
            () = self.show_holder(holders) => {}
        }
        self.state.send_modify(|state| {
            state.phase = Phase::Ended;
            state.holder = None;
        });
    }

    async fn compete<F>(
        &self,
        stop: &CancellationToken,
        job: Arc<impl Fn(Job) -> F + Send + Sync + 'static>,
    ) where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let mut backoff = Backoff::default();
        while let Some(held) = stop.run_until_cancelled(self.hold()).await {
            let failure = match held {
                Ok(guard) => match self.serve(guard, stop, Arc::clone(&job)).await {
                    Ending::Finished => return,
                    Ending::Stopped => None,
                    Ending::Failed(why) => Some(why),
                },
                Err(Error::ShutDown) => return,
                Err(error) => {
                    tracing::error!("the singleton {:?} cannot start: {error}", self.settings.name);
                    Some(error.to_string())
                }
            };
            let has_failed = failure.is_some();
            self.state
                .send_modify(|state| (state.phase, state.failure) = (Phase::Waiting, failure));
            if has_failed {
                stop.run_until_cancelled(backoff.wait()).await;
            }
        }
    }

    async fn hold(&self) -> Result<LeaseGuard> {
        if !self.has_role {
            return pending().await;
        }
        loop {
            self.until_members_suffice(true).await;
            tokio::select! {
                biased;
                () = self.until_members_suffice(false) => {}
                held = self.lease.hold() => return held,
            }
        }
    }

    async fn serve<F>(
        &self,
        guard: LeaseGuard,
        stop: &CancellationToken,
        job: Arc<impl Fn(Job) -> F + Send + Sync + 'static>,
    ) -> Ending
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let must_stop = async {
            stop.run_until_cancelled(self.until_members_suffice(false)).await;
        };
        self.state.send_modify(|state| (state.phase, state.failure) = (Phase::Running, None));
        let state = self.state.clone();
        let work = move |run: Job| {
            let watched = run.clone();
            run.spawn(async move {
                watched.stopping().await;
                state.send_modify(|state| state.phase = Phase::Stopping);
            });
            job(run)
        };
        supervise(guard, must_stop, self.settings.stop_timeout, work).await
    }

    /// Resolves when there are enough members, or with `false` when there are not.
    async fn until_members_suffice(&self, wanted: bool) {
        let suffice = |holders: &Arc<[Holder]>| {
            // A node that has just started cannot yet be sure of those that died long ago.
            let nodes: HashSet<_> = holders
                .iter()
                .filter(|it| !it.looks_abandoned)
                .map(|holder| &holder.owner)
                .collect();
            nodes.len() >= self.settings.min_members
        };
        let is_so = match self.members.clone() {
            Some(mut members) => members.wait_for(|now| suffice(now) == wanted).await.is_ok(),
            None => wanted,
        };
        if !is_so {
            pending().await
        }
    }

    async fn show_holder(&self, holders: Option<Holders>) {
        if let Some(mut holders) = holders {
            while holders.changed().await.is_ok() {
                let holder = holders.borrow_and_update().first().map(|holder| holder.owner.clone());
                self.state.send_modify(|state| state.holder = holder);
            }
        }
        pending().await
    }
}
