//! A schema on a real server.

use std::net::SocketAddr;
use std::sync::Arc;

use lease_core::async_trait;
use lease_postgres::PostgresFactory;
use lease_testkit::servers::{Postgres, unique_name};
use lease_testkit::{Access, Fixture, Link, Scene};
use tokio_postgres::{Client, NoTls};

/// A schema that one test has to itself.
#[derive(Clone)]
pub(crate) struct OnPostgres {
    pub(crate) server: Arc<Postgres>,
    /// Where clients connect.
    pub(crate) address: SocketAddr,
    pub(crate) schema: String,
}

impl OnPostgres {
    pub(crate) fn on(server: Arc<Postgres>) -> Self {
        Self { address: server.host.address(0), server, schema: unique_name() }
    }

    pub(crate) async fn shared() -> Self {
        Self::on(Postgres::shared().await)
    }

    /// Starts a server whose own default would lose acknowledged writes in a crash.
    pub(crate) async fn alone() -> Self {
        let settings = ["synchronous_commit=off", "wal_writer_delay=10s"];
        Self::on(Arc::new(Postgres::start_with(&settings, &[]).await))
    }

    pub(crate) fn scene(&self) -> Scene {
        Scene::new(Arc::new(self.clone()))
    }

    /// Opens a connection of the application's, with the schema on its `search_path`.
    pub(crate) async fn client(&self) -> Client {
        let url = Postgres::url(self.server.host.address(0), "postgres");
        let (client, socket) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(socket);
        client.batch_execute(&format!("SET search_path = {}", self.schema)).await.unwrap();
        client
    }

    pub(crate) async fn sql(&self, statements: &str) {
        self.client().await.batch_execute(statements).await.unwrap();
    }

    pub(crate) async fn number(&self, select: &str) -> i64 {
        self.client().await.query_one(select, &[]).await.unwrap().get(0)
    }

    pub(crate) async fn set_occupant(&self, name: &str, json: &str) {
        let update = "UPDATE leasehold_leases SET occupant = $2 WHERE name = $1";
        let client = self.client().await;
        assert_eq!(client.execute(update, &[&name.as_bytes(), &json.as_bytes()]).await.unwrap(), 1);
    }
}

#[async_trait]
impl Fixture for OnPostgres {
    async fn access(&self, link: &Link) -> Access {
        let address = link.proxy(self.address).await;
        Access::new(PostgresFactory::new())
            .with("host", address.ip())
            .with("port", address.port())
            .with("user", "test")
            .with("password", Postgres::PASSWORD)
            .with("dbname", "postgres")
            .with("schema", &self.schema)
    }

    async fn restart(&self) {
        self.server.restart().await;
    }

    async fn wipe(&self) {
        self.server.wipe().await;
    }

    async fn delete_record(&self, name: &str) {
        let delete = "DELETE FROM leasehold_leases WHERE name = $1";
        assert_eq!(self.client().await.execute(delete, &[&name.as_bytes()]).await.unwrap(), 1);
    }

    async fn damage_record(&self, name: &str) {
        self.set_occupant(name, r#"{"format":1"#).await;
    }

    async fn damage_last_tick(&self, name: &str) {
        let damage = "UPDATE leasehold_side_records SET occupant = 'torn' WHERE name = $1";
        assert_eq!(self.client().await.execute(damage, &[&name.as_bytes()]).await.unwrap(), 1);
    }
}
