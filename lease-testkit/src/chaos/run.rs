//! One run: fault after fault, each mended and recovered from before the next.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Cluster;
use super::contenders::Contenders;
use super::faults::FaultKind;
use super::report::{BLOCK, BUSY, ContenderConfig, STEADY};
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
    /// See [`ContenderConfig::writer`].
    pub(super) writer: Option<PathBuf>,
}

impl Run {
    pub(super) async fn execute(self) -> History {
        let Self { title, cluster: Cluster { mut keys, servers, balanced }, ttl, .. } = self;
        keys.push(("heartbeat-timeout".to_owned(), format!("{}ms", ttl.as_millis())));
        let folder = Scratch::new();
        let file = folder.join("lease.toml");
        std::fs::write(&file, to_toml(&keys)).unwrap();
        let config = ContenderConfig { file, balanced, writer: self.writer, has_job: true };
        let mut contenders = Contenders::start(config);
        // One TTL for a store's own wait after a failover, and one for a dead holder's lease.
        let recovery = ttl * 2 + RECOVERY_MARGIN;
        let expected = vec![STEADY.to_owned(), BUSY.to_owned()];
        let mut history =
            History { title, expected, recovery: Some(recovery), ..History::default() };
        let launch = now();
        let mut has_recovered = recovers(&contenders, recovery).await;
        let start = if has_recovered { now() } else { launch };

        let kinds = self.faults.iter().filter(|it| servers.is_some() || !it.needs_servers());
        let round = kinds.clone().count();
        assert!(round > 0, "this store has no server, which each of these faults needs");
        for (count, kind) in kinds.cycle().enumerate() {
            if !has_recovered || (count >= round && now() - start >= self.duration) {
                break;
            }
            // So that a fault does not always fall at the same point of a heartbeat.
            sleep(ttl.mul_f64(0.2 + fastrand::f64() / 5.0)).await;
            let label = kind.label();
            let from = now();
            eprintln!("{}: {:4}s {label}", history.title, (from - start).as_secs());
            kind.inject(
                &mut contenders,
                servers.as_deref(),
                ttl.mul_f64(1.3 + fastrand::f64() / 2.0),
            )
            .await;
            contenders.revive();
            if let Some(servers) = &servers {
                servers.revive().await;
            }
            let can_spare_a_server = servers.as_ref().is_some_and(|it| !it.redundant().is_empty());
            let is_benign = kind.is_benign() && can_spare_a_server && ttl >= TTL_ABOVE_FAILOVER;
            history.faults.push(Fault { label, from, to: now(), is_benign });
            has_recovered = recovers(&contenders, recovery).await;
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

/// Waits until the steady lease is held, and the busy one has changed hands.
async fn recovers(contenders: &Contenders, limit: Duration) -> bool {
    let since = now();
    let has_recovered = || {
        let spans = contenders.spans.lock();
        spans.iter().any(|span| span.lease == STEADY && span.to > since)
            && spans.iter().any(|span| span.lease == BUSY && span.from > since)
    };
    let wait = async {
        while !has_recovered() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(limit + Duration::from_secs(1), wait).await.is_ok()
}
