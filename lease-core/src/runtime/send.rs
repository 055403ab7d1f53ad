//! Turns the engine's requests into calls of a store.

use futures_util::future::join_all;

use crate::backend::batch::{Applied, Batch};
use crate::backend::store::LeaseStore;
use crate::engine::messages::{Reply, Request};
use crate::types::error::{Error, Result};
use crate::types::grant::Grant;

/// Makes the calls that `request` stands for.
pub(crate) async fn send(request: &Request, store: &dyn LeaseStore) -> Reply {
    match request {
        Request::Batch(requests) => match send_batch(requests, store).await {
            Ok(replies) => Reply::Batch(replies),
            Err(error) => request.failed(error),
        },
        _ => send_one(request, store).await,
    }
}

/// Sends a request that is no batch.
pub(super) async fn send_one(request: &Request, store: &dyn LeaseStore) -> Reply {
    match request {
        Request::Claim(slot, claim) => Reply::Claim(*slot, store.claim(claim).await),
        Request::Release(slot, grant) => {
            let found = store.release(grant).await;
            Reply::CleanUp(*slot, or_placeholder(found, store, grant).await)
        }
        Request::Abandon(slot, name, id) => {
            Reply::CleanUp(*slot, store.abandon(name, *id).await.map(|()| false))
        }
        Request::Leave(slot, name, id) => {
            Reply::CleanUp(*slot, store.leave(name, *id).await.map(|()| false))
        }
        Request::Renew(heartbeat, grants, sent_at) => {
            Reply::Renew(*heartbeat, store.renew(grants, *sent_at).await)
        }
        Request::Batch(_) => unreachable!("a batch has no batch in it"),
    }
}

async fn send_batch(requests: &[Request], store: &dyn LeaseStore) -> Result<Vec<Reply>> {
    if let [request] = requests {
        return Ok(vec![send_one(request, store).await]);
    }
    let mut batch = Batch::default();
    for request in requests {
        match request {
            Request::Claim(_, claim) => batch.claims.push(claim),
            Request::Release(_, grant) => batch.releases.push(grant),
            _ => unreachable!("a batch has only claims and releases"),
        }
    }
    let Applied { claims, mut releases } = store.apply(&batch).await?;
    if releases.iter().any(|found| matches!(found, Ok(false))) {
        let pairs = releases.into_iter().zip(&batch.releases);
        releases = join_all(pairs.map(|(found, grant)| or_placeholder(found, store, grant))).await;
    }

    let mut claims = claims.into_iter();
    let mut releases = releases.into_iter();
    let reply = |request: &Request| match request {
        Request::Claim(slot, _) => Some(Reply::Claim(*slot, claims.next()?)),
        Request::Release(slot, _) => Some(Reply::CleanUp(*slot, releases.next()?)),
        _ => None,
    };
    let incomplete =
        || Error::Unavailable(format!("{} answered part of a batch", store.describe()).into());
    requests.iter().map(reply).collect::<Option<_>>().ok_or_else(incomplete)
}

/// Frees the placeholder of a grant that its release has not `found`: it may have been evicted since
/// its last heartbeat. Once it has been found gone, no eviction can come any more.
async fn or_placeholder(
    found: Result<bool>,
    store: &dyn LeaseStore,
    grant: &Grant,
) -> Result<bool> {
    Ok(found? || store.release(&grant.placeholder()).await?)
}
