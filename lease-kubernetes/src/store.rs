//! Reading and replacing Lease objects.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use lease_core::backend::{Changes, Failover, Occupant, Pace, RecordStore, to_unix_millis};
use lease_core::{Error, LeaseName, Result, async_trait};
use tokio::sync::OnceCell;

use crate::connection::Cluster;
use crate::error::{AuthGrace, Verb};
use crate::names::object_name;
use crate::record::{self, Record};

const PAGE: u32 = 500;
/// client-go before v0.27 takes a Lease over after its own duration, usually 15s, whatever the Lease
/// says. Its own leaders renew this often.
const SHARED_INTERVAL: Duration = Duration::from_secs(2);
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

pub(crate) struct KubernetesStore {
    pub(crate) connection: Failover<Cluster>,
    pub(crate) auth_grace: AuthGrace,
    pub(crate) has_namespace: OnceCell<()>,
}

impl KubernetesStore {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            connection: Failover::new(cluster),
            auth_grace: AuthGrace::default(),
            has_namespace: OnceCell::new(),
        }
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
        let answer = self.connection.call(|api| async move {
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
}

#[async_trait]
impl RecordStore for KubernetesStore {
    type Version = Arc<Lease>;

    fn describe(&self) -> String {
        self.connection.dialer().describe()
    }

    async fn get(&self, name: &LeaseName) -> Result<Option<Record>> {
        let object =
            self.call("get", &[NOT_FOUND], |api| async move { api.get(&object_name(name)).await });
        object.await?.map(|object| record::decode(name, object)).transpose()
    }

    async fn swap(
        &self,
        name: &LeaseName,
        expected: Option<&Record>,
        occupant: Option<&Occupant>,
    ) -> Result<Option<Record>> {
        let object = &record::encode(name, expected, occupant);
        let params = &PostParams {
            field_manager: Some(record::MANAGER.to_owned()),
            ..PostParams::default()
        };
        let written = if expected.is_none() {
            let create = |api: Arc<Api<Lease>>| async move { api.create(params, object).await };
            self.call("create", &[CONFLICT], create).await?
        } else {
            let replace = |api: Arc<Api<Lease>>| async move {
                api.replace(&object_name(name), params, object).await
            };
            self.call("update", &[CONFLICT, NOT_FOUND], replace).await?
        };
        let Some(written) = written.map(|object| record::decode(name, object)).transpose()? else {
            return Ok(None);
        };
        let id_and_ttl = |occupant: &Occupant| (occupant.grant, occupant.timeout.to_millis());
        if written.occupant.as_ref().map(id_and_ttl) == occupant.map(id_and_ttl) {
            return Ok(Some(written));
        }
        let problem = "changes a Lease as it is written; exempt leases from mutating admission";
        let error = Error::Unsafe(format!("{} {problem}", self.describe()).into());
        match occupant {
            // Only a claim has no token yet. Nobody relies on it, and the error promises that
            // nothing was written.
            Some(claim) if claim.token.is_none() => {
                self.swap(name, Some(&written), None).await?;
                Err(error)
            }
            // A holder may be at work, so the record stays. That holder finds it changed, and stops.
            Some(_) => {
                tracing::warn!("{error}");
                Ok(None)
            }
            None => Err(error),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, Record)>> {
        let mut records = Vec::new();
        let mut params = ListParams::default().limit(PAGE);
        loop {
            let asked = &params;
            let Some(page) =
                self.call("list", &[], |api| async move { api.list(asked).await }).await?
            else {
                break;
            };
            for object in page.items {
                if let Some(name) =
                    record::name(&object).filter(|name| name.as_str().starts_with(prefix))
                {
                    records.push((name, record::decode_listed(object)?));
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        Ok(records)
    }

    async fn delete(&self, name: &LeaseName, expected: &Record) -> Result<()> {
        let meta = &expected.version.metadata;
        let only = Preconditions {
            resource_version: meta.resource_version.clone(),
            uid: meta.uid.clone(),
        };
        let params = &DeleteParams::default().preconditions(only);
        let delete =
            |api: Arc<Api<Lease>>| async move { api.delete(&object_name(name), params).await };
        self.call("delete", &[CONFLICT, NOT_FOUND], delete).await?;
        Ok(())
    }

    /// Says whether the two fall in different seconds. client-go compares timestamps at whole
    /// seconds, so it takes two heartbeats within one second for one, and counts the timeout from
    /// the first.
    fn is_visible(&self, before: &Occupant, after: &Occupant) -> bool {
        let second =
            |occupant: &Occupant| occupant.last_heartbeat.map(|time| to_unix_millis(time) / 1000);
        second(before) != second(after)
    }

    fn heartbeat_interval(&self, record: &Record) -> Option<Duration> {
        record::is_shared(&record.version).then_some(SHARED_INTERVAL)
    }

    async fn verify_location(&self) -> Result<()> {
        self.verify_namespace().await
    }

    async fn audit(&self) -> Result<()> {
        self.try_watch().await
    }

    async fn watch(&self, changes: Changes<Arc<Lease>>) -> Result<()> {
        self.forward(&changes).await
    }

    fn unanswered(&self, waited: Duration) {
        self.connection.unanswered(waited);
    }

    /// Allows few requests at once. Each is a socket of its own, since the client speaks HTTP/1.1.
    fn pace(&self) -> Pace {
        let requests = const { NonZeroUsize::new(16).unwrap() };
        Pace {
            batch: NonZeroUsize::MIN,
            requests,
            handover: Duration::from_millis(200),
            ..Pace::default()
        }
    }
}
