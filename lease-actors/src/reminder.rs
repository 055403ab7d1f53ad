//! A reminder, as it is stored.

use std::time::{Duration, SystemTime};

use lease_core::Error;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::schedule::{Progress, Schedule};
use crate::state::format;

/// A reminder that has been set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reminder {
    /// Its name.
    #[serde(skip)]
    pub name: String,
    /// Its schedule, as it was given.
    pub schedule: Schedule,
    pub(crate) data: Box<RawValue>,
    pub(crate) progress: Progress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failure_policy: Option<FailurePolicy>,
    /// What a later release has added. It is stored again after each run.
    #[serde(flatten)]
    pub(crate) unknown_fields: serde_json::Map<String, serde_json::Value>,
}

impl Reminder {
    /// Reads the JSON that the state store has for the reminder `name`.
    pub(crate) fn from_stored(name: &str, json: &str) -> lease_core::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            /// Format 1 leaves it out.
            format: Option<i32>,
        }
        let damaged = |error| {
            Error::Damaged(format!("the stored reminder {name:?} is damaged: {error}").into())
        };
        let header: Header = serde_json::from_str(json).map_err(damaged)?;
        format::check(format_args!("the stored reminder {name:?}"), header.format.unwrap_or(1))?;
        let reminder = serde_json::from_str(json).map_err(damaged)?;
        Ok(Self { name: name.to_owned(), ..reminder })
    }

    /// Returns when it runs next. A past time says that the run is under way, or is being retried.
    pub fn next_run(&self) -> SystemTime {
        let millis = self.progress.next.try_into().unwrap_or(0);
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
    }

    /// Reads the data that it was set with.
    pub fn data<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.data.get())
    }
}

/// How a run of a reminder that has failed is made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FailurePolicy {
    /// The wait before each retry.
    pub(crate) interval_ms: u64,
    /// After so many retries the run is left out. With no limit, it is tried for ever.
    pub(crate) max_retries: Option<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_policy_is_pinned() {
        let stored = concat!(
            r#"{"schedule":{},"data":1,"progress":{"next_unix_ms":0,"runs_left":null,"#,
            r#""ends_unix_ms":null},"failure_policy":{"interval_ms":5,"max_retries":2}}"#
        );
        let reminder = Reminder::from_stored("r", stored).unwrap();
        let policy = FailurePolicy { interval_ms: 5, max_retries: Some(2) };
        assert_eq!(reminder.failure_policy, Some(policy));
        assert_eq!(serde_json::to_string(&reminder).unwrap(), stored);
    }

    #[test]
    fn format_1_opens_with_fields_from_a_later_release() {
        let stored = concat!(
            r#"{"schedule":{"dueTime":"1s","period":"R3/PT1S"},"data":[1e400],"#,
            r#""progress":{"next_unix_ms":2000,"runs_left":2,"ends_unix_ms":null}}"#
        );
        let reminder: Reminder =
            serde_json::from_str(&stored.replace("{\"", "{\"later\":1,\"")).unwrap();
        let with_its_own_later_field = stored.replace("}}", r#"},"later":1}"#);
        assert_eq!(serde_json::to_string(&reminder).unwrap(), with_its_own_later_field);
    }
}
