//! Making the tables, and what is kept in them.

use futures_util::future::join_all;
use lease_core::Error;
use lease_postgres::SCHEMA_SQL;
use lease_testkit::servers::unique_name;
use lease_testkit::{
    assert_damage_spares_listings, assert_newer_format_is_held, assert_sweep_removes_the_unused,
    assert_unused_records_go_by_themselves, cases,
};

use crate::OnPostgres;

const LONG_WAIT: (&str, &str) = ("lease-operation-timeout", "60s");

#[tokio::test]
async fn ten_clients_that_start_at_once_make_the_tables_and_one_holder() {
    let scene = OnPostgres::shared().await.scene();
    let keys = [("heartbeat-timeout", "120s"), LONG_WAIT];
    let nodes =
        join_all((0..10).map(async |it| scene.node_with(&it.to_string(), &keys).await)).await;
    let acquired =
        join_all(nodes.iter().map(async |node| node.lease.acquire().await.unwrap())).await;
    assert_eq!(acquired.iter().filter(|it| **it).count(), 1);
}

#[tokio::test]
async fn look_up_creates_nothing() {
    let postgres = OnPostgres::shared().await;
    let node = postgres.scene().lasting_node("a").await;
    let inspector = node.inspector();
    assert!(inspector.holder("job").await.unwrap().is_none());
    assert!(inspector.list("").await.unwrap().is_empty());
    inspector.sweep("").await.unwrap();
    assert!(matches!(inspector.verify_location().await, Err(Error::Config(_))));
    node.acquire().await;
    inspector.verify_location().await.unwrap();
}

#[tokio::test]
async fn schema_is_any_text_and_is_a_store_of_its_own() {
    let scene = OnPostgres::shared().await.scene();
    let odd = format!("A \"b\"; $$ '{{schema}}' \\ é {}", unique_name());
    let a = scene.lasting_node_with("a", &[("schema", &odd), LONG_WAIT]).await;
    let b = scene.lasting_node_with("b", &[("schema", &odd), LONG_WAIT]).await;
    a.acquire().await;
    assert!(b.is_refused().await);
    b.inspector().check_health().await.unwrap();
    scene.lasting_node("elsewhere").await.acquire().await;
}

/// The rights are those that the manual lists.
#[tokio::test]
async fn user_who_may_not_create_tables_uses_those_that_were_made_by_hand() {
    let postgres = OnPostgres::shared().await;
    let name = &postgres.schema;
    postgres.sql(&format!("CREATE ROLE {name} LOGIN PASSWORD 'x'; CREATE SCHEMA {name}")).await;
    postgres.sql(&format!("GRANT USAGE ON SCHEMA {name} TO {name}")).await;
    let node = postgres.scene().lasting_node_with("a", &[("user", name), ("password", "x")]).await;
    let Err(Error::NotPermitted(refusal)) = node.lease.acquire().await else {
        panic!("no refusal")
    };
    assert!(refusal.to_string().contains("cannot create them"), "{refusal}");

    postgres.sql(SCHEMA_SQL).await;
    let grants = format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE
            ON leasehold_leases, leasehold_waiters, leasehold_side_records, leasehold_watches TO {name};
        GRANT USAGE ON SEQUENCE leasehold_counter TO {name};
        GRANT USAGE, UPDATE ON SEQUENCE leasehold_watched_until TO {name}"
    );
    postgres.sql(&grants).await;
    node.inspector().check_health().await.unwrap();
    node.leases("a").shared("job").unwrap().run(async |_| ()).await.unwrap();
}

#[tokio::test]
async fn rows_are_the_same_in_every_release() {
    let postgres = OnPostgres::shared().await;
    let node = postgres.scene().lasting_node("a").await;
    node.acquire().await;
    let holder = node.lease.holder().await.unwrap().unwrap();
    let select =
        "SELECT name, replace(grant_id::text, '-', ''), occupant, token FROM leasehold_leases";
    let row = postgres.client().await.query_one(select, &[]).await.unwrap();
    let grant = holder.grant.to_string();
    let json = format!(r#"{{"format":1,"grant":"{grant}","owner":"a","timeout_ms":120000}}"#);
    assert_eq!(row.get::<_, &[u8]>(0), b"job");
    assert_eq!(row.get::<_, &str>(1), grant);
    assert_eq!(row.get::<_, &[u8]>(2), json.as_bytes());
    assert_eq!(row.get::<_, i64>(3), holder.token.get().cast_signed());
}

#[tokio::test]
async fn record_of_a_newer_format_is_held() {
    let postgres = OnPostgres::shared().await;
    let upgrade = async || postgres.set_occupant("job", r#"{"format":2}"#).await;
    assert_newer_format_is_held(&postgres.scene(), upgrade).await;
}

#[tokio::test]
async fn damaged_record_fails_no_listing() {
    assert_damage_spares_listings(&OnPostgres::shared().await.scene()).await;
}

async fn count_rows(postgres: &OnPostgres) -> usize {
    let select =
        "SELECT (SELECT count(*) FROM leasehold_leases) + (SELECT count(*) FROM leasehold_waiters)";
    postgres.number(select).await as usize
}

#[tokio::test]
async fn sweep_removes_the_unused() {
    let postgres = OnPostgres::shared().await;
    assert_sweep_removes_the_unused(&postgres.scene(), async || count_rows(&postgres).await).await;
}

#[tokio::test]
async fn unused_rows_go_by_themselves() {
    let postgres = OnPostgres::shared().await;
    let count = async || count_rows(&postgres).await;
    assert_unused_records_go_by_themselves(&postgres.scene(), count).await;
}

#[tokio::test]
async fn wall_clock_times_in_a_row_do_not_free_it() {
    let postgres = OnPostgres::shared().await;
    let scene = postgres.scene();
    let keys = [("heartbeat-timeout", "600s"), ("heartbeat-interval", "200s")];
    let a = scene.node_with("a", &keys).await;
    let b = scene.node("b").await;
    a.acquire().await;
    postgres
        .sql("UPDATE leasehold_leases SET written_at = '2001-01-01', granted_at = '2001-01-01'")
        .await;
    b.inspector().sweep("").await.unwrap();
    assert!(b.is_refused().await && b.is_refused().await);
}

#[tokio::test]
async fn claims_are_right_where_transactions_are_serializable_by_default() {
    let server = lease_testkit::servers::Postgres::start_with(
        &["default_transaction_isolation=serializable"],
        &[],
    );
    let server = std::sync::Arc::new(server.await);
    let scene = || OnPostgres::on(server.clone()).scene();
    cases::rule_02_exclusion::contenders_never_overlap(&scene()).await;
    cases::rule_14_waiting::processes_are_served_in_their_order(&scene()).await;
    cases::rule_16_modes::contenders_of_all_modes_never_clash(&scene()).await;
}
