//! What is built on leases, as real processes on each real store.

#![allow(clippy::unwrap_used)]

mod actors;
mod caller;
mod deployment;
mod faults;
mod healing;
mod members;
mod store;
mod test_cluster;
mod upgrades;

macro_rules! on_each_store {
    ($($store:ident),*: $cases:tt) => {$(on_each_store!(@one $store $cases);)*};
    (@one $store:ident [$($module:ident::$case:ident),* $(,)?]) => {
        mod $store {$(
            #[tokio::test]
            async fn $case() {
                crate::$module::$case(crate::store::Store::$store().await).await;
            }
        )*}
    };
}

on_each_store!(etcd, kubernetes, postgres, redis, zookeeper: [
    faults::no_job_has_two_hosts_under_faults,
    faults::rolling_restart_over_slow_links_fails_no_call,
    members::thousand_crashes_leave_nothing_behind,
    members::shard_count_changes_only_after_a_full_stop,
]);

#[tokio::test]
async fn thousand_crashes_leave_nothing_behind_on_sqlite() {
    members::thousand_crashes_leave_nothing_behind(store::Store::Sqlite(Default::default())).await;
}
