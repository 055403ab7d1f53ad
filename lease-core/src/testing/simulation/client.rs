//! A process's client for the [`Server`]. Each call is one message, which the world may lose, hold
//! up or repeat.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::server::{Record, Server};
use crate::backend::claim::{Claim, Claimed, Renewal};
use crate::backend::format::Occupant;
use crate::backend::record::changes::Changes;
use crate::backend::record::store::RecordStore;
use crate::backend::revocation::Revocation;
use crate::backend::store::LeaseStore;
use crate::types::clock::{Clock, Moment};
use crate::types::error::{Error, Result};
use crate::types::grant::{Grant, GrantId};
use crate::types::holder::Holder;
use crate::types::names::LeaseName;

/// Hands an answer to the call that waits for it, unless another has come first.
pub(super) type Answer = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub(super) struct Message {
    pub(super) what: &'static str,
    pub(super) apply: Arc<dyn Fn(&mut Server) -> Answer + Send + Sync>,
    /// Ends the call as a broken connection would.
    pub(super) fail: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Clone, Default)]
pub(super) struct SimulatedClient {
    pub(super) outbox: Arc<Mutex<Vec<Message>>>,
    pub(super) changes: Arc<Mutex<Option<Changes<()>>>>,
    pub(super) hides_heartbeats: bool,
    /// The revision at this client's last swap. Its reads are no older.
    floor: Arc<AtomicU64>,
}

impl SimulatedClient {
    pub(super) fn new(hides_heartbeats: bool) -> Self {
        Self { hides_heartbeats, ..Self::default() }
    }

    async fn call<T: Send + 'static>(
        &self,
        what: &'static str,
        request: impl Fn(&mut Server) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let slot = Arc::new(Mutex::new(None));
        let for_answer = Arc::clone(&slot);
        let for_failure = Arc::clone(&slot);
        let apply = move |server: &mut Server| {
            let result = request(server);
            let slot = Arc::clone(&for_answer);
            Box::new(move || _ = slot.lock().get_or_insert(result)) as Answer
        };
        let fail =
            move || _ = for_failure.lock().get_or_insert(Err(Error::Unavailable("reset".into())));
        self.outbox.lock().push(Message { what, apply: Arc::new(apply), fail: Arc::new(fail) });
        poll_fn(|_| slot.lock().take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

#[async_trait]
impl RecordStore for SimulatedClient {
    type Version = ();

    fn describe(&self) -> String {
        "the simulated store".to_owned()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        let name = name.clone();
        let floor = Arc::clone(&self.floor);
        self.call("get", move |server| Ok(server.get(&name, floor.load(Relaxed)))).await
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        let name = name.clone();
        let floor = Arc::clone(&self.floor);
        let expected = expected.map(|record| record.revision);
        let occupant = occupant.cloned();
        let swap = move |server: &mut Server| {
            let written = server.swap(&name, expected, occupant.clone());
            floor.store(server.revision, Relaxed);
            Ok(written)
        };
        self.call("swap", swap).await
    }

    async fn list(&self, _: &str) -> Result<Vec<(LeaseName, Record)>> {
        unreachable!("the engine never lists")
    }

    async fn delete(&self, _: &LeaseName, _: &Record) -> Result<()> {
        unreachable!("the engine never deletes")
    }

    fn is_visible(&self, _: &Occupant, _: &Occupant) -> bool {
        !self.hides_heartbeats || !self.floor.load(Relaxed).is_multiple_of(3)
    }

    async fn watch(&self, changes: Changes<()>) -> Result<()> {
        *self.changes.lock() = Some(changes);
        Ok(())
    }

    fn clock(&self) -> Clock {
        Clock::simulated()
    }
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the in-memory store never waits")
}

#[async_trait]
impl LeaseStore for SimulatedClient {
    fn describe(&self) -> String {
        RecordStore::describe(self)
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
