//! Opens one connection: to which server, and whether with TLS.

use std::sync::Arc;
use std::time::Duration;

use lease_core::{Detail, Error};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, NoTls, Socket};

use super::error::{describe, kind, lacks_password, tls_error};
use super::settings::{Server, Settings};
use super::tls::Mode;

/// An open connection. Dropping it says goodbye to the server, once all answers have come.
pub(super) struct Connection {
    pub(super) client: Client,
    /// The task that owns the socket.
    pub(super) task: AbortHandle,
}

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
struct Failure {
    message: String,
    /// There is none if time ran out.
    cause: Option<tokio_postgres::Error>,
}

/// Tries the servers in turn. Each has its share of `limit`, so that a silent one hides no other.
pub(super) async fn connect(
    settings: &Arc<Settings>,
    limit: Duration,
) -> Result<Connection, ConnectError> {
    let mut servers = settings.servers.clone();
    if settings.common.get_load_balance_hosts() == LoadBalanceHosts::Random {
        fastrand::shuffle(&mut servers);
    }
    let share = limit.div_f64(servers.len() as f64);
    let share = settings.connect_timeout.map_or(share, |chosen| chosen.min(share));

    let mut failures = Vec::new();
    for server in &servers {
        let Ok(outcome) = timeout(share, connect_to(settings, server, &mut failures)).await else {
            let message = format!("at {server}: no answer within {share:.1?}");
            failures.push(Failure { message, cause: None });
            continue;
        };
        if let Some(connection) = outcome? {
            return Ok(connection);
        }
    }
    Err(summarize(failures))
}

/// Tries one server, in each way that `sslmode` allows. It adds each refusal to `failures`.
async fn connect_to(
    settings: &Arc<Settings>,
    server: &Server,
    failures: &mut Vec<Failure>,
) -> Result<Option<Connection>, Error> {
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

async fn open<T>(config: &Config, tls: T) -> Result<Connection, tokio_postgres::Error>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static>,
{
    let (client, socket) = config.connect(tls).await?;
    // If the socket fails, so do the client's calls, which report it.
    Ok(Connection { client, task: tokio::spawn(socket).abort_handle() })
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
fn summarize(mut failures: Vec<Failure>) -> ConnectError {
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
