//! The key that shows whether two endpoints belong to one cluster.
//!
//! All clients overwrite the same key, so nothing piles up. Each finds its own value again by
//! reading at the revision of its write. After a compaction that value is gone, and a second key,
//! with a random id that is written only once, tells the cluster.

use etcd_client::{
    Client, Compare, CompareOp, Error as EtcdError, GetOptions, KeyValue, Txn, TxnOp,
};
use lease_core::backend::Probe;
use lease_core::{Error, GrantId, Result, async_trait};
use tonic::Code;

use crate::dial::Dialer;
use crate::error::convert;
use crate::response::found;

/// The two keys, as they were after this client's write.
pub(crate) struct Written {
    fresh: KeyValue,
    cluster_id: KeyValue,
}

#[async_trait]
impl Probe for Dialer {
    type Key = Written;

    fn describe(&self, endpoint: usize) -> String {
        match self {
            Self::Own(cluster) => format!("etcd at {}", cluster.endpoints[endpoint]),
            Self::Borrowed(_) => "etcd".to_owned(),
        }
    }

    async fn write_key(&self, client: &Client) -> Result<Option<Written>> {
        let Self::Own(cluster) = self else { return Ok(None) };
        let fresh = cluster.probe.as_str();
        let cluster_id = &*format!("{fresh}-id");
        let put = |key| TxnOp::put(key, GrantId::random().to_string(), None);
        let get = |key| TxnOp::get(key, None);
        let txn = Txn::new()
            .when([Compare::create_revision(cluster_id, CompareOp::Equal, 0)])
            .and_then([put(cluster_id), put(fresh), get(fresh), get(cluster_id)])
            .or_else([put(fresh), get(fresh), get(cluster_id)]);
        match client.kv_client().txn(txn).await.map_err(|error| convert(&self.name(), error)) {
            Ok(response) => {
                let mut keys = found(&response).flatten();
                let Some(fresh) = keys.next() else { return Ok(None) };
                let Some(cluster_id) = keys.next() else { return Ok(None) };
                Ok(Some(Written { fresh, cluster_id }))
            }
            Err(Error::NotPermitted(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn has_key(&self, client: &Client, written: &Written) -> Result<bool> {
        let found = find(client, &written.fresh, &written.fresh).await;
        found.map_err(|error| convert(&self.name(), error))
    }

    async fn had_key(&self, client: &Client, written: &Written) -> Result<bool> {
        let found = find(client, &written.fresh, &written.cluster_id).await;
        found.map_err(|error| convert(&self.name(), error))
    }
}

/// Says whether the cluster had `written` at its revision. If that revision has been compacted, it
/// says whether the cluster has `fallback` now.
async fn find(client: &Client, written: &KeyValue, fallback: &KeyValue) -> Result<bool, EtcdError> {
    let has = async |key: &KeyValue, options| {
        let response = client.kv_client().get(key.key(), Some(options)).await?;
        Ok(response.kvs().iter().any(|stored| stored.value() == key.value()))
    };
    match has(written, GetOptions::new().with_revision(written.mod_revision())).await {
        Err(EtcdError::GRpcStatus(status)) if status.message().contains("compacted") => {
            has(fallback, GetOptions::new()).await
        }
        // This cluster has not come as far as that revision.
        Err(EtcdError::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(false),
        result => result,
    }
}
