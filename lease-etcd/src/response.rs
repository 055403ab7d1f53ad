//! Reading etcd's responses.

use etcd_client::{KeyValue, ResponseHeader, TxnOpResponse, TxnResponse};
use lease_core::{Error, Result};

/// Returns the key that each read of a transaction found.
pub(crate) fn found(response: &TxnResponse) -> impl Iterator<Item = Option<KeyValue>> + use<> {
    response.op_responses().into_iter().map(|response| match response {
        TxnOpResponse::Get(mut get) => get.take_kvs().pop(),
        _ => None,
    })
}

/// Returns the revision at which etcd answered.
pub(crate) fn revision(header: Option<&ResponseHeader>) -> Result<i64> {
    let missing = || Error::Unavailable("etcd answered without a revision".into());
    header.map(ResponseHeader::revision).ok_or_else(missing)
}
