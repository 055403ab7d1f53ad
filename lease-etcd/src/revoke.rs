//! Replacing a grant by its placeholder.
//!
//! The placeholder cannot stay on the holder's session, which that holder's other leases keep alive.
//! Nor can it go straight to an etcd lease of its own: that one's TTL would start before the write,
//! and the holder could still renew in between. So it takes two writes, and is safe after each.

use etcd_client::{PutOptions, Txn, TxnOp};
use lease_core::Result;
use lease_core::backend::Revocation;

use crate::connection::Connection;
use crate::record::{self, Keys};

/// Writes the placeholder, and says whether it found the grant.
pub(crate) async fn write_placeholder(
    connection: &Connection,
    keys: &Keys,
    revocation: &Revocation,
) -> Result<bool> {
    let Revocation { grant, placeholder, .. } = revocation;
    let key = keys.lease(grant.name.as_str());

    let in_place = PutOptions::new().with_ignore_lease();
    let put = TxnOp::put(&*key, placeholder.to_json(), Some(in_place));
    let replace = Txn::new().when(record::is_grant(&key, grant.id)).and_then([put]);
    let was_replaced = connection.txn(replace).await?.succeeded();
    let Some(ttl) = placeholder.timeout.finite() else { return Ok(was_replaced) };

    // This also completes an earlier try that broke off after its first write. It fails if the
    // holder has confirmed already.
    let own_lease = PutOptions::new().with_lease(connection.grant_lease(ttl).await?);
    let put = TxnOp::put(&*key, placeholder.to_json(), Some(own_lease));
    let detach = Txn::new().when(record::is_grant(&key, placeholder.grant)).and_then([put]);
    Ok(connection.txn(detach).await?.succeeded() || was_replaced)
}
