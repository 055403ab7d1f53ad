//! Leases through a PgBouncer in transaction mode, where `LISTEN` does not work.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "postgres/fixture.rs"]
mod fixture;

use lease_testkit::servers::PgBouncer;
use lease_testkit::{cases, eventually, soon};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use self::fixture::OnPostgres;

async fn pooled() -> OnPostgres {
    static POOLER: OnceCell<PgBouncer> = OnceCell::const_new();
    let postgres = OnPostgres::shared().await;
    let pooler = POOLER.get_or_init(|| PgBouncer::start(&postgres.server)).await;
    OnPostgres { address: pooler.host.address(0), ..postgres }
}

macro_rules! through_the_pooler {
    ($($rule:ident::$case:ident),* $(,)?) => {$(
        #[test]
        fn $case() {
            lease_testkit::run(pooled(), cases::$rule::$case);
        }
    )*};
}

through_the_pooler![
    rule_02_exclusion::contenders_never_overlap,
    rule_03_acquire::calls_at_one_time_each_get_their_own_answer,
    rule_10_retries::lease_outlives_its_timeout_while_heartbeats_go_on,
    rule_11_expiry::crashed_holders_lease_goes_to_a_waiter_after_its_timeout,
    rule_13_orphans::claim_that_arrives_after_its_clean_up_leaves_nothing,
    rule_14_waiting::processes_are_served_in_their_order,
    rule_14_waiting::dead_waiters_cost_one_delay_together,
    rule_14_waiting::stream_follows_the_holder,
    rule_15_eviction::health_check_passes_and_leaves_no_lease,
    rule_16_modes::semaphore_has_exactly_its_permits,
    rule_18_ticks::each_tick_starts_once_among_hosts,
];

#[tokio::test]
async fn waiter_polls_and_does_not_trust_a_listen_that_the_pooler_accepts() {
    let scene = pooled().await.scene();
    let rarely = [("heartbeat-timeout", "600s"), ("heartbeat-interval", "200s")];
    let a = scene.lasting_node("a").await;
    let b = scene.node_with("b", &rarely).await;
    // Outside the queue there is no entry to renew, so only a poll or a hint can wake it.
    let c = scene.node_with("c", &[rarely[0], rarely[1], ("queue", "false")]).await;
    a.acquire().await;
    let release = async {
        eventually("b waits", async || !a.inspector().waiters("job").await.unwrap().is_empty())
            .await;
        sleep(scene.ttl * 2).await;
        a.lease.release().await.unwrap();
    };
    let started = Instant::now();
    let turns = async { tokio::join!(b.lease.run(async |_| ()), c.lease.run(async |_| ())) };
    let ((first, second), ()) = tokio::join!(soon("both get the lease", turns), release);
    assert!(first.is_ok() && second.is_ok() && started.elapsed() >= scene.ttl * 2);
}
