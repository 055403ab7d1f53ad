//! One run: fault after fault, each mended and recovered from before the next.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Cluster;
use super::contender::{BUSY, Orders, STEADY};
use super::crew::Crew;
use super::faults::Kind;
use crate::history::{Fault, History, now};

/// From this T on, the loss of one server must cost no holder its lease.
const AMPLE: Duration = Duration::from_secs(15);

/// What recovery may take beyond two timeouts. TCP backs off in a cut, and servers elect.
const SLACK: Duration = Duration::from_secs(30);

pub(super) struct Run {
    pub(super) title: String,
    pub(super) cluster: Cluster,
    pub(super) t: Duration,
    pub(super) duration: Duration,
    pub(super) faults: Vec<Kind>,
}

impl Run {
    pub(super) async fn go(self) -> History {
        let Self { title, cluster: Cluster { mut keys, servers, balanced }, t, .. } = self;
        keys.push(("heartbeat-timeout".to_owned(), format!("{}ms", t.as_millis())));
        let mut crew = Crew::start(&Orders { keys, balanced });
        // One T for a store's own wait after a failover, and one for a dead holder's lease.
        let recovery = t * 2 + SLACK;
        let expected = vec![STEADY.to_owned(), BUSY.to_owned()];
        let mut history =
            History { title, expected, recovery: Some(recovery), ..History::default() };
        let launch = now();
        let mut is_well = recovers(&crew, recovery).await;
        let start = if is_well { now() } else { launch };

        let kinds = self.faults.iter().filter(|it| servers.is_some() || !it.needs_servers());
        let round = kinds.clone().count();
        assert!(round > 0, "this store has no server, which each of these faults needs");
        for (count, kind) in kinds.cycle().enumerate() {
            if !is_well || (count >= round && now() - start >= self.duration) {
                break;
            }
            // So that a fault does not always fall at the same point of a heartbeat.
            sleep(t.mul_f64(0.2 + fastrand::f64() / 5.0)).await;
            let (label, from) = (kind.label(), now());
            eprintln!("{}: {:4}s {label}", history.title, (from - start).as_secs());
            kind.inflict(&mut crew, servers.as_deref(), t.mul_f64(1.3 + fastrand::f64() / 2.0))
                .await;
            crew.revive();
            if let Some(servers) = &servers {
                servers.revive().await;
            }
            let is_benign = kind.is_benign() && t >= AMPLE;
            history.faults.push(Fault { label, from, to: now(), is_benign });
            is_well = recovers(&crew, recovery).await;
        }
        history.period = (start, now());
        history.spans = crew.finish();
        history
    }
}

/// Waits until the steady lease is held, and the busy one has changed hands.
async fn recovers(crew: &Crew, limit: Duration) -> bool {
    let since = now();
    let is_well = || {
        let spans = crew.spans.lock();
        spans.iter().any(|span| span.lease == STEADY && span.to > since)
            && spans.iter().any(|span| span.lease == BUSY && span.from > since)
    };
    let wait = async {
        while !is_well() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(limit + Duration::from_secs(1), wait).await.is_ok()
}
