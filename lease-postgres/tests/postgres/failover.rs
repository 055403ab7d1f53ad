//! Standbys, failovers and losses of data.

use std::sync::Arc;

use lease_core::Error;
use lease_testkit::servers::Postgres;
use lease_testkit::{Link, Node, assert_data_loss_is_waited_out, eventually};

use crate::OnPostgres;
use crate::config::open;

/// Makes a client that lists these ports of the loopback address as its hosts.
async fn node_on(postgres: &OnPostgres, owner: &str, ports: [u16; 2]) -> Node {
    let ports = format!("{},{}", ports[0], ports[1]);
    let keys = [
        ("host", "127.0.0.1,127.0.0.1"),
        ("port", &ports),
        ("heartbeat-timeout", "120s"),
        ("heartbeat-interval", "300ms"),
        ("lease-operation-timeout", "30s"),
    ];
    postgres.scene().node_with(owner, &keys).await
}

fn ports(postgres: &OnPostgres) -> [u16; 2] {
    [0, 1].map(|server| postgres.server.host.address(server).port())
}

async fn wait_for_the_standby(postgres: &OnPostgres) {
    let client = postgres.client().await;
    client.batch_execute("ALTER SYSTEM SET synchronous_standby_names = standby").await.unwrap();
    client.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    let synchronous = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("commits wait", async || postgres.number(synchronous).await == 1).await;
}

#[tokio::test]
async fn check_reports_a_replica_and_an_asynchronous_standby() {
    let postgres = OnPostgres::alone().await;
    let inspector = postgres.scene().lasting_node("a").await;
    inspector.inspector().check_health().await.unwrap();
    postgres.server.add_standby().await;
    let is_unsafe = async || match inspector.inspector().check_health().await {
        Err(Error::Unsafe(why)) => why.to_string().contains("synchronous_standby_names"),
        _ => false,
    };
    eventually("the standby is reported", is_unsafe).await;

    let replica = Postgres::url(postgres.server.host.address(1), "postgres");
    for schema in [&postgres.schema, "never_used"] {
        let leases = open(&format!("{replica}?schema={schema}")).unwrap();
        let refusal = leases.inspect().unwrap().check_health().await.unwrap_err();
        assert!(matches!(refusal, Error::Config(_)), "{refusal:?}");
        assert!(refusal.to_string().contains("read-only"), "{refusal}");
    }

    wait_for_the_standby(&postgres).await;
    inspector.inspector().check_health().await.unwrap();
    postgres.sql("ALTER TABLE leasehold_leases SET UNLOGGED").await;
    assert!(matches!(inspector.inspector().check_health().await, Err(Error::Unsafe(_))));
}

#[tokio::test]
async fn failover_to_a_synchronous_standby_costs_no_lease() {
    let postgres = OnPostgres::alone().await;
    postgres.server.add_standby().await;
    wait_for_the_standby(&postgres).await;
    let a = node_on(&postgres, "a", ports(&postgres)).await;
    let guard = a.lease.hold().await.unwrap();
    let are_up = async || -> Vec<_> {
        a.inspector().check_endpoints().await.iter().map(|it| it.result.is_ok()).collect()
    };
    assert_eq!(are_up().await, [true, true]);

    postgres.server.host.kill(0);
    postgres.server.promote_standby().await;
    assert_eq!(are_up().await, [false, true]);
    let b = node_on(&postgres, "b", ports(&postgres)).await;
    assert!(b.is_refused().await);
    let last_heartbeat = async || b.lease.holder().await.unwrap().unwrap().last_heartbeat;
    let before = last_heartbeat().await;
    eventually("heartbeats go on", async || last_heartbeat().await != before).await;
    assert!(guard.check_lease() && guard.release().await.unwrap());
}

#[tokio::test]
async fn failover_that_loses_a_grant_is_waited_out() {
    let postgres = OnPostgres::alone().await;
    postgres.scene().lasting_node("first").await.lease.run(async |_| ()).await.unwrap();
    postgres.server.add_standby().await;
    postgres.server.host.kill(1);
    let a = node_on(&postgres, "a", ports(&postgres)).await;
    let b = node_on(&postgres, "b", ports(&postgres)).await;
    a.acquire().await;
    assert!(b.is_refused().await);

    postgres.server.host.kill(0);
    postgres.server.host.revive(1);
    postgres.server.promote_standby().await;
    // Other leases have moved the counter on, so no token shows the loss.
    let new_primary = Postgres::url(postgres.server.host.address(1), "postgres");
    let advance = format!("SELECT setval('{}.leasehold_counter', 1e17::bigint)", postgres.schema);
    postgres.server.psql(&new_primary, &[], &advance).await.unwrap();
    let is_told_to_wait = async || match b.lease.acquire().await {
        Ok(_) => panic!("the forgotten holder was not waited for"),
        Err(error) => matches!(error, Error::NotYet { .. }),
    };
    eventually("the loss is noticed", is_told_to_wait).await;
}

#[tokio::test]
async fn dropped_schema_is_waited_out() {
    let postgres = OnPostgres::shared().await;
    let drop_all = format!("DROP SCHEMA {} CASCADE", postgres.schema);
    assert_data_loss_is_waited_out(&postgres.scene(), async || postgres.sql(&drop_all).await).await;
}

#[tokio::test]
async fn two_servers_that_take_writes_are_refused() {
    let one = OnPostgres::shared().await;
    let other = OnPostgres::on(Arc::new(Postgres::start().await));
    let both = node_on(&one, "a", [one.address.port(), other.address.port()]).await;
    assert!(matches!(both.lease.acquire().await, Err(Error::Unsafe(_))));

    // The second is down at first, and then the only one that is up.
    let links = [Link::new(), Link::new()];
    links[1].cut();
    let proxies = [links[0].proxy(one.address).await, links[1].proxy(other.address).await];
    let a = node_on(&one, "a", proxies.map(|address| address.port())).await;
    a.acquire().await;
    links[0].cut();
    links[1].mend();
    let is_refused = async || matches!(a.inspector().holder("job").await, Err(Error::Unsafe(_)));
    eventually("the other server is refused", is_refused).await;
}

#[tokio::test]
async fn two_ways_to_one_server_are_accepted() {
    let postgres = OnPostgres::shared().await;
    let link = Link::new();
    let ports = [postgres.address.port(), link.proxy(postgres.address).await.port()];
    node_on(&postgres, "a", ports).await.acquire().await;
}

#[tokio::test]
async fn crash_loses_no_grant_whatever_synchronous_commit_says() {
    let postgres = OnPostgres::alone().await;
    let scene = postgres.scene();
    let keys = [("heartbeat-timeout", "600s"), ("heartbeat-interval", "200s")];
    let a = scene.node_with("a", &keys).await;
    let alone = a.lease.hold().await.unwrap();
    postgres.server.crash_and_recover().await;
    let holders = async || scene.node("b").await.inspector().list("").await.unwrap().len();
    assert_eq!(holders().await, 1);

    let leases = ["x", "y", "z"].map(|name| a.get(name, "a"));
    let batch = futures_util::future::join_all(leases.iter().map(|lease| lease.hold())).await;
    postgres.server.crash_and_recover().await;
    assert_eq!(holders().await, 4);
    assert!(alone.check_lease() && batch.iter().flatten().all(|guard| guard.check_lease()));
}
