//! The key that shows whether two endpoints belong to one cluster.
//!
//! All clients overwrite the same key, so nothing piles up. Each finds its own value again by
//! reading at the revision of its write.

use etcd_client::{Client, Error as EtcdError, GetOptions, KeyValue, Txn, TxnOp};
use lease_core::backend::Probe;
use lease_core::{Error, GrantId, Result, async_trait};
use tonic::Code;

use crate::connection::Dialer;
use crate::error::convert;
use crate::store::found;

#[async_trait]
impl Probe for Dialer {
    type Key = KeyValue;

    fn describe(&self, endpoint: usize) -> String {
        match self {
            Self::Own(cluster) => format!("etcd at {}", cluster.endpoints[endpoint]),
            Self::Borrowed(_) => "etcd".to_owned(),
        }
    }

    async fn write_key(&self, client: &Client) -> Result<Option<KeyValue>> {
        let Self::Own(cluster) = self else { return Ok(None) };
        let put = TxnOp::put(&*cluster.probe, GrantId::random().to_string(), None);
        let txn = Txn::new().and_then([put, TxnOp::get(&*cluster.probe, None)]);
        match client.kv_client().txn(txn).await.map_err(|error| convert(&self.name(), error)) {
            Ok(response) => Ok(found(&response).last().flatten()),
            Err(Error::NotPermitted(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn has_key(&self, client: &Client, written: &KeyValue) -> Result<bool> {
        find(client, written).await.map_err(|error| convert(&self.name(), error))
    }

    async fn had_key(&self, client: &Client, written: &KeyValue) -> Result<bool> {
        self.has_key(client, written).await
    }
}

async fn find(client: &Client, written: &KeyValue) -> Result<bool, EtcdError> {
    let mut kv = client.kv_client();
    let as_written = GetOptions::new().with_revision(written.mod_revision());
    match kv.get(written.key(), Some(as_written)).await {
        Ok(then) => Ok(then.kvs().iter().any(|it| it.value() == written.value())),
        // The old value is gone, but a key keeps the revision that made it.
        Err(EtcdError::GRpcStatus(status)) if status.message().contains("compacted") => {
            let now = kv.get(written.key(), None).await?;
            Ok(now.kvs().iter().any(|it| it.create_revision() == written.create_revision()))
        }
        // This store has not come as far as that revision.
        Err(EtcdError::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(false),
        Err(error) => Err(error),
    }
}
