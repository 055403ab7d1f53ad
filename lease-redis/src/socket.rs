//! Connections to one server. The library takes no rustls configuration, so it is given open sockets.

use std::io;
use std::sync::Arc;

use futures_util::future::select_ok;
use lease_core::backend::Address;
use lease_core::{Error, Result, tls};
use redis::aio::{ConnectionLike, MultiplexedConnection, PubSub};
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisFuture, Value,
    parse_redis_value,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::error::convert;
use crate::settings::{Login, Settings};

/// Redis's longest first answer, the one about protected mode, is about a quarter of this.
const LONGEST_ANSWER: u64 = 4096;

type Socket = Either<TcpStream, TlsStream<TcpStream>>;

/// A connection for commands. It closes when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct ServerConnection {
    commands: MultiplexedConnection,
    /// Left alone, the task would wait for ever for the answers of a silent server.
    _driver: Arc<AbortOnDropHandle<()>>,
}

/// Opens a connection for commands, and logs in.
pub(crate) async fn connect(
    settings: &Settings,
    address: &Address,
    login: &Login,
) -> Result<ServerConnection> {
    let info = connection_info(login)?;
    let socket = open(settings, address).await?;
    // Time limits are the engine's. The library's own are a second or less.
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (commands, driver) = MultiplexedConnection::new_with_config(&info, socket, config)
        .await
        .map_err(|error| convert(&describe(address), error))?;
    let driver = AbortOnDropHandle::new(tokio::spawn(driver));
    Ok(ServerConnection { commands, _driver: Arc::new(driver) })
}

/// Opens a connection for subscriptions, and logs in.
pub(crate) async fn connect_subscriber(settings: &Settings, address: &Address) -> Result<PubSub> {
    let info = connection_info(&settings.login)?;
    let socket = open(settings, address).await?;
    PubSub::new(&info, socket).await.map_err(|error| convert(&describe(address), error))
}

fn describe(address: &Address) -> String {
    format!("Redis at {address}")
}

fn connection_info(login: &Login) -> Result<RedisConnectionInfo> {
    let mut info =
        RedisConnectionInfo::default().set_db(login.database.into()).set_skip_set_lib_name();
    if let Some(user) = &login.user {
        info = info.set_username(user);
    }
    if let Some(password) = &login.password {
        info = info.set_password(password.reveal()?);
    }
    Ok(info)
}

async fn open(settings: &Settings, address: &Address) -> Result<Socket> {
    let failed = |error| Error::transport(&describe(address), error);
    let Some(keys) = &settings.tls else {
        return open_tcp(address).await.map(Either::Left).map_err(failed);
    };
    let connector = TlsConnector::from(Arc::new(keys.client_config()?));
    let name = tls::server_name(&address.host)?;
    let tcp = open_tcp(address).await.map_err(failed)?;
    let mut stream = connector.connect(name, tcp).await.map_err(failed)?;
    let answer = ping(&mut stream).await.map_err(failed)?;
    // A server in protected mode says this once, and closes the connection.
    if answer.starts_with(b"-DENIED") {
        let denial = parse_redis_value(&answer).and_then(Value::extract_error);
        denial.map_err(|error| convert(&describe(address), error))?;
    }
    Ok(Either::Right(stream))
}

/// Sends `PING`, and returns the answer. Before the login that may be an error, which will do.
///
/// In TLS 1.3, only a read shows that the server has refused the client's certificate. The library
/// would report that as a lost connection.
async fn ping(stream: &mut TlsStream<TcpStream>) -> io::Result<Vec<u8>> {
    // After a refusal the write may fail too, and it is the read that says why.
    let sent = stream.write_all(&redis::cmd("PING").get_packed_command()).await;
    let mut answer = Vec::new();
    stream.take(LONGEST_ANSWER).read_until(b'\n', &mut answer).await?;
    sent.map(|()| answer)
}

/// Tries all the host's addresses at once, so that a silent one delays nothing.
async fn open_tcp(address: &Address) -> io::Result<TcpStream> {
    let found = lookup_host((address.host.as_str(), address.port)).await?;
    let attempts: Vec<_> = found.map(|it| Box::pin(TcpStream::connect(it))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    let (tcp, _) = select_ok(attempts).await?;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

impl ConnectionLike for ServerConnection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.commands.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.commands.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.commands.get_db()
    }
}
