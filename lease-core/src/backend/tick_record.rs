//! The stored format of a job's last tick: a side record, whose note is JSON.

use serde::{Deserialize, Serialize};

use super::format::{Occupant, from_unix_millis, to_unix_millis};
use super::side::SideKey;
use super::store::LeaseStore;
use crate::types::error::{Error, Result};
use crate::types::grant::GrantId;
use crate::types::names::{LeaseName, Note};
use crate::types::settings::HeartbeatTimeout;
use crate::types::tick::{LastTick, TickOutcome};

/// Even if every character is escaped, a reason of this length fits a note.
const MAX_REASON_CHARS: usize = 500;

/// One version of the record.
#[derive(Clone, Debug)]
pub(crate) struct TickRecord {
    pub(crate) version: GrantId,
    pub(crate) last: LastTick,
}

#[derive(Serialize, Deserialize)]
struct Json {
    tick_unix_ms: i64,
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_unix_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Running,
    Succeeded,
    CutShort,
    #[serde(other)]
    Failed,
}

impl TickRecord {
    /// Returns a job's record, if it has one.
    pub(crate) async fn read(store: &dyn LeaseStore, name: &LeaseName) -> Result<Option<Self>> {
        let Some(occupant) = store.side()?.read(&SideKey::tick(name)).await? else {
            return Ok(None);
        };
        if occupant.has_newer_format() {
            let problem = format!("the last tick of {name:?} was written by a newer release");
            return Err(Error::Unsupported(problem.into()));
        }
        Self::decode(name, occupant).map(Some).ok_or_else(|| Self::damaged(store, name))
    }

    /// Returns the error for a job's record that cannot be used.
    pub(crate) fn damaged(store: &dyn LeaseStore, name: &LeaseName) -> Error {
        let place = format!("the last tick of {name:?} in {}", store.describe());
        Error::Damaged(format!("{place} is damaged; remove it with `lease forget-tick`").into())
    }

    /// Writes this version in place of `expected`, and says whether that was there.
    pub(crate) async fn write(
        &self,
        store: &dyn LeaseStore,
        expected: Option<GrantId>,
    ) -> Result<bool> {
        let key = SideKey::tick(&self.last.name);
        Ok(store.side()?.write(&key, expected, &self.encode()?).await?.is_some())
    }

    /// Records how this run has ended, as the version `id`, unless another has started since.
    pub(crate) async fn finish(
        &self,
        store: &dyn LeaseStore,
        id: GrantId,
        outcome: TickOutcome,
    ) -> Result<()> {
        let ended = Some(store.clock().wall());
        let last = LastTick { ended, outcome: Some(outcome), ..self.last.clone() };
        Self { version: id, last }.write(store, Some(self.version)).await?;
        Ok(())
    }

    fn decode(name: &LeaseName, occupant: Occupant) -> Option<Self> {
        let json: Json = serde_json::from_str(occupant.note?.as_str()).ok()?;
        let last = LastTick {
            name: name.clone(),
            tick: from_unix_millis(json.tick_unix_ms)?,
            owner: occupant.owner,
            started: occupant.since?,
            ended: json.ended_unix_ms.and_then(from_unix_millis),
            outcome: match json.state {
                State::Running => None,
                State::Succeeded => Some(TickOutcome::Succeeded),
                State::Failed => Some(TickOutcome::Failed(json.reason.unwrap_or_default())),
                State::CutShort => Some(TickOutcome::CutShort),
            },
        };
        Some(Self { version: occupant.grant, last })
    }

    fn encode(&self) -> Result<Occupant> {
        let LastTick { tick, owner, started, ended, outcome, .. } = &self.last;
        let (state, reason) = match outcome {
            None => (State::Running, None),
            Some(TickOutcome::Succeeded) => (State::Succeeded, None),
            Some(TickOutcome::Failed(reason)) => {
                (State::Failed, Some(reason.chars().take(MAX_REASON_CHARS).collect()))
            }
            Some(TickOutcome::CutShort) => (State::CutShort, None),
        };
        let ended_unix_ms = ended.map(to_unix_millis);
        let json = Json { tick_unix_ms: to_unix_millis(*tick), state, ended_unix_ms, reason };
        let json = serde_json::to_string(&json).expect("strings and numbers always serialize");
        Ok(Occupant {
            grant: self.version,
            owner: owner.clone(),
            note: Some(Note::new(json)?),
            timeout: HeartbeatTimeout::Infinite,
            token: None,
            since: Some(*started),
            last_heartbeat: Some(ended.unwrap_or(*started)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(outcome: Option<TickOutcome>) -> TickRecord {
        let at = |millis| from_unix_millis(millis).unwrap();
        let last = LastTick {
            name: "job".parse().unwrap(),
            tick: at(60_000),
            owner: "a".parse().unwrap(),
            started: at(60_001),
            ended: outcome.as_ref().map(|_| at(60_002)),
            outcome,
        };
        TickRecord { version: 7.into(), last }
    }

    #[test]
    fn last_tick_is_the_same_in_every_release() {
        for (outcome, rest) in [
            (None, r#""running""#),
            (Some(TickOutcome::Succeeded), r#""succeeded","ended_unix_ms":60002"#),
            (Some(TickOutcome::CutShort), r#""cut_short","ended_unix_ms":60002"#),
            (
                Some(TickOutcome::Failed("why".into())),
                r#""failed","ended_unix_ms":60002,"reason":"why""#,
            ),
        ] {
            let record = record(outcome);
            let occupant = record.encode().unwrap();
            let note = format!(r#"{{"tick_unix_ms":60000,"state":{rest}}}"#);
            assert_eq!(occupant.note.as_ref().unwrap().as_str(), note);
            assert_eq!(TickRecord::decode(&record.last.name, occupant).unwrap().last, record.last);
        }
    }

    #[test]
    fn any_reason_fits() {
        assert!(record(Some(TickOutcome::Failed("\0".repeat(10_000)))).encode().is_ok());
    }
}
