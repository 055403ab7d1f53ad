//! Who says which server is the primary: the Sentinels, or every node of a Cluster.
//!
//! In a Cluster the replicas are asked too. A failover changes who the primaries are, so a majority
//! of those before it and a majority after it need not share a member.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lease_core::backend::{Address, Dial, Failover};
use lease_core::{EndpointHealth, Error, Result, async_trait};
use redis::{RedisResult, pipe};

use crate::config::{Mode, Settings};
use crate::error::convert;
use crate::socket::{Connection, connect};

pub(crate) struct Witnesses {
    settings: Arc<Settings>,
    all: Vec<Failover<Witness>>,
}

struct Witness {
    settings: Arc<Settings>,
    address: Address,
}

/// What one witness says.
#[derive(Debug, PartialEq)]
struct Opinion {
    /// Its own id, so that one reached by two addresses counts once.
    id: String,
    primary: Option<Address>,
    /// How many witnesses it knows of, itself included.
    electorate: usize,
    /// The addresses of a Cluster's nodes.
    nodes: Vec<Address>,
}

#[async_trait]
impl Dial for Witness {
    type Client = Connection;

    async fn dial(&self, _: usize) -> Result<Connection> {
        let login = match &self.settings.mode {
            Mode::Sentinel { login, .. } => login,
            _ => &self.settings.login,
        };
        connect(&self.settings, &self.address, login).await
    }
}

impl Witnesses {
    pub(crate) fn new(settings: &Arc<Settings>, addresses: Vec<Address>) -> Self {
        let witness = |address| Failover::new(Witness { settings: Arc::clone(settings), address });
        Self { settings: Arc::clone(settings), all: addresses.into_iter().map(witness).collect() }
    }

    /// All the nodes that `seed` knows of.
    pub(crate) async fn of_cluster(settings: &Arc<Settings>, seed: &Address) -> Result<Self> {
        let nodes = ask(&Self::new(settings, vec![seed.clone()]).all[0]).await?.nodes;
        Ok(Self::new(settings, nodes.into_iter().map(|node| settings.reachable(node)).collect()))
    }

    /// Asks each witness, and says which answer.
    pub(crate) async fn check(&self, limit: Duration) -> Vec<EndpointHealth> {
        let mut checks = Vec::new();
        for witness in &self.all {
            let endpoint = format!("Redis at {}", witness.dialer().address);
            checks.push(EndpointHealth::of(endpoint, limit, ask(witness)));
        }
        join_all(checks).await
    }

    /// The server that a majority names, as soon as one does.
    pub(crate) async fn elect(&self) -> Result<Address> {
        let mut opinions: FuturesUnordered<_> = self.all.iter().map(ask).collect();
        let mut votes: HashMap<Address, HashSet<String>> = HashMap::new();
        // The witnesses' own count matters: those that were listed may all be on one side of a cut.
        let mut electorate = self.all.len();
        let (mut refusal, mut failure) = (None, None);
        while let Some(opinion) = opinions.next().await {
            match opinion {
                Ok(Opinion { id, primary, electorate: known, .. }) => {
                    electorate = electorate.max(known);
                    let Some(primary) = primary else { continue };
                    let voters = votes.entry(primary.clone()).or_default();
                    voters.insert(id);
                    if voters.len() * 2 > electorate {
                        return Ok(self.settings.reachable(primary));
                    }
                }
                Err(error) if error.is_transient() => failure = Some(error),
                Err(error) => refusal = Some(error),
            }
        }
        let (store, listed) = (self.settings.describe(), self.all.len());
        if listed * 2 <= electorate && matches!(self.settings.mode, Mode::Sentinel { .. }) {
            let problem = format!(
                "`endpoints` lists {listed} of {electorate} Sentinels, too few to tell a deposed primary"
            );
            return Err(Error::Unsafe(format!("{store}: {problem}; list them all").into()));
        }
        let cause = failure.map(|error| format!(": {error}")).unwrap_or_default();
        Err(refusal.unwrap_or_else(|| {
            Error::Unavailable(format!("{store} has no majority for a primary{cause}").into())
        }))
    }
}

async fn ask(witness: &Failover<Witness>) -> Result<Opinion> {
    let Witness { settings, address } = witness.dialer();
    let opinion = witness.call(|connection| async move {
        let mut connection = Connection::clone(&connection);
        let opinion = match &settings.mode {
            Mode::Sentinel { master, .. } => ask_sentinel(&mut connection, master).await,
            _ => ask_node(&mut connection, &settings.keys.leases, address).await,
        };
        opinion.map_err(|error| convert(&format!("Redis at {address}"), error))
    });
    opinion.await
}

async fn ask_sentinel(connection: &mut Connection, master: &str) -> RedisResult<Opinion> {
    let mut questions = pipe();
    questions.cmd("SENTINEL").arg("MYID");
    questions.cmd("SENTINEL").arg("MASTER").arg(master);
    questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    let (id, state, primary): (String, HashMap<String, String>, Option<(String, u16)>) =
        questions.query_async(connection).await?;
    let count = |field| state.get(field).and_then(|count| count.parse::<usize>().ok()).unwrap_or(0);
    let electorate = (count("num-other-sentinels") + 1).max(count("quorum"));
    Ok(Opinion {
        id,
        primary: primary.map(|(host, port)| Address { host, port }),
        electorate,
        nodes: Vec::new(),
    })
}

async fn ask_node(connection: &mut Connection, key: &str, own: &Address) -> RedisResult<Opinion> {
    let mut questions = pipe();
    questions.cmd("CLUSTER").arg("KEYSLOT").arg(key).cmd("CLUSTER").arg("NODES");
    let (slot, nodes): (u16, String) = questions.query_async(connection).await?;
    Ok(read_nodes(&nodes, slot, own))
}

/// Each line is `ID IP:PORT@BUS[,HOSTNAME,...] FLAGS PRIMARY PING PONG EPOCH LINK SLOT...`.
fn read_nodes(text: &str, slot: u16, own: &Address) -> Opinion {
    let mut opinion =
        Opinion { id: String::new(), primary: None, electorate: 0, nodes: Vec::new() };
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
        opinion.electorate += 1;
        if has_flag("myself") {
            opinion.id = (*id).to_owned();
        }
        let Some(address) = node_address(place, own).filter(|_| !has_flag("noaddr")) else {
            continue;
        };
        let has_slot = |range: &&str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first
                .parse()
                .ok()
                .zip(last.parse().ok())
                .is_some_and(|(first, last)| (first..=last).contains(&slot))
        };
        if has_flag("master") && ranges.iter().any(has_slot) {
            opinion.primary = Some(address.clone());
        }
        opinion.nodes.push(address);
    }
    opinion
}

/// A node that has met no other does not know its own IP address.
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
        let opinion = read_nodes(text, 0, &own);
        assert_eq!((opinion.id.as_str(), opinion.electorate, opinion.nodes.len()), ("a", 4, 3));
    }
}
