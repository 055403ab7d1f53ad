//! Many claims and releases in one transaction, each as a transaction of its own inside it.
//!
//! They share one revision. That does for tokens, since a batch has each lease once.

use std::num::NonZeroUsize;

use etcd_client::{Txn, TxnOp};
use futures_util::future::{join, join_all};
use lease_core::backend::{Applied, Batch};
use lease_core::{Error, Result};

use crate::claim::{Claims, NextTry};
use crate::connection::Connection;
use crate::release::Releases;
use crate::response::nested;

/// etcd's default limit is 128, less the operations of the largest transaction inside.
pub(crate) const MAX_BATCH: NonZeroUsize = NonZeroUsize::new(100).unwrap();

pub(crate) async fn apply(
    connection: &Connection,
    claims: &Claims,
    releases: &Releases,
    batch: &Batch<'_>,
) -> Result<Applied> {
    let mut attempts = Vec::with_capacity(batch.claims.len());
    for claim in &batch.claims {
        match claims.prepare(claim, NextTry::first(claim)).await {
            Ok(Some(attempt)) => attempts.push(attempt),
            Err(error) if error.is_transient() => return Err(error),
            Ok(None) | Err(_) => return Ok(one_by_one(claims, releases, batch).await),
        }
    }
    let of_claims = attempts.iter().map(|attempt| claims.txn(attempt));
    let of_releases = batch.releases.iter().map(|grant| releases.txn(grant));
    let operations: Vec<_> = of_claims.chain(of_releases).map(TxnOp::txn).collect();
    let response = match connection.txn_on_session(Txn::new().and_then(operations)).await {
        Ok(Some(response)) => response,
        // Nothing was written, and the cause may concern only some of them.
        Ok(None) | Err(Error::Full(_) | Error::NotPermitted(_)) => {
            return Ok(one_by_one(claims, releases, batch).await);
        }
        Err(error) => return Err(error),
    };

    let mut responses = nested(&response);
    let mut answers = Vec::with_capacity(attempts.len());
    for ((claim, attempt), own) in batch.claims.iter().zip(&attempts).zip(&mut responses) {
        let progress = claims.interpret(attempt, &own, response.header()).await;
        answers.push(claims.finish(claim, progress));
    }
    let found =
        batch.releases.iter().zip(responses).map(|(it, own)| Ok(releases.released(it, &own)));
    let found = found.collect();
    Ok(Applied::new(join_all(answers).await, found))
}

async fn one_by_one(claims: &Claims, releases: &Releases, batch: &Batch<'_>) -> Applied {
    let claimed = join_all(batch.claims.iter().map(|claim| claims.claim(claim)));
    let released = join_all(batch.releases.iter().map(|grant| releases.release(grant)));
    let (claimed, released) = join(claimed, released).await;
    Applied::new(claimed, released)
}
