//! Turns the engine's requests into calls of a store.

use futures_util::future::join_all;

use crate::backend::batch::{Applied, Batch};
use crate::backend::modes::protocol::Modes;
use crate::engine::messages::{Reply, Request};
use crate::types::error::{Error, Result};

/// Makes the calls that `request` stands for.
pub(crate) async fn send(request: &Request, modes: &Modes) -> Reply {
    match request {
        Request::Batch(requests) => match send_batch(requests, modes).await {
            Ok(replies) => Reply::Batch(replies),
            Err(error) => request.failed(error),
        },
        _ => send_one(request, modes).await,
    }
}

/// Sends a request that is no batch.
pub(super) async fn send_one(request: &Request, modes: &Modes) -> Reply {
    match request {
        Request::Claim(slot, claim) => Reply::Claim(*slot, modes.claim(claim).await),
        Request::Release(slot, grant) => Reply::CleanUp(*slot, modes.release(grant).await),
        Request::Abandon(slot, name, id) => {
            Reply::CleanUp(*slot, modes.abandon(name, *id).await.map(|()| false))
        }
        Request::Leave(slot, name, id) => {
            Reply::CleanUp(*slot, modes.leave(name, *id).await.map(|()| false))
        }
        Request::Renew(heartbeat, grants, sent_at) => {
            Reply::Renew(*heartbeat, modes.renew(grants, *sent_at).await)
        }
        Request::Batch(_) => unreachable!("a batch has no batch in it"),
    }
}

async fn send_batch(requests: &[Request], modes: &Modes) -> Result<Vec<Reply>> {
    if let [request] = requests {
        return Ok(vec![send_one(request, modes).await]);
    }
    let store = &modes.store;
    let mut batch = Batch::default();
    for request in requests {
        match request {
            Request::Claim(_, claim) => batch.claims.push(claim),
            Request::Release(_, grant) => batch.releases.push(grant),
            _ => unreachable!("a batch has only claims and releases"),
        }
    }
    let Applied { mut claims, mut releases } = store.apply(&batch).await?;
    if claims.iter().any(Modes::needs_review) {
        let pairs = batch.claims.iter().zip(claims);
        claims = join_all(pairs.map(|(claim, answer)| modes.review(claim, answer))).await;
    }
    if releases.iter().any(|found| matches!(found, Ok(false))) {
        let pairs = batch.releases.iter().zip(releases);
        releases = join_all(pairs.map(|(grant, found)| modes.or_placeholder(grant, found))).await;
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
