//! A [`Link`] around a record store that is in this process.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lease_core::backend::{
    AuxiliaryKey, AuxiliaryStore, Changes, Listing, Occupant, Pace, Place, RecordStore, SessionId,
    SideKey, Versioned,
};
use lease_core::{Clock, EndpointHealth, LeaseName, Result, async_trait};

use crate::Link;
use crate::wrap::Wrapped;

impl Link {
    /// Puts the link in front of a [`RecordStore`], so that each read and swap meets the faults.
    pub fn wrap_records<S: RecordStore>(&self, store: S) -> impl RecordStore + use<S> {
        Wrapped::new(Arc::new(store), self.wire.clone())
    }
}

#[async_trait]
impl<S: RecordStore> RecordStore for Wrapped<S> {
    type Version = S::Version;

    fn describe(&self) -> String {
        self.store.describe()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Versioned<S::Version>>> {
        let name = name.clone();
        self.send(|store| async move { store.get(&name).await }).await
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Versioned<S::Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<S::Version>>> {
        let name = name.clone();
        let expected = expected.cloned();
        let occupant = occupant.cloned();
        self.send(
            |store| async move { store.swap(&name, expected.as_ref(), occupant.as_ref()).await },
        )
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Listing<S::Version>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list(&prefix).await }).await
    }

    async fn list_again(&self, prefix: &str) -> Result<Option<Listing<S::Version>>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list_again(&prefix).await }).await
    }

    fn lists_all_again(&self) -> bool {
        self.store.lists_all_again()
    }

    async fn list_removable(&self, prefix: &str) -> Result<Listing<S::Version>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { store.list_removable(&prefix).await }).await
    }

    fn is_removable(&self, record: &Versioned<S::Version>) -> bool {
        self.store.is_removable(record)
    }

    fn written_at(&self, record: &Versioned<S::Version>) -> Option<SystemTime> {
        self.store.written_at(record)
    }

    fn auxiliary(&self) -> Option<&dyn AuxiliaryStore<S::Version>> {
        self.store.auxiliary().and(Some(self))
    }

    fn is_watched(&self, record: Option<&Versioned<S::Version>>) -> bool {
        self.store.is_watched(record)
    }

    async fn delete(&self, name: &LeaseName, expected: &Versioned<S::Version>) -> Result<()> {
        let name = name.clone();
        let expected = expected.clone();
        self.send(|store| async move { store.delete(&name, &expected).await }).await
    }

    fn heartbeat_interval(&self, record: &Versioned<S::Version>) -> Option<Duration> {
        self.store.heartbeat_interval(record)
    }

    fn is_visible(&self, before: &Occupant, after: &Occupant) -> bool {
        self.store.is_visible(before, after)
    }

    async fn check_endpoints(&self, limit: Duration) -> Vec<EndpointHealth> {
        self.store.check_endpoints(limit).await
    }

    async fn verify_location(&self) -> Result<()> {
        self.send(|store| async move { store.verify_location().await }).await
    }

    async fn audit(&self) -> Result<()> {
        self.send(|store| async move { store.audit().await }).await
    }

    async fn watch(&self, changes: Changes<S::Version>) -> Result<()> {
        self.listen(self.store.watch(changes)).await
    }

    fn unanswered(&self, waited: Duration) {
        self.reconnect();
        self.store.unanswered(waited);
    }

    fn clock(&self) -> Clock {
        self.store.clock()
    }

    fn pace(&self) -> Pace {
        self.store.pace()
    }
}

fn inner<S: RecordStore>(store: &S) -> &dyn AuxiliaryStore<S::Version> {
    store.auxiliary().expect("the wrapper shows auxiliary records only if the store has them")
}

#[async_trait]
impl<S: RecordStore> AuxiliaryStore<S::Version> for Wrapped<S> {
    async fn read(&self, key: &AuxiliaryKey) -> Result<Option<Versioned<S::Version>>> {
        let key = key.clone();
        self.send(|store| async move { inner(&*store).read(&key).await }).await
    }

    async fn write(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Versioned<S::Version>>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Versioned<S::Version>>> {
        let key = key.clone();
        let expected = expected.cloned();
        let occupant = occupant.cloned();
        self.send(|store| async move {
            inner(&*store).write(&key, expected.as_ref(), occupant.as_ref()).await
        })
        .await
    }

    async fn remove(
        &self,
        key: &AuxiliaryKey,
        expected: Option<&Versioned<S::Version>>,
    ) -> Result<bool> {
        let key = key.clone();
        let expected = expected.cloned();
        self.send(|store| async move { inner(&*store).remove(&key, expected.as_ref()).await }).await
    }

    async fn join_queue(
        &self,
        name: &LeaseName,
        waiter: &Occupant,
    ) -> Result<Option<(Place, Versioned<S::Version>)>> {
        let name = name.clone();
        let waiter = waiter.clone();
        self.send(|store| async move { inner(&*store).join_queue(&name, &waiter).await }).await
    }

    async fn list_queue(&self, name: &LeaseName) -> Result<Vec<Place>> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).list_queue(&name).await }).await
    }

    async fn list_queue_for(
        &self,
        name: &LeaseName,
        own: Place,
        revision: u64,
    ) -> Result<Vec<Place>> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).list_queue_for(&name, own, revision).await })
            .await
    }

    async fn list_keys(&self, prefix: &str) -> Result<Vec<AuxiliaryKey>> {
        let prefix = prefix.to_owned();
        self.send(|store| async move { inner(&*store).list_keys(&prefix).await }).await
    }

    async fn list_side_keys(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let name = name.cloned();
        self.send(|store| async move { inner(&*store).list_side_keys(name.as_ref()).await }).await
    }

    async fn count_side_keys(&self, name: &LeaseName, enough: usize) -> Result<usize> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).count_side_keys(&name, enough).await }).await
    }

    fn count_entries(&self, record: &Versioned<S::Version>) -> Option<usize> {
        inner(&*self.store).count_entries(record)
    }

    fn hands_over(&self) -> bool {
        inner(&*self.store).hands_over()
    }

    async fn hand_over(
        &self,
        name: &LeaseName,
        expected: &Versioned<S::Version>,
        waiter: &Occupant,
    ) -> Result<Option<Versioned<S::Version>>> {
        let name = name.clone();
        let expected = expected.clone();
        let waiter = waiter.clone();
        self.send(|store| async move { inner(&*store).hand_over(&name, &expected, &waiter).await })
            .await
    }

    fn is_handed_over(&self, record: &Versioned<S::Version>) -> bool {
        inner(&*self.store).is_handed_over(record)
    }

    async fn read_leases_of(
        &self,
        session: SessionId,
        revision: u64,
    ) -> Result<Listing<S::Version>> {
        self.send(|store| async move { inner(&*store).read_leases_of(session, revision).await })
            .await
    }
}
