//! Claims and releases. Those of a batch share one transaction, and so one sync to the disk.

use std::time::Duration;

use lease_core::backend::{Claim, Claimed, Grant, Queued};
use lease_core::{Holder, Mode};

use crate::connection::{Connection, Durability};
use crate::error::Failure;
use crate::host::Host;
use crate::{queue, record};

/// How soon a waiter asks again at the earliest.
const FASTEST_POLL: Duration = Duration::from_millis(2);

/// About the least time that a waiter ahead takes.
const FASTEST_TURN: Duration = Duration::from_micros(500);

/// The answers to the claims and to the releases of a batch.
pub(crate) type Answers = (Vec<Result<Claimed, Failure>>, Vec<bool>);

/// What a claim calls for.
enum Decision {
    Refuse(Claimed),
    WriteEntry(Queued),
    Grant,
    /// The claim has been granted before, and its answer was lost.
    GrantAgain,
}

pub(crate) fn apply(
    db: &mut Connection,
    claims: &[Claim],
    releases: &[Grant],
) -> Result<Answers, Failure> {
    if claims.iter().any(|claim| claim.entry_timeout.is_some()) && !queue::has_table(&db.sql)? {
        db.write(Durability::Synced, |sql, _| queue::create_table(sql))?;
    }
    let has_sharers = claims.iter().any(|claim| claim.mode != Mode::Exclusive);
    let quiet_for = if has_sharers { db.quiet_for()? } else { Duration::MAX };
    // A waiter's poll ends here, and never takes the write lock from a heartbeat.
    if let ([claim], []) = (claims, releases)
        && let Decision::Refuse(refusal) = decide(&db.sql, &db.host, claim, quiet_for)?
    {
        return Ok((vec![Ok(refusal)], Vec::new()));
    }
    db.write(Durability::Synced, |sql, host| {
        let mut claimed = Vec::new();
        for claim in claims {
            let decision = decide(sql, host, claim, quiet_for);
            claimed.push(match decision.and_then(|it| carry_out(sql, host, claim, it)) {
                Err(damage @ Failure::Record { .. }) => Err(damage),
                result => Ok(result?),
            });
        }
        let released = releases.iter().map(|grant| record::delete(sql, &grant.name, grant.id));
        Ok((claimed, released.collect::<Result<_, _>>()?))
    })
}

fn carry_out(
    sql: &rusqlite::Connection,
    host: &Host,
    claim: &Claim,
    decision: Decision,
) -> Result<Claimed, Failure> {
    match decision {
        Decision::Refuse(refusal) => Ok(refusal),
        Decision::WriteEntry(queued) => {
            queue::keep_entry(sql, host, claim)?;
            Ok(queued.into())
        }
        Decision::Grant if claim.entry_timeout.is_some() => {
            queue::remove_with_those_ahead(sql, claim)?;
            grant(sql, host, claim)
        }
        Decision::Grant | Decision::GrantAgain => grant(sql, host, claim),
    }
}

fn grant(sql: &rusqlite::Connection, host: &Host, claim: &Claim) -> Result<Claimed, Failure> {
    let token = record::insert(sql, host, claim)?;
    Ok(Claimed::Granted { token, counted_from: claim.sent_at })
}

fn decide(
    sql: &rusqlite::Connection,
    host: &Host,
    claim: &Claim,
    quiet_for: Duration,
) -> Result<Decision, Failure> {
    let holder = record::holder(sql, host, &claim.name)?;
    if holder.as_ref().is_some_and(|holder| holder.grant == claim.id) {
        return Ok(Decision::GrantAgain);
    }
    let rival = holder.filter(|holder| Some(holder.grant) != claim.replaces);
    if claim.entry_timeout.is_none() {
        return Ok(match rival {
            Some(rival) => Decision::Refuse(Claimed::Taken(Box::new(rival))),
            None => Decision::Grant,
        });
    }
    let standing = queue::standing(sql, host, claim)?;
    if rival.is_none() && standing.ahead.is_none() {
        return Ok(Decision::Grant);
    }
    // Those ahead may join the holders, and that leaves the lease's record as it is.
    let may_move_unseen = claim.mode != Mode::Exclusive && standing.ahead.is_some();
    let quiet_for = if may_move_unseen { quiet_for } else { Duration::MAX };
    let retry_in = Some(next_poll(rival.as_ref(), standing.distance, quiet_for));
    let queued = |renewed_at| Queued::new(rival, standing.ahead, renewed_at).retrying_in(retry_in);
    Ok(match standing.age.map(|age| claim.sent_at - age) {
        Some(renewed_at) if !claim.must_renew_entry(renewed_at) => {
            Decision::Refuse(queued(renewed_at).into())
        }
        _ => Decision::WriteEntry(queued(claim.sent_at)),
    })
}

/// Returns how soon to look again. What has just changed is likely to do so again soon.
fn next_poll(holder: Option<&Holder>, distance: u32, quiet_for: Duration) -> Duration {
    let held_for = match holder {
        Some(holder) => holder.since.and_then(|it| it.elapsed().ok()).unwrap_or(Duration::MAX),
        // The first waiter is about to take it.
        None => Duration::ZERO,
    };
    let until_its_turn = FASTEST_TURN * distance;
    (held_for.min(quiet_for) / 2).max(until_its_turn).max(FASTEST_POLL)
}
