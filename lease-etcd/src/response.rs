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

/// Returns the responses of the transactions inside one.
pub(crate) fn nested(response: &TxnResponse) -> impl Iterator<Item = TxnResponse> + use<> {
    response.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Txn(nested) => Some(nested),
        _ => None,
    })
}

/// Returns all the keys that the reads of a transaction found.
pub(crate) fn all_found(response: &TxnResponse) -> Vec<KeyValue> {
    let keys = |response| match response {
        TxnOpResponse::Get(mut get) => get.take_kvs(),
        _ => Vec::new(),
    };
    response.op_responses().into_iter().flat_map(keys).collect()
}
