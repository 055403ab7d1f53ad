//! A [`Link`](crate::Link) around the side records of a store that is in this process.

use lease_core::backend::{LeaseStore, Occupant, SideKey, SideStore, TickLimits};
use lease_core::{FencingToken, GrantId, LeaseName, Result, async_trait};

use crate::wrap::Wrapped;

fn inner(store: &dyn LeaseStore) -> &dyn SideStore {
    store.side_store().expect("the wrapper shows side records only if the store has them")
}

#[async_trait]
impl SideStore for Wrapped<dyn LeaseStore> {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let name = name.clone();
        let successor = successor.clone();
        self.send(|store| async move { inner(&*store).replace_grant(&name, id, &successor).await })
            .await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).first_waiters(&name, most).await }).await
    }

    async fn has_waiters(&self, name: &LeaseName) -> Result<bool> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).has_waiters(&name).await }).await
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        let key = key.clone();
        self.send(|store| async move { inner(&*store).read(&key).await }).await
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let key = key.clone();
        let occupant = occupant.clone();
        self.send(|store| async move { inner(&*store).write(&key, expected, &occupant).await })
            .await
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        let key = key.clone();
        self.send(|store| async move { inner(&*store).remove(&key, expected).await }).await
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let name = name.cloned();
        self.send(|store| async move { inner(&*store).list(name.as_ref()).await }).await
    }

    async fn count(&self, name: &LeaseName, enough: usize) -> Result<usize> {
        let name = name.clone();
        self.send(|store| async move { inner(&*store).count(&name, enough).await }).await
    }

    fn may_forget(&self) -> bool {
        inner(&*self.store).may_forget()
    }

    async fn restore(&self, key: &SideKey, holder: &Occupant, marker: &Occupant) -> Result<bool> {
        let key = key.clone();
        let holder = holder.clone();
        let marker = marker.clone();
        self.send(|store| async move { inner(&*store).restore(&key, &holder, &marker).await }).await
    }

    async fn tick_limits(&self) -> Result<Option<TickLimits>> {
        self.send(|store| async move { inner(&*store).tick_limits().await }).await
    }
}
