//! Turns the engine's requests into calls of a store.

use crate::backend::store::LeaseStore;
use crate::engine::messages::{Reply, Request};
use crate::types::error::Result;
use crate::types::grant::Grant;

/// Makes the calls that `request` stands for.
pub(crate) async fn send(request: &Request, store: &dyn LeaseStore) -> Reply {
    match request {
        Request::Claim(slot, claim) => Reply::Claim(*slot, store.claim(claim).await),
        Request::Release(slot, grant) => Reply::CleanUp(*slot, release(store, grant).await),
        Request::Abandon(slot, name, id) => {
            Reply::CleanUp(*slot, store.abandon(name, *id).await.map(|()| false))
        }
        Request::Renew(heartbeat, grants, sent_at) => {
            Reply::Renew(*heartbeat, store.renew(grants, *sent_at).await)
        }
    }
}

/// Frees a grant, or else its placeholder: it may have been evicted since its last heartbeat. Once
/// the first call has found it gone, no eviction can come any more.
async fn release(store: &dyn LeaseStore, grant: &Grant) -> Result<bool> {
    Ok(store.release(grant).await? || store.release(&grant.placeholder()).await?)
}
