//! Requests to the cluster, through whichever member serves. Reads and transactions are checked for
//! signs of [data loss](crate::data_loss).

use std::time::Duration;

use etcd_client::{Client, Error as EtcdError, GetOptions, GetResponse, Txn, TxnResponse};
use lease_core::backend::{Failover, OneStore};
use lease_core::{Error, Result};
use tonic::Code;

use crate::data_loss::DataLoss;
use crate::dial::Dialer;
use crate::error::{convert, unless_expired};

/// A block's connection to etcd.
pub(crate) struct Connection {
    pub(crate) failover: Failover<OneStore<Dialer>>,
    pub(crate) data_loss: DataLoss,
}

impl Connection {
    pub(crate) fn new(dialer: Dialer, operation_timeout: Duration) -> Self {
        let failover = Failover::new(OneStore::new(dialer, operation_timeout));
        Self { failover, data_loss: DataLoss::default() }
    }

    pub(crate) fn describe(&self) -> String {
        self.failover.dialer().inner().name()
    }

    /// Returns the error for a request whose session, term or key kept changing under it.
    pub(crate) fn changed_mid_request(&self) -> Error {
        let problem = format!("{} changed its leader or its state mid-request", self.describe());
        Error::Unavailable(problem.into())
    }

    /// Runs a transaction.
    pub(crate) async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        self.txn_on_session(txn).await?.ok_or_else(|| self.changed_mid_request())
    }

    /// Runs a transaction. Returns `None` if it would put a key on an etcd lease that has expired.
    pub(crate) async fn txn_on_session(&self, txn: Txn) -> Result<Option<TxnResponse>> {
        let least = self.data_loss.least_revision();
        let request = self.call(|client| {
            let mut kv = client.kv_client();
            async move { unless_expired(kv.txn(txn).await) }
        });
        let response = request.await?;
        if let Some(response) = &response {
            self.data_loss.check(response.header(), least);
        }
        Ok(response)
    }

    /// Reads a key or a range, through a quorum.
    pub(crate) async fn get(&self, key: String, options: GetOptions) -> Result<GetResponse> {
        let least = self.data_loss.least_revision();
        let request = self.call(|client| {
            // The default of 4 MB is passed at some 20,000 leases.
            let mut kv = client.kv_client().max_decoding_message_size(usize::MAX);
            async move { kv.get(key, Some(options)).await }
        });
        let response = request.await?;
        self.data_loss.check(response.header(), least);
        Ok(response)
    }

    /// Says whether etcd's history shows that there was no `key` at `revision`.
    pub(crate) async fn was_missing(&self, key: String, revision: i64) -> Result<bool> {
        let request = self.call(|client| {
            let mut kv = client.kv_client();
            async move {
                match kv.get(key, Some(GetOptions::new().with_revision(revision))).await {
                    Ok(then) => Ok(then.kvs().is_empty()),
                    // That revision was compacted, or it is yet to come, which shows by itself.
                    Err(EtcdError::GRpcStatus(status)) if status.code() == Code::OutOfRange => {
                        Ok(false)
                    }
                    Err(error) => Err(error),
                }
            }
        });
        request.await
    }

    /// Makes an etcd lease, and returns its id.
    pub(crate) async fn grant_lease(&self, ttl: Duration) -> Result<i64> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let request = self.call(|client| {
            let mut leases = client.lease_client();
            async move { leases.grant(seconds, None).await }
        });
        Ok(request.await?.id())
    }

    /// Restarts the TTL of an etcd lease, and says whether etcd still has it.
    pub(crate) async fn keep_alive(&self, lease: i64) -> Result<bool> {
        // Opening the stream sends one keep-alive and awaits its answer.
        let request = self.call(|client| {
            let mut leases = client.lease_client();
            async move { unless_expired(leases.keep_alive(lease).await) }
        });
        Ok(request.await?.is_some())
    }

    /// Ends an etcd lease, if etcd still has it, and so deletes its keys.
    pub(crate) async fn revoke_lease(&self, lease: i64) -> Result<()> {
        let request = self.call(|client| {
            let mut leases = client.lease_client();
            async move { unless_expired(leases.revoke(lease).await) }
        });
        request.await?;
        Ok(())
    }

    async fn call<T, F>(&self, request: impl FnOnce(&Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, EtcdError>>,
    {
        let converted = |error| convert(&self.describe(), error);
        self.failover.call(|client| async move { request(&client).await.map_err(converted) }).await
    }
}
