//! The simulated client as a store that can only compare and swap.

use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;

use super::client::SimulatedClient;
use super::plan::Protocol;
use super::server::{Key, Marks, Record, Server};
use crate::backend::format::Occupant;
use crate::backend::record::auxiliary::{AuxiliaryKey, AuxiliaryStore, Place};
use crate::backend::record::changes::Changes;
use crate::backend::record::session_id::SessionId;
use crate::backend::record::store::RecordStore;
use crate::backend::record::versioned::Listing;
use crate::backend::side::SideKey;
use crate::types::clock::Clock;
use crate::types::error::Result;
use crate::types::names::LeaseName;

fn leases(server: &Server, as_of: u64) -> Listing<Marks> {
    let lease = |key: &Key| match key {
        Key::Lease(name) => Some((name.clone(), server.get(key, as_of)?)),
        Key::Auxiliary(_) => None,
    };
    server.keys(as_of).filter_map(lease).collect()
}

impl SimulatedClient {
    async fn get_key(&self, key: Key) -> Result<Option<Record>> {
        self.read_call("get", move |server, as_of| server.get(&key, as_of)).await
    }

    async fn swap_key(
        &self,
        key: Key,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
        is_handover: bool,
    ) -> Result<Option<Record>> {
        let expected = expected.map(|record| record.revision);
        let occupant = occupant.cloned();
        let swap =
            move |server: &mut Server| server.swap(&key, expected, occupant.clone(), is_handover);
        self.write_call("swap", swap).await
    }

    async fn delete_key(&self, key: Key, expected: Option<&Record>) -> Result<bool> {
        let expected = expected.map(|record| record.revision);
        self.write_call("delete", move |server| server.delete(&key, expected)).await
    }
}

#[async_trait]
impl RecordStore for SimulatedClient {
    type Version = Marks;

    fn describe(&self) -> String {
        "the simulated store".to_owned()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        self.get_key(Key::Lease(name.clone())).await
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        self.swap_key(Key::Lease(name.clone()), expected, occupant, false).await
    }

    async fn list(&self, _: &str) -> Result<Listing<Marks>> {
        self.read_call("list", leases).await
    }

    async fn delete(&self, name: &LeaseName, expected: &Record) -> Result<()> {
        self.delete_key(Key::Lease(name.clone()), Some(expected)).await.map(drop)
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<Marks>> {
        (self.protocol != Protocol::FirstRelease).then_some(self)
    }

    fn is_visible(&self, _: &Occupant, _: &Occupant) -> bool {
        !self.hides_heartbeats || !self.floor.load(Relaxed).is_multiple_of(3)
    }

    async fn watch(&self, changes: Changes<Marks>) -> Result<()> {
        *self.changes.lock() = Some(changes);
        Ok(())
    }

    fn clock(&self) -> Clock {
        Clock::simulated()
    }
}

#[async_trait]
impl AuxiliaryStore<Marks> for SimulatedClient {
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Record>> {
        self.get_key(Key::Auxiliary(key.clone())).await
    }

    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        self.swap_key(Key::Auxiliary(key.clone()), expected, occupant, false).await
    }

    async fn remove(&self, key: &AuxiliaryKey, expected: Option<&Record>) -> Result<bool> {
        self.delete_key(Key::Auxiliary(key.clone()), expected).await
    }

    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Record)>> {
        let name = name.clone();
        let waiter = waiter.clone();
        let join = move |server: &mut Server| {
            let place = Place::new(server.revision as i64, waiter.grant, waiter.timeout.finite()?);
            let key = Key::Auxiliary(AuxiliaryKey::Entry(name.clone(), place));
            Some((place, server.swap(&key, None, Some(waiter.clone()), false)?))
        };
        self.write_call("join", join).await
    }

    async fn list_queue(&self, name: &LeaseName) -> Result<Vec<Place>> {
        let name = name.clone();
        self.read_call("list of a queue", move |server, as_of| server.queue(&name, as_of)).await
    }

    async fn list_keys(&self, _: &str) -> Result<Vec<AuxiliaryKey>> {
        let auxiliary = |key: &Key| match key {
            Key::Auxiliary(key) => Some(key.clone()),
            Key::Lease(_) => None,
        };
        let list = move |server: &Server, as_of| server.keys(as_of).filter_map(auxiliary).collect();
        self.read_call("list of keys", list).await
    }

    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let name = name.cloned();
        let list = move |server: &Server, as_of| {
            let is_meant = |key: &SideKey| name.as_ref().is_none_or(|name| name == key.name());
            server.side_keys(as_of).filter(is_meant).collect()
        };
        self.read_call("list of side records", list).await
    }

    fn count_entries(&self, record: &Record) -> Option<usize> {
        self.hands_over().then_some(record.version.entries)
    }

    fn hands_over(&self) -> bool {
        self.protocol == Protocol::Handover
    }

    async fn hand_over(
        &self,
        name: &LeaseName,
        expected: &Record,
        waiter: &Occupant,
    ) -> Result<Option<Record>> {
        self.swap_key(Key::Lease(name.clone()), Some(expected), Some(waiter), true).await
    }

    fn is_handed_over(&self, record: &Record) -> bool {
        record.version.is_handed_over
    }

    async fn read_leases_of(&self, _: SessionId, _: u64) -> Result<Listing<Marks>> {
        match self.protocol {
            Protocol::Ordered => self.read_call("list", leases).await,
            _ => Ok(Vec::new()),
        }
    }
}
