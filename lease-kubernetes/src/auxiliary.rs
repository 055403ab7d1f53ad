//! The queues, the sessions and the side records. Kubernetes cannot write two objects together, so
//! nothing is handed over.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use lease_core::backend::{
    AuxiliaryKey, AuxiliaryStore, Listing, Occupant, Place, SessionId, SideKey,
};
use lease_core::{GrantId, LeaseName, Result, async_trait};
use tokio::sync::OnceCell;

use crate::auxiliary_record::{encode, entry_name, key, new_entry, object_name, side_key};
use crate::cache::WatchCache;
use crate::labels::{self, IN_QUEUE, IN_SESSION, KIND, SESSION, SIDE, SIDE_OF, WAITER};
use crate::listing::list_leases;
use crate::record::{self, Record};
use crate::requests::Requests;

/// Behind more waiters than this, a client takes the queue from the watch. A listing has each entry in full.
const LONG_QUEUE: usize = 16;

pub(crate) struct Auxiliary {
    requests: Arc<Requests>,
    /// A Role for one Lease allows its verbs on that, and on no side record. So a refusal of these is
    /// no passing one just because the verb has worked on the lease.
    side_requests: Requests,
    cache: Arc<WatchCache>,
    has_rights: OnceCell<()>,
}

impl Auxiliary {
    pub(crate) fn new(requests: Arc<Requests>, cache: Arc<WatchCache>) -> Self {
        let side_requests = requests.with_own_grace();
        Self { requests, side_requests, cache, has_rights: OnceCell::new() }
    }

    fn requests_for(&self, key: &AuxiliaryKey) -> &Requests {
        match key {
            AuxiliaryKey::Side(_) => &self.side_requests,
            AuxiliaryKey::Entry(..) | AuxiliaryKey::Session(_) => &self.requests,
        }
    }

    /// Fails unless this client may list and delete entries. It would otherwise leave one behind.
    async fn check_rights(&self, name: &LeaseName) -> Result<()> {
        self.list_queue(name).await?;
        self.requests.delete(&entry_name(GrantId::random()), None).await?;
        Ok(())
    }

    async fn keys(&self, selector: &str) -> Result<Vec<AuxiliaryKey>> {
        let mut keys = Vec::new();
        let collect =
            |object| record::decode_listed(object).map(|record| keys.extend(key(&record)));
        self.requests.list(Some(selector), collect).await?;
        Ok(keys)
    }
}

fn side_selector(name: &LeaseName) -> String {
    format!("{SIDE_OF}={}", labels::hash_of(name))
}

fn place(key: AuxiliaryKey) -> Option<Place> {
    match key {
        AuxiliaryKey::Entry(_, place) => Some(place),
        AuxiliaryKey::Session(_) | AuxiliaryKey::Side(_) => None,
    }
}

#[async_trait]
impl AuxiliaryStore<Arc<Lease>> for Auxiliary {
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Record>> {
        self.requests_for(key).get(&object_name(key)).await?.map(record::decode_listed).transpose()
    }

    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        if let AuxiliaryKey::Side(key) = key
            && key.is_holder()
        {
            self.has_rights.get_or_try_init(|| self.check_rights(key.name())).await?;
        }
        let written = self.requests_for(key).write(&encode(key, expected, occupant)).await?;
        written.map(record::decode_listed).transpose()
    }

    async fn remove(&self, key: &AuxiliaryKey, expected: Option<&Record>) -> Result<bool> {
        self.requests_for(key)
            .delete(&object_name(key), expected.map(|record| &*record.version))
            .await
    }

    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Record)>> {
        self.has_rights.get_or_try_init(|| self.check_rights(name)).await?;
        let Some(object) = self.requests.write(&new_entry(name, waiter)).await? else {
            return Ok(None);
        };
        let record = record::decode_listed(object)?;
        Ok(key(&record).and_then(place).map(|place| (place, record)))
    }

    async fn list_queue(&self, name: &LeaseName) -> Result<Vec<Place>> {
        let keys = self.keys(&format!("{IN_QUEUE}={}", labels::hash_of(name))).await?;
        Ok(keys.into_iter().filter_map(place).collect())
    }

    async fn list_queue_for(
        &self,
        name: &LeaseName,
        own: Place,
        revision: u64,
    ) -> Result<Vec<Place>> {
        if let Some(places) = self.cache.queue(name, own, revision).await {
            return Ok(places);
        }
        let places = self.list_queue(name).await?;
        if places.len() > LONG_QUEUE {
            self.cache.want();
        }
        Ok(places)
    }

    async fn list_keys(&self, _: &str) -> Result<Vec<AuxiliaryKey>> {
        match self.cache.keys() {
            Some(keys) => Ok(keys),
            None => self.keys(&format!("{KIND} in ({WAITER},{SESSION})")).await,
        }
    }

    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let selector = name.map_or_else(|| format!("{KIND}={SIDE}"), side_selector);
        let mut keys = Vec::new();
        let collect = |object| {
            keys.extend(side_key(&object));
            Ok(())
        };
        self.side_requests.list(Some(&selector), collect).await?;
        Ok(keys)
    }

    async fn count_side_keys(&self, name: &LeaseName, enough: usize) -> Result<usize> {
        self.side_requests.count(&side_selector(name), enough).await
    }

    async fn read_leases_of(
        &self,
        session: SessionId,
        revision: u64,
    ) -> Result<Listing<Arc<Lease>>> {
        match self.cache.leases_of(session, revision).await {
            Some(leases) => Ok(leases),
            None => {
                list_leases(&self.requests, Some(&format!("{IN_SESSION}={session}")), &[""]).await
            }
        }
    }
}
