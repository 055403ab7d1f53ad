//! The least that a lock on PostgreSQL needs: two conditional writes, and a notification for a waiter.
//!
//! The statements are sent as Leasehold's are, unnamed, so that they too would pass PgBouncer.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use leasehold::postgres::client::{Parameter, Pool};
use leasehold::{GrantId, async_trait};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, NoTls};

use crate::locks::Lock;
use crate::server::Server;

const TAKE: &str = "UPDATE floor SET owner = $2 WHERE name = $1 AND owner IS NULL RETURNING 1";
const FREE: &str = "UPDATE floor SET owner = NULL WHERE name = $1 AND owner = $2 RETURNING 1";
const PASS_ON: &str = "UPDATE floor SET owner = $2 WHERE name = $1 RETURNING pg_notify($1, $2)";
const ADD: &str = "INSERT INTO floor VALUES ($1) ON CONFLICT DO NOTHING RETURNING 1";

/// Opens a pool like Leasehold's own.
pub(crate) fn pool(server: &Server) -> Arc<Pool> {
    let url = format!("{}?idle-timeout=24s", server.postgres_url());
    Arc::new(Pool::new(&url, Duration::from_secs(30)).unwrap())
}

/// A lock that nobody else wants.
pub(crate) struct TwoWrites {
    pool: Arc<Pool>,
    name: String,
    owner: String,
}

impl TwoWrites {
    pub(crate) async fn open(pool: Arc<Pool>, name: String) -> Self {
        pool.get().await.unwrap().query(ADD, &[(&name, Type::TEXT)]).await.unwrap();
        Self { pool, name, owner: GrantId::random().to_string() }
    }

    async fn write(&self, statement: &str) {
        let values: [Parameter; _] = [(&self.name, Type::TEXT), (&self.owner, Type::TEXT)];
        let connection = self.pool.get().await.unwrap();
        assert_eq!(connection.query(statement, &values).await.unwrap().len(), 1);
    }
}

#[async_trait]
impl Lock for TwoWrites {
    async fn wait(&mut self) {
        self.write(TAKE).await;
    }

    async fn release(&mut self) {
        self.write(FREE).await;
    }
}

/// One of two contenders that take turns. The one that is opened first has the first turn.
pub(crate) struct WriteAndNotify {
    writes: TwoWrites,
    has_the_first_turn: bool,
    releasers: UnboundedReceiver<String>,
    _listener: Client,
}

impl WriteAndNotify {
    pub(crate) async fn open(server: &Server, name: String) -> Self {
        let (listener, mut socket) =
            tokio_postgres::connect(&server.postgres_url(), NoTls).await.unwrap();
        let (sender, releasers) = unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = sender.send(notification.payload().to_owned());
                }
            }
        });
        listener.batch_execute(&format!("LISTEN \"{name}\"")).await.unwrap();
        let has_the_first_turn = listener.execute(ADD, &[&name]).await.unwrap() == 1;
        let writes = TwoWrites::open(pool(server), name).await;
        Self { writes, has_the_first_turn, releasers, _listener: listener }
    }
}

#[async_trait]
impl Lock for WriteAndNotify {
    async fn wait(&mut self) {
        if !std::mem::take(&mut self.has_the_first_turn) {
            while self.releasers.recv().await.unwrap() == self.writes.owner {}
        }
    }

    async fn release(&mut self) {
        self.writes.write(PASS_ON).await;
    }
}
