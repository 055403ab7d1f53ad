//! The simulated client as a store with expiry, queues and batches of its own.

use async_trait::async_trait;
use futures_util::FutureExt;

use super::client::SimulatedClient;
use super::plan::Protocol;
use crate::backend::batch::{Applied, Batch};
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::backend::format::Occupant;
use crate::backend::queue::QueueSupport;
use crate::backend::revocation::Revocation;
use crate::backend::side::{SideKey, SideStore};
use crate::backend::store::LeaseStore;
use crate::backend::sweep::{Sweep, Unused};
use crate::types::clock::{Clock, Moment};
use crate::types::error::Result;
use crate::types::grant::{FencingToken, Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the in-memory store never waits")
}

#[async_trait]
impl LeaseStore for SimulatedClient {
    fn describe(&self) -> String {
        "the simulated store".to_owned()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let claim = claim.clone();
        self.call("claim", move |server| at_once(server.native.claim(&claim))).await
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let grants = grants.to_vec();
        self.call("renew", move |server| at_once(server.native.renew(&grants, sent_at))).await
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        let grant = grant.clone();
        self.call("release", move |server| at_once(server.native.release(&grant))).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        let revocation = revocation.clone();
        self.call("revoke", move |server| at_once(server.native.revoke(&revocation))).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.call("abandon", move |server| at_once(server.native.abandon(&name, id))).await
    }

    async fn apply(&self, batch: &Batch<'_>) -> Result<Applied> {
        let claims: Vec<_> = batch.claims.iter().copied().cloned().collect();
        let releases: Vec<_> = batch.releases.iter().copied().cloned().collect();
        self.call("claim", move |server| {
            at_once(
                server
                    .native
                    .apply(&Batch::new(claims.iter().collect(), releases.iter().collect())),
            )
        })
        .await
    }

    fn queue_support(&self) -> QueueSupport {
        match self.protocol {
            Protocol::FirstRelease => QueueSupport::None,
            _ => QueueSupport::Ordered,
        }
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        let name = name.clone();
        self.call("leave", move |server| at_once(server.native.leave(&name, id))).await
    }

    fn side_store(&self) -> Option<&dyn SideStore> {
        (self.protocol != Protocol::FirstRelease).then_some(self)
    }

    async fn find_unused(&self, sweep: &Sweep) -> Result<Unused> {
        let sweep = sweep.clone();
        self.call("find", move |server| at_once(server.native.find_unused(&sweep))).await
    }

    async fn remove_unused(&self, sweep: &Sweep, names: &[LeaseName]) -> Result<usize> {
        let sweep = sweep.clone();
        let names = names.to_vec();
        self.call("remove", move |server| at_once(server.native.remove_unused(&sweep, &names)))
            .await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        let name = name.clone();
        self.call("lookup", move |server| at_once(server.native.lookup(&name))).await
    }

    async fn list(&self, _: &str) -> Result<Vec<Holder>> {
        unreachable!("the engine never lists")
    }

    fn clock(&self) -> Clock {
        Clock::simulated()
    }
}

#[async_trait]
impl SideStore for SimulatedClient {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let name = name.clone();
        let successor = successor.clone();
        self.call("replace", move |server| {
            at_once(server.native.replace_grant(&name, id, &successor))
        })
        .await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let name = name.clone();
        self.call("look at a queue", move |server| {
            at_once(server.native.first_waiters(&name, most))
        })
        .await
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        let key = key.clone();
        self.call("read", move |server| at_once(server.native.read(&key))).await
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let key = key.clone();
        let occupant = occupant.clone();
        self.call("write", move |server| at_once(server.native.write(&key, expected, &occupant)))
            .await
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let key = key.clone();
        self.call("delete", move |server| at_once(server.native.remove(&key, expected))).await
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let name = name.cloned();
        self.call("list", move |server| at_once(SideStore::list(&server.native, name.as_ref())))
            .await
    }
}
