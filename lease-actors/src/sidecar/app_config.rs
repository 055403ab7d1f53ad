//! The actor types of an application, as it gives them at `/dapr/config`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::actor_type::TypeSettings;
use crate::duration::parse_duration;
use crate::error::ActorError;
use crate::http::go_json::{self, Object};

const SHORTEST_SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// The settings of each type, by its name.
pub(super) type AppConfig = BTreeMap<String, TypeConfig>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TypeConfig {
    idle_timeout: Duration,
    drain_timeout: Duration,
    drains: bool,
    reentrancy: bool,
    max_depth: usize,
}

/// Dapr's defaults.
const DEFAULTS: TypeConfig = TypeConfig {
    idle_timeout: Duration::from_secs(3600),
    drain_timeout: Duration::from_secs(2),
    drains: true,
    reentrancy: false,
    max_depth: 32,
};

pub(super) fn parse(body: &[u8]) -> Result<AppConfig, ActorError> {
    let body = String::from_utf8_lossy(body);
    if body.trim().is_empty() {
        return Ok(AppConfig::new());
    }
    let root: Object = go_json::parse(&body)?;
    let common = DEFAULTS.overridden_by(&root)?;
    let mut types = AppConfig::from_iter(entities(&root)?.into_iter().map(|name| (name, common)));
    for block in root.get::<Vec<Object>>("entitiesConfig")?.unwrap_or_default() {
        let own = common.overridden_by(&block)?;
        for name in entities(&block)? {
            types.entry(name).and_modify(|config| *config = own);
        }
    }
    Ok(types)
}

fn entities(block: &Object) -> Result<Vec<String>, ActorError> {
    Ok(block.get("entities")?.unwrap_or_default())
}

/// Reads a duration, unless it is missing or empty.
fn duration(block: &Object, name: &str) -> Result<Option<Duration>, ActorError> {
    let text = block.text(name)?;
    let invalid = || ActorError::Invalid(format!("`{name}` is {text:?}; write it like 1h30m"));
    if text.is_empty() { Ok(None) } else { parse_duration(&text).map(Some).ok_or_else(invalid) }
}

impl TypeConfig {
    fn overridden_by(self, block: &Object) -> Result<Self, ActorError> {
        let reentrancy: Object = block.get("reentrancy")?.unwrap_or_default();
        let idle_timeout = duration(block, "actorIdleTimeout")?.filter(|it| !it.is_zero());
        let max_depth = reentrancy.get("maxStackDepth")?.filter(|depth| *depth > 0);
        Ok(Self {
            idle_timeout: idle_timeout.unwrap_or(self.idle_timeout),
            drain_timeout: duration(block, "drainOngoingCallTimeout")?
                .unwrap_or(self.drain_timeout),
            drains: block.get("drainRebalancedActors")?.unwrap_or(self.drains),
            reentrancy: reentrancy.get("enabled")?.unwrap_or(self.reentrancy),
            max_depth: max_depth.unwrap_or(self.max_depth),
        })
    }

    /// Returns how long an open call may go on once its shard is being handed over.
    pub(super) fn drain_timeout(&self) -> Duration {
        if self.drains { self.drain_timeout } else { Duration::ZERO }
    }

    pub(super) fn to_settings(self, turn_timeout: Duration) -> TypeSettings {
        let defaults = TypeSettings::default();
        TypeSettings {
            idle_timeout: self.idle_timeout,
            scan_interval: (self.idle_timeout / 4)
                .clamp(SHORTEST_SCAN_INTERVAL, defaults.scan_interval),
            turn_timeout,
            reentrancy: self.reentrancy,
            max_depth: self.max_depth,
            ..defaults
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_its_own_settings_over_the_common_ones() {
        let body = r#"{"entities": ["a", "b"], "actorIdleTimeout": "0h1m0s0ms0μs",
            "actorScanInterval": "x", "drainOngoingCallTimeout": "", "drainBalancedActors": false,
            "entitiesConfig": [{"entities": ["b", "c"], "drainRebalancedActors": false,
                "reentrancy": {"enabled": true, "maxStackDepth": 3}}]}"#;
        let a = TypeConfig { idle_timeout: Duration::from_secs(60), ..DEFAULTS };
        let b = TypeConfig { drains: false, reentrancy: true, max_depth: 3, ..a };
        let expected = AppConfig::from([("a".to_owned(), a), ("b".to_owned(), b)]);
        assert_eq!(parse(body.as_bytes()), Ok(expected));
    }

    #[test]
    fn bad_setting_is_named() {
        let error = parse(br#"{"entities": ["a"], "actorIdleTimeout": "soon"}"#).unwrap_err();
        assert!(error.to_string().contains("actorIdleTimeout"), "{error}");
    }
}
