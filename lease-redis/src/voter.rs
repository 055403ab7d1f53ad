//! Asking one Sentinel, or one node of a Cluster, which server is the primary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lease_core::backend::{Address, Dial, Failover};
use lease_core::{Error, Result, async_trait};
use parking_lot::Mutex;
use redis::{RedisResult, pipe};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::error::convert;
use crate::settings::{Mode, Settings};
use crate::socket::{ServerConnection, connect};

/// The least time between two dials of a voter. A majority hides its failures, so nothing else backs off.
const DIAL_INTERVAL: Duration = Duration::from_millis(250);

/// A Sentinel, or a node of a Cluster.
pub(crate) struct Voter(Failover<Dialer>);

/// What one voter says.
#[derive(Debug, PartialEq)]
pub(crate) struct Vote {
    /// Its own id, so that one reached by two addresses counts once.
    pub(crate) id: String,
    pub(crate) primary: Option<Address>,
    /// How many voters it knows of, itself included.
    pub(crate) voter_count: usize,
    /// The addresses of a Cluster's nodes.
    pub(crate) nodes: Vec<Address>,
}

impl Voter {
    pub(crate) fn new(settings: &Arc<Settings>, address: Address) -> Self {
        let next_dial = Mutex::new(Instant::now());
        Self(Failover::new(Dialer { settings: Arc::clone(settings), address, next_dial }))
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.dialer().address
    }

    pub(crate) async fn ask(&self) -> Result<Vote> {
        let Dialer { settings, address, .. } = self.0.dialer();
        let vote = self.0.call(|connecting| async move {
            let mut connection = Shared::clone(&connecting).await?;
            let vote = match &settings.mode {
                Mode::Sentinel { master, .. } => ask_sentinel(&mut connection, master).await,
                _ => ask_node(&mut connection, &settings.keys.leases, address).await,
            };
            vote.map_err(|error| convert(&format!("Redis at {address}"), error))
        });
        vote.await
    }
}

struct Dialer {
    settings: Arc<Settings>,
    address: Address,
    next_dial: Mutex<Instant>,
}

#[async_trait]
impl Dial for Dialer {
    /// A connection that a task is making, or has made. A vote that is not needed is dropped, and a
    /// dial that ended with it would start again for each claim.
    type Client = Shared<BoxFuture<'static, Result<ServerConnection>>>;

    async fn dial(&self, _: usize) -> Result<Self::Client> {
        let mut next_dial = self.next_dial.lock();
        let start = Instant::now().max(*next_dial);
        *next_dial = start + DIAL_INTERVAL;
        let connecting = connect_at(start, Arc::clone(&self.settings), self.address.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(connecting));
        let cut_short = |_| Err(Error::Unavailable("a dial was cut short".into()));
        Ok(task.map(move |ended| ended.unwrap_or_else(cut_short)).boxed().shared())
    }
}

async fn connect_at(
    start: Instant,
    settings: Arc<Settings>,
    address: Address,
) -> Result<ServerConnection> {
    if start > Instant::now() {
        sleep_until(start).await;
    }
    let login = match &settings.mode {
        Mode::Sentinel { login, .. } => login,
        _ => &settings.login,
    };
    // A silent one may come back at another address.
    let limit = settings.timeouts.operation_timeout();
    let connection = timeout(limit, connect(&settings, &address, login)).await;
    connection.map_err(|_| Error::Unavailable(format!("Redis at {address} is silent").into()))?
}

async fn ask_sentinel(connection: &mut ServerConnection, master: &str) -> RedisResult<Vote> {
    let mut questions = pipe();
    questions.cmd("SENTINEL").arg("MYID");
    questions.cmd("SENTINEL").arg("MASTER").arg(master);
    questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    let (id, state, primary): (String, HashMap<String, String>, Option<(String, u16)>) =
        questions.query_async(connection).await?;
    let count = |field| state.get(field).and_then(|count| count.parse::<usize>().ok()).unwrap_or(0);
    let voter_count = (count("num-other-sentinels") + 1).max(count("quorum"));
    Ok(Vote {
        id,
        primary: primary.map(|(host, port)| Address { host, port }),
        voter_count,
        nodes: Vec::new(),
    })
}

async fn ask_node(
    connection: &mut ServerConnection,
    key: &str,
    own: &Address,
) -> RedisResult<Vote> {
    let mut questions = pipe();
    questions.cmd("CLUSTER").arg("KEYSLOT").arg(key).cmd("CLUSTER").arg("NODES");
    let (slot, nodes): (u16, String) = questions.query_async(connection).await?;
    Ok(read_nodes(&nodes, slot, own))
}

/// Reads the answer to `CLUSTER NODES`. Each line is
/// `ID IP:PORT@BUS[,HOSTNAME,...] FLAGS PRIMARY PING PONG EPOCH LINK SLOT...`.
fn read_nodes(text: &str, slot: u16, own: &Address) -> Vote {
    let mut vote = Vote { id: String::new(), primary: None, voter_count: 0, nodes: Vec::new() };
    for line in text.lines() {
        let [id, place, flags, _, _, _, _, _, ranges @ ..] =
            &line.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let has_flag = |flag| flags.split(',').any(|it| it == flag);
        if has_flag("handshake") {
            continue;
        }
        vote.voter_count += 1;
        if has_flag("myself") {
            vote.id = (*id).to_owned();
        }
        let Some(address) = node_address(place, own).filter(|_| !has_flag("noaddr")) else {
            continue;
        };
        if has_flag("master") && ranges.iter().any(|range| has_slot(range, slot)) {
            vote.primary = Some(address.clone());
        }
        vote.nodes.push(address);
    }
    vote
}

/// Says whether `range`, which is `FIRST-LAST` or one number, includes `slot`.
fn has_slot(range: &str, slot: u16) -> bool {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) => (first..=last).contains(&slot),
        _ => false,
    }
}

/// Returns a node's address. A node that has met no other does not know its own IP address.
fn node_address(place: &str, own: &Address) -> Option<Address> {
    let (socket, rest) = place.split_once('@')?;
    let (ip, port) = socket.rsplit_once(':')?;
    let hostname = rest.split(',').nth(1).unwrap_or_default();
    match [hostname, ip].into_iter().find(|host| !host.is_empty()) {
        Some(host) => Some(Address { host: host.to_owned(), port: port.parse().ok()? }),
        None => Some(own.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_list_gives_the_slots_owner_and_counts_every_member() {
        let text = "\
            a 10.0.0.1:7000@17000,r1.example myself,master - 0 0 1 connected 0-99 200 [150-<-b]\n\
            b fd00::2:7000@17000,,shard-id=x master - 0 0 2 connected 100-199 [150->-a]\n\
            c 10.0.0.3:7000@17000 slave b 0 0 2 connected\n\
            d :0@0 master,fail,noaddr - 0 0 0 disconnected\n\
            e 10.0.0.5:7000@17000 handshake - 0 0 0 connected\n";
        let own = Address::parse("seed", 1).unwrap();
        let owner = |slot| read_nodes(text, slot, &own).primary.map(|address| address.to_string());
        assert_eq!(owner(200).unwrap(), "r1.example:7000");
        assert_eq!(owner(150).unwrap(), "[fd00::2]:7000");
        assert_eq!(owner(300), None);
        let vote = read_nodes(text, 0, &own);
        assert_eq!((vote.id.as_str(), vote.voter_count, vote.nodes.len()), ("a", 4, 3));
    }
}
