//! Who says which server is the primary: the Sentinels, or every node of a Cluster.
//!
//! In a Cluster the replicas are asked too. A failover changes who the primaries are, so a majority
//! of those before it and a majority after it need not share a member.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lease_core::backend::{Address, Dial, Failover};
use lease_core::{EndpointHealth, Error, Result, async_trait};
use redis::{RedisResult, pipe};

use crate::error::convert;
use crate::settings::{Mode, Settings};
use crate::socket::{ServerConnection, connect};

/// The voters, of whom a majority must name the primary.
pub(crate) struct PrimaryQuorum {
    settings: Arc<Settings>,
    voters: Vec<Failover<Voter>>,
}

/// A Sentinel, or a node of a Cluster.
struct Voter {
    settings: Arc<Settings>,
    address: Address,
}

/// The endpoints of a Cluster. Dialling one gives the addresses of all the nodes.
struct Seeds {
    settings: Arc<Settings>,
    first: usize,
}

/// What one voter says.
#[derive(Debug, PartialEq)]
struct Vote {
    /// Its own id, so that one reached by two addresses counts once.
    id: String,
    primary: Option<Address>,
    /// How many voters it knows of, itself included.
    voter_count: usize,
    /// The addresses of a Cluster's nodes.
    nodes: Vec<Address>,
}

#[async_trait]
impl Dial for Voter {
    /// A connection that may not stand yet. A vote that is not needed is dropped, and a dial that ended
    /// with it would start again for each claim.
    type Client = Shared<BoxFuture<'static, Result<ServerConnection>>>;

    async fn dial(&self, _: usize) -> Result<Self::Client> {
        let settings = Arc::clone(&self.settings);
        let address = self.address.clone();
        let connecting = async move {
            let login = match &settings.mode {
                Mode::Sentinel { login, .. } => login,
                _ => &settings.login,
            };
            connect(&settings, &address, login).await
        };
        Ok(connecting.boxed().shared())
    }
}

impl Voter {
    fn at(settings: &Arc<Settings>, address: Address) -> Failover<Self> {
        Failover::new(Self { settings: Arc::clone(settings), address })
    }
}

#[async_trait]
impl Dial for Seeds {
    type Client = Vec<Address>;

    fn endpoints(&self) -> usize {
        self.settings.endpoints.len()
    }

    async fn dial(&self, endpoint: usize) -> Result<Vec<Address>> {
        let settings = &self.settings;
        let seed = &settings.endpoints[(self.first + endpoint) % self.endpoints()];
        let vote = ask(&Voter::at(settings, seed.clone())).await?;
        // A node that has been reset knows only itself.
        if vote.primary.is_none() {
            let problem = format!("Redis at {seed} knows of no primary for the prefix's slot");
            return Err(Error::Unavailable(problem.into()));
        }
        Ok(vote.nodes.into_iter().map(|node| settings.reachable(node)).collect())
    }
}

impl PrimaryQuorum {
    pub(crate) fn new(settings: &Arc<Settings>, addresses: Vec<Address>) -> Self {
        let voter = |address| Voter::at(settings, address);
        Self { settings: Arc::clone(settings), voters: addresses.into_iter().map(voter).collect() }
    }

    /// Returns the quorum of all the nodes that one seed knows of. The seeds are asked in turn, from `first`.
    pub(crate) async fn of_cluster(settings: &Arc<Settings>, first: usize) -> Result<Self> {
        let seeds = Failover::new(Seeds { settings: Arc::clone(settings), first });
        seeds.call(async |nodes| Ok(Self::new(settings, nodes.to_vec()))).await
    }

    /// Asks each voter, and says which answer.
    pub(crate) async fn check(&self, limit: Duration) -> Vec<EndpointHealth> {
        let mut checks = Vec::new();
        for voter in &self.voters {
            let endpoint = format!("Redis at {}", voter.dialer().address);
            checks.push(EndpointHealth::of(endpoint, limit, ask(voter)));
        }
        join_all(checks).await
    }

    /// Returns the server that a majority names, as soon as one does.
    pub(crate) async fn primary(&self) -> Result<Address> {
        let mut answers: FuturesUnordered<_> = self.voters.iter().map(ask).collect();
        let mut votes: HashMap<Address, HashSet<String>> = HashMap::new();
        // The voters' own count matters: those that were listed may all be on one side of a
        // partition.
        let mut voter_count = self.voters.len();
        let mut refusal = None;
        let mut failure = None;
        while let Some(vote) = answers.next().await {
            match vote {
                Ok(Vote { id, primary, voter_count: known, .. }) => {
                    voter_count = voter_count.max(known);
                    let Some(primary) = primary else { continue };
                    let voters = votes.entry(primary.clone()).or_default();
                    voters.insert(id);
                    if voters.len() * 2 > voter_count {
                        return Ok(self.settings.reachable(primary));
                    }
                }
                Err(error) if error.is_transient() => failure = Some(error),
                Err(error) => refusal = Some(error),
            }
        }
        let store = self.settings.describe();
        let listed = self.voters.len();
        if listed * 2 <= voter_count && matches!(self.settings.mode, Mode::Sentinel { .. }) {
            let problem = format!(
                "`endpoints` lists {listed} of {voter_count} Sentinels, too few to tell a deposed primary"
            );
            return Err(Error::Unsafe(format!("{store}: {problem}; list them all").into()));
        }
        let cause = failure.map(|error| format!(": {error}")).unwrap_or_default();
        Err(refusal.unwrap_or_else(|| {
            Error::Unavailable(format!("{store} has no majority for a primary{cause}").into())
        }))
    }
}

async fn ask(voter: &Failover<Voter>) -> Result<Vote> {
    let Voter { settings, address } = voter.dialer();
    let vote = voter.call(|connecting| async move {
        let mut connection = Shared::clone(&connecting).await?;
        let vote = match &settings.mode {
            Mode::Sentinel { master, .. } => ask_sentinel(&mut connection, master).await,
            _ => ask_node(&mut connection, &settings.keys.leases, address).await,
        };
        vote.map_err(|error| convert(&format!("Redis at {address}"), error))
    });
    vote.await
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
