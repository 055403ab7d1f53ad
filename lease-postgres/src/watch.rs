//! One connection that listens for all of a block's waiters.
//!
//! A notification is the lease's name in hexadecimal, and then `freed`, `taken`, `served ID`, `left ID`
//! or `handed ID TOKEN MILLISECONDS`. A lease with a queue always has them. For the others, a client
//! asks.

use std::sync::Arc;
use std::time::Duration;

use lease_core::backend::Hints;
use lease_core::{Clock, Error, FencingToken, GrantId, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::types::Type;

use crate::client::{Connection, Connector, Notifications, Parameter, convert_in};
use crate::database::Database;
use crate::waiters::{Handover, Waiters};

/// How often the connection is tested, and notifications are asked for again.
const ASK_INTERVAL: Duration = Duration::from_secs(20);

/// How long a change may take to commit that began too early to see a new request for notifications.
const COMMIT_TIME: Duration = Duration::from_millis(200);

/// For how long waiters poll, once notifications have turned out not to arrive.
const WITHOUT_NOTIFICATIONS: Duration = Duration::from_secs(300);

pub(crate) struct Listener {
    database: Arc<Database>,
    connector: Arc<Connector>,
    waiters: Arc<Waiters>,
    /// How long the server may take to answer.
    limit: Duration,
    /// For how long the last request that went unanswered was waited for.
    unanswered: watch::Sender<Duration>,
}

impl Listener {
    pub(crate) fn new(
        database: Arc<Database>,
        connector: Arc<Connector>,
        waiters: Arc<Waiters>,
        limit: Duration,
    ) -> Self {
        Self { database, connector, waiters, limit, unanswered: watch::Sender::default() }
    }

    /// Reports changes to `hints`, until the connection ends or may have gone silent.
    pub(crate) async fn forward(&self, hints: &Hints) -> Result<()> {
        let started = Instant::now();
        let mut unanswered = self.unanswered.subscribe();
        let is_in_doubt = async {
            while unanswered.changed().await.is_ok() && *unanswered.borrow() > started.elapsed() {}
        };
        tokio::select! {
            result = self.listen(hints) => result,
            () = is_in_doubt => Ok(()),
        }
    }

    pub(crate) fn unanswered(&self, waited: Duration) {
        self.unanswered.send_replace(waited);
    }

    async fn listen(&self, hints: &Hints) -> Result<()> {
        let (connection, mut notifications) = self.connector.open_listener().await?;
        if !self.can_listen(&connection, &mut notifications).await? {
            drop(connection);
            tracing::debug!("no notification from {} arrives, so waiters poll", self.database.name);
            sleep(WITHOUT_NOTIFICATIONS).await;
            return Ok(());
        }
        self.run(&connection, &format!("UNLISTEN *; LISTEN {}", self.database.schema.channel()))
            .await?;
        let report_all = async {
            while let Some(notification) = notifications.recv().await {
                self.report(notification.payload(), hints);
            }
        };
        tokio::select! {
            () = report_all => Ok(()),
            failure = self.keep_asking(&connection, hints) => match failure {
                // A client that may only read polls instead.
                Err(error) if !error.is_transient() => Err(Error::Unsupported(error.to_string().into())),
                other => other,
            },
        }
    }

    /// Says whether a notification from another connection arrives on this one.
    ///
    /// A pooler in transaction mode accepts `LISTEN`, and leaves it in a session that others get. So this
    /// uses a channel that is nearly silent.
    async fn can_listen(
        &self,
        connection: &Connection,
        notifications: &mut Notifications,
    ) -> Result<bool> {
        self.run(connection, "LISTEN leasehold").await?;
        let probe = GrantId::random().to_string();
        let values: [Parameter; _] = [(&probe, Type::TEXT)];
        let send = self.database.query("SELECT pg_notify('leasehold', $1)", &values);
        timeout(self.limit, send).await.map_err(|_| self.silent())??;
        let arrival =
            async { while notifications.recv().await.is_some_and(|it| it.payload() != probe) {} };
        Ok(timeout(self.limit, arrival).await.is_ok())
    }

    /// Asks for notifications about the names that are wanted, until the connection fails.
    async fn keep_asking(&self, connection: &Connection, hints: &Hints) -> Result<()> {
        let mut covered = hints.wanted_prefix();
        self.ask_for(covered.as_deref()).await?;
        hints.anything_changed();
        let mut has_widened = covered.is_some();
        let mut ask_again_at = Instant::now() + ASK_INTERVAL;
        loop {
            // The pause also lets many new names share one look through them all.
            sleep(COMMIT_TIME).await;
            if has_widened {
                hints.anything_changed();
            }
            let _ = timeout_at(ask_again_at, hints.more_wanted()).await;
            let wanted = hints.wanted_prefix();
            has_widened = !covers(covered.as_deref(), wanted.as_deref());
            if has_widened || Instant::now() >= ask_again_at {
                self.ask_for(wanted.as_deref()).await?;
                self.run(connection, "SELECT").await?;
                covered = wanted;
                ask_again_at = Instant::now() + ASK_INTERVAL;
            }
            if has_widened {
                hints.anything_changed();
            }
        }
    }

    async fn ask_for(&self, prefix: Option<&[u8]>) -> Result<()> {
        let Some(prefix) = prefix else { return Ok(()) };
        let millis = (ASK_INTERVAL * 3).as_millis() as i64;
        let values: [Parameter; _] = [(&prefix, Type::BYTEA), (&millis, Type::INT8)];
        let ask = self.database.write("SELECT {schema}leasehold_watch($1, $2)", &values);
        timeout(self.limit, ask).await.map_err(|_| self.silent())??;
        Ok(())
    }

    async fn run(&self, connection: &Connection, statements: &str) -> Result<()> {
        let Ok(result) = timeout(self.limit, connection.client.batch_execute(statements)).await
        else {
            connection.task.abort();
            return Err(self.silent());
        };
        result.map_err(|error| convert_in(&self.database.name, error))
    }

    fn silent(&self) -> Error {
        Error::Timeout(format!("{} did not answer", self.database.name).into())
    }

    fn report(&self, payload: &str, hints: &Hints) -> Option<()> {
        let words: Vec<_> = payload.split(' ').collect();
        let (name, change) = words.split_first()?;
        let name = &String::from_utf8(hex::decode(name).ok()?).ok()?;
        match *change {
            ["freed"] => hints.freed(name),
            ["served", id] => {
                hints.taken(name);
                hints.waiter_served(name, id.parse().ok()?);
            }
            ["left", id] => hints.waiter_left(name, id.parse().ok()?),
            ["handed", id, token, millis] => {
                let handover = Handover {
                    grant: id.parse().ok()?,
                    token: FencingToken::new(token.parse().ok()?),
                    timeout: Duration::from_millis(millis.parse().ok()?),
                    heard_at: Clock::boot().now(),
                };
                self.waiters.heard(name, handover);
                hints.handed_over(name, handover.grant);
                hints.taken(name);
                hints.waiter_served(name, handover.grant);
            }
            _ => hints.taken(name),
        }
        Some(())
    }
}

/// Says whether one prefix takes in all names that the other does. `None` takes in no name.
fn covers(covered: Option<&[u8]>, wanted: Option<&[u8]>) -> bool {
    wanted.is_none_or(|wanted| covered.is_some_and(|covered| wanted.starts_with(covered)))
}
