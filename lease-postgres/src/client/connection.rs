//! Opens one connection to one server, with or without TLS.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use lease_core::{Detail, Error};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Notification, Socket};

use super::error::{describe, is_standby, kind, lacks_password, tls_error};
use super::settings::{Server, Settings};
use super::tls::Mode;

/// An open connection. Dropping it says goodbye to the server, once all answers have come.
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// The task that owns the socket.
    pub(crate) task: AbortHandle,
}

/// What the server tells a connection that listens. It ends with the connection.
pub(crate) type Notifications = UnboundedReceiver<Notification>;

/// Why no connection was made.
#[derive(Clone)]
pub(super) struct ConnectError {
    pub(super) error: Error,
    /// A server has no room for another connection just now.
    pub(super) is_server_full: bool,
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self { error, is_server_full: false }
    }
}

/// One try that has failed.
pub(super) struct Failure {
    message: String,
    /// There is none if time ran out.
    cause: Option<tokio_postgres::Error>,
}

impl Failure {
    /// Says whether the server would have served, but for taking no writes.
    pub(super) fn is_of_a_standby(&self) -> bool {
        self.cause.as_ref().is_some_and(is_standby)
    }
}

/// Tries one server for up to `limit`. It adds each refusal to `failures`.
pub(super) async fn connect(
    settings: &Arc<Settings>,
    server: &Server,
    limit: Duration,
    failures: &mut Vec<Failure>,
) -> Result<Option<(Connection, Notifications)>, Error> {
    let outcome = timeout(limit, try_each_way(settings, server, failures)).await;
    outcome.unwrap_or_else(|_| {
        let message = format!("at {server}: no answer within {limit:.1?}");
        failures.push(Failure { message, cause: None });
        Ok(None)
    })
}

/// Tries a server in each way that `sslmode` allows.
async fn try_each_way(
    settings: &Arc<Settings>,
    server: &Server,
    failures: &mut Vec<Failure>,
) -> Result<Option<(Connection, Notifications)>, Error> {
    let mut config = settings.common.clone();
    config.host(&server.host).port(server.port);
    if let Some(address) = server.address {
        config.hostaddr(address);
    }
    let own_server = server.clone();
    let password = read_files(settings, move |settings| settings.password(&own_server)).await?;
    if let Ok(password) = &password {
        config.password(password);
    }

    let tries: &[SslMode] = match settings.tls.mode {
        _ if server.is_unix_socket() => &[SslMode::Disable],
        Mode::Disable => &[SslMode::Disable],
        Mode::Allow => &[SslMode::Disable, SslMode::Prefer],
        Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
        Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
    };
    for &mode in tries {
        config.ssl_mode(mode);
        let outcome = if mode == SslMode::Disable {
            open(&config, NoTls).await
        } else {
            let connector = read_files(settings, |settings| settings.tls.connector()).await??;
            open(config.ssl_negotiation(settings.tls.negotiation), connector).await
        };
        let error = match outcome {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) => error,
        };
        let problem = match &password {
            Err(why) if lacks_password(&error) => {
                format!("it wants a password, and neither the URL nor PGPASSWORD has one; {why}")
            }
            _ => describe(&error),
        };
        // `pg_hba.conf` can have other rules for the other way. PgBouncer calls every refusal a
        // protocol violation.
        let may_the_other_way_work = tls_error(&error).is_some()
            || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || error.code() == Some(&SqlState::PROTOCOL_VIOLATION);
        failures.push(Failure { message: format!("at {server}: {problem}"), cause: Some(error) });
        if !may_the_other_way_work {
            break;
        }
    }
    Ok(None)
}

async fn open<T>(
    config: &Config,
    tls: T,
) -> Result<(Connection, Notifications), tokio_postgres::Error>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static>,
{
    let (client, mut socket) = config.connect(tls).await?;
    let (sender, notifications) = unbounded_channel();
    let task = tokio::spawn(async move {
        // If the socket fails, so do the client's calls, which report it.
        while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message {
                // On a pooled connection, nobody reads them.
                let _ = sender.send(notification);
            }
        }
    });
    Ok((Connection { client, task: task.abort_handle() }, notifications))
}

/// Runs `read` away from the async threads.
async fn read_files<T: Send + 'static>(
    settings: &Arc<Settings>,
    read: impl FnOnce(&Settings) -> T + Send + 'static,
) -> Result<T, Error> {
    let settings = Arc::clone(settings);
    tokio::task::spawn_blocking(move || read(&settings)).await.map_err(|_| Error::ShutDown)
}

/// Makes one error that tells of every try. The last try decides its kind.
pub(super) fn summarize(mut failures: Vec<Failure>) -> ConnectError {
    let mut causes = failures.iter().filter_map(|failure| failure.cause.as_ref());
    let is_server_full = causes.any(|it| it.code() == Some(&SqlState::TOO_MANY_CONNECTIONS));
    let mut messages: Vec<_> = failures.iter().map(|failure| &*failure.message).collect();
    messages.dedup();
    let message = format!("cannot connect to PostgreSQL {}", messages.join("; "));
    let error = match failures.pop().and_then(|last| last.cause) {
        Some(cause) => kind(&cause)(Detail::caused_by(message, cause)),
        None => Error::Timeout(message.into()),
    };
    ConnectError { error, is_server_full }
}
