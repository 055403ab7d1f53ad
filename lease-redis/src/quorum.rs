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

use crate::settings::{Mode, Settings};
use crate::voter::{Vote, Voter};

/// The voters, of whom a majority must name the primary.
pub(crate) struct PrimaryQuorum {
    settings: Arc<Settings>,
    voters: Vec<Voter>,
}

/// The endpoints of a Cluster. Dialling one gives the addresses of all the nodes.
struct Seeds {
    settings: Arc<Settings>,
    first: usize,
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
        let vote = Voter::new(settings, seed.clone()).ask().await?;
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
        let voter = |address| Voter::new(settings, address);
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
            let endpoint = format!("Redis at {}", voter.address());
            checks.push(EndpointHealth::of(endpoint, limit, voter.ask()));
        }
        join_all(checks).await
    }

    /// Returns the server that a majority names, as soon as one does.
    pub(crate) async fn primary(&self) -> Result<Address> {
        let mut answers: FuturesUnordered<_> = self.voters.iter().map(Voter::ask).collect();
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
