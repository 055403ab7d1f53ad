//! One run: fault after fault, each mended and recovered from before the next.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::sleep;

use super::Cluster;
use super::contenders::Contenders;
use super::faults::FaultKind;
use super::report::{BLOCK, BUSY, ContenderConfig, Role, STEADY};
use crate::history::{Fault, History, now};
use crate::servers::Scratch;

/// From this TTL on, the loss of one server must cost no holder its lease.
const TTL_ABOVE_FAILOVER: Duration = Duration::from_secs(15);

/// What recovery may take beyond two timeouts. TCP backs off in a cut, and servers elect.
const RECOVERY_MARGIN: Duration = Duration::from_secs(30);

pub(super) struct Run {
    pub(super) title: String,
    pub(super) cluster: Cluster,
    pub(super) ttl: Duration,
    pub(super) duration: Duration,
    pub(super) faults: Vec<FaultKind>,
    /// See [`ContenderConfig::earlier`].
    pub(super) earlier: Option<PathBuf>,
}

impl Run {
    pub(super) async fn execute(self) -> History {
        let Self { title, cluster: Cluster { mut keys, servers, balanced }, ttl, .. } = self;
        keys.push(("heartbeat-timeout".to_owned(), format!("{}ms", ttl.as_millis())));
        let folder = Scratch::new();
        let file = folder.join("lease.toml");
        std::fs::write(&file, to_toml(&keys)).unwrap();
        let has_earlier = self.earlier.is_some();
        let earlier = self.earlier;
        let config =
            ContenderConfig { file, balanced, earlier, role: Role::Library, has_job: true };
        let mut contenders = Contenders::start(config);
        // One TTL for a store's own wait after a failover, and one for a dead holder's lease.
        let recovery = ttl * 2 + RECOVERY_MARGIN;
        let expected = vec![STEADY.to_owned(), BUSY.to_owned()];
        let mut history =
            History { title, expected, recovery: Some(recovery), ..History::default() };
        let launch = now();
        let mut has_recovered = contenders.recover(recovery).await;
        let start = if has_recovered { now() } else { launch };

        let kinds = self.faults.iter().filter(|it| servers.is_some() || !it.needs_servers());
        let kinds = kinds.filter(|it| has_earlier || **it != FaultKind::RollingUpgrade);
        let round = kinds.clone().count();
        assert!(round > 0, "each of these faults needs a server, or --earlier");
        for (count, kind) in kinds.cycle().enumerate() {
            if !has_recovered || (count >= round && now() - start >= self.duration) {
                break;
            }
            // So that a fault does not always fall at the same point of a heartbeat.
            sleep(ttl.mul_f64(0.2 + fastrand::f64() / 5.0)).await;
            let label = kind.label();
            let from = now();
            eprintln!("{}: {:4}s {label}", history.title, (from - start).as_secs());
            let span = ttl.mul_f64(1.3 + fastrand::f64() / 2.0);
            kind.inject(&mut contenders, servers.as_deref(), span, recovery).await;
            contenders.revive();
            if let Some(servers) = &servers {
                servers.revive().await;
            }
            let can_spare_a_server = servers.as_ref().is_some_and(|it| !it.redundant().is_empty());
            let is_benign = kind.is_benign() && can_spare_a_server && ttl >= TTL_ABOVE_FAILOVER;
            history.faults.push(Fault { label, from, to: now(), is_benign });
            has_recovered = contenders.recover(recovery).await;
        }
        history.period = (start, now());
        (history.spans, history.ticks) = contenders.finish();
        history
    }
}

/// Returns a configuration file whose one block has these keys. TOML takes JSON's strings.
fn to_toml(keys: &[(String, String)]) -> String {
    let line = |(key, value): &(String, String)| format!("{key} = {}\n", serde_json::json!(value));
    format!("[{BLOCK}]\n{}", keys.iter().map(line).collect::<String>())
}
