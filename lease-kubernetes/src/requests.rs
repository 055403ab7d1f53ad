//! Reading, writing and deleting Lease objects.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use lease_core::Result;
use lease_core::backend::Failover;

use crate::dial::Cluster;
use crate::error::{AuthGrace, Verb};
use crate::record::MANAGER;

const PAGE: u32 = 500;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

pub(crate) struct Requests {
    pub(crate) failover: Arc<Failover<Cluster>>,
    pub(crate) auth_grace: AuthGrace,
}

impl Requests {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { failover: Arc::new(Failover::new(cluster)), auth_grace: AuthGrace::default() }
    }

    /// Returns requests on the same connection that know nothing of what has been allowed so far.
    pub(crate) fn with_own_grace(&self) -> Self {
        Self { failover: Arc::clone(&self.failover), auth_grace: AuthGrace::default() }
    }

    pub(crate) fn describe(&self) -> String {
        self.failover.dialer().describe()
    }

    /// Makes one request. A status in `expected` is an answer, and gives `None`.
    pub(crate) async fn call<T, F>(
        &self,
        verb: Verb,
        expected: &[u16],
        request: impl FnOnce(Arc<Api<Lease>>) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let convert = |error| self.auth_grace.convert(&self.describe(), verb, error);
        let answer = self.failover.call(|api| async move {
            match request(api).await {
                Ok(answer) => Ok(Ok(Some(answer))),
                Err(kube::Error::Api(status)) if expected.contains(&status.code) => Ok(Ok(None)),
                // New connections would only add to the load of a server that sheds it.
                Err(kube::Error::Api(status)) if status.code == 429 => {
                    Ok(Err(convert(kube::Error::Api(status))))
                }
                Err(error) => Err(convert(error)),
            }
        });
        answer.await?.inspect(|_| self.auth_grace.allowed(verb))
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Lease>> {
        self.call("get", &[NOT_FOUND], |api| async move { api.get(name).await }).await
    }

    /// Creates an object that has no version, and replaces one that has. It gives `None` after a
    /// conflict.
    pub(crate) async fn write(&self, object: &Lease) -> Result<Option<Lease>> {
        let params =
            &PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
        if object.metadata.resource_version.is_none() {
            let create = |api: Arc<Api<Lease>>| async move { api.create(params, object).await };
            return self.call("create", &[CONFLICT], create).await;
        }
        let replace = |api: Arc<Api<Lease>>| async move {
            api.replace(&object.name_any(), params, object).await
        };
        self.call("update", &[CONFLICT, NOT_FOUND], replace).await
    }

    /// Deletes an object, with `expected` only in that version, and says whether it is gone now.
    pub(crate) async fn delete(&self, name: &str, expected: Option<&Lease>) -> Result<bool> {
        let preconditions = Preconditions {
            resource_version: expected.and_then(ResourceExt::resource_version),
            uid: expected.and_then(ResourceExt::uid),
        };
        let params = &DeleteParams::default().preconditions(preconditions);
        let delete = |api: Arc<Api<Lease>>| async move {
            match api.delete(name, params).await {
                Err(kube::Error::Api(status)) if status.code == NOT_FOUND => Ok(()),
                result => result.map(drop),
            }
        };
        Ok(self.call("delete", &[CONFLICT], delete).await?.is_some())
    }

    /// Calls `visit` with each object that the label `selector` matches, or with all. It returns the
    /// version of the listing.
    pub(crate) async fn list(
        &self,
        selector: Option<&str>,
        mut visit: impl FnMut(Lease) -> Result<()>,
    ) -> Result<String> {
        let mut params = ListParams::default().limit(PAGE);
        params.label_selector = selector.map(str::to_owned);
        loop {
            let (objects, version) = self.next_page(&mut params).await?;
            objects.into_iter().try_for_each(&mut visit)?;
            if params.continue_token.is_none() {
                return Ok(version);
            }
        }
    }

    /// Counts the objects that the label `selector` matches, until there are `enough`.
    pub(crate) async fn count(&self, selector: &str, enough: usize) -> Result<usize> {
        let page = u32::try_from(enough).unwrap_or(PAGE).min(PAGE);
        let mut params = ListParams::default().labels(selector).limit(page);
        let mut count = 0;
        loop {
            let (objects, _version) = self.next_page(&mut params).await?;
            count += objects.len();
            if count >= enough || params.continue_token.is_none() {
                return Ok(count);
            }
        }
    }

    /// Returns a page of a listing and the listing's version, and moves `params` on to the next page.
    async fn next_page(&self, params: &mut ListParams) -> Result<(Vec<Lease>, String)> {
        let asked = &*params;
        let page = self.call("list", &[], |api| async move { api.list(asked).await }).await?;
        let (objects, metadata) = page.map(|page| (page.items, page.metadata)).unwrap_or_default();
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        Ok((objects, metadata.resource_version.unwrap_or_default()))
    }
}
