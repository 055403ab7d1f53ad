//! What is done to a run. "The holder" is that of the steady lease.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use clap::ValueEnum;
use tokio::time::sleep;

use super::Servers;
use super::contenders::Contenders;
use super::report::STEADY;
use crate::servers::Cut;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum FaultKind {
    KillLeader,
    KillHolder,
    StopLeader,
    StopHolder,
    /// From every other server, and from every contender
    CutLeader,
    CutHolder,
    /// The leader can send, and receives nothing
    DeafenLeader,
    /// The holder can send, and receives nothing
    DeafenHolder,
    /// The holder receives, and cannot send
    MuteHolder,
    /// The two reach each other, and nobody else
    CutHolderAndLeader,
    /// KILL and start each server in turn, the leader first
    RollingRestart,
    LoseQuorum,
    /// STOP a server that is not the leader
    StopFollower,
    /// Put every contender on the release of --earlier, and then upgrade them in turn
    RollingUpgrade,
}

impl FaultKind {
    pub(super) fn label(self) -> String {
        self.to_possible_value().unwrap().get_name().replace('-', " ")
    }

    pub(super) fn needs_servers(self) -> bool {
        !matches!(self, Self::KillHolder | Self::StopHolder | Self::RollingUpgrade)
    }

    /// Returns whether it is no more than the loss of one server.
    pub(super) fn is_benign(self) -> bool {
        use FaultKind::*;
        matches!(self, KillLeader | StopLeader | CutLeader | RollingRestart | StopFollower)
    }

    /// Keeps the fault on for `span`, and ends it. Whatever was killed is left dead.
    pub(super) async fn inject(
        self,
        contenders: &mut Contenders,
        servers: Option<&dyn Servers>,
        span: Duration,
        recovery: Duration,
    ) {
        let holder = contenders.holder(STEADY);
        match (self, servers) {
            (Self::KillHolder, _) => {
                contenders.kill(holder);
                sleep(span / 4).await;
            }
            (Self::StopHolder, _) => {
                contenders.signal(holder, "STOP");
                sleep(span).await;
                contenders.signal(holder, "CONT");
            }
            (Self::RollingUpgrade, _) => {
                contenders.downgrade_all();
                assert!(contenders.recover(recovery).await, "the earlier release gets no lease");
                contenders.upgrade_in_turn(span / 2).await;
            }
            (_, Some(servers)) => self.inject_on(servers, contenders, holder, span).await,
            (_, None) => unreachable!("such a fault is left out of the run"),
        }
    }

    async fn inject_on(
        self,
        servers: &dyn Servers,
        contenders: &Contenders,
        holder: usize,
        span: Duration,
    ) {
        let host = servers.host();
        host.until("there is a leader", || async { servers.leader().await.is_some() }).await;
        let leader = servers.leader().await.unwrap_or(0);
        let followers = servers.redundant().into_iter().filter(|server| *server != leader);
        let followers: Vec<_> = followers.collect();

        let address = |server| match host.address(server).ip() {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(_) => unreachable!("the private network is IPv4"),
        };
        let everyone: Vec<_> =
            (0..host.servers()).map(address).chain(contenders.addresses()).collect();
        let others = |side: &[Ipv4Addr]| -> Vec<_> {
            everyone.iter().copied().filter(|ip| !side.contains(ip)).collect()
        };
        let deafen = |side: &[Ipv4Addr]| Cut::new(&others(side), side);
        let mute = |side: &[Ipv4Addr]| Cut::new(side, &others(side));
        let isolate = |side: &[Ipv4Addr]| vec![deafen(side), mute(side)];
        let holder_ip = contenders.addresses()[holder];
        let leader_ip = address(leader);

        let mut cuts = Vec::new();
        let mut stopped = None;
        match self {
            Self::KillLeader => host.kill(leader),
            Self::StopLeader => stopped = Some(leader),
            Self::StopFollower => stopped = fastrand::choice(followers),
            Self::CutLeader => cuts = isolate(&[leader_ip]),
            Self::CutHolder => cuts = isolate(&[holder_ip]),
            Self::CutHolderAndLeader => cuts = isolate(&[holder_ip, leader_ip]),
            Self::DeafenLeader => cuts.push(deafen(&[leader_ip])),
            Self::DeafenHolder => cuts.push(deafen(&[holder_ip])),
            Self::MuteHolder => cuts.push(mute(&[holder_ip])),
            Self::LoseQuorum => {
                for server in servers.quorum(leader) {
                    host.kill(server);
                }
            }
            Self::RollingRestart => {
                for server in [leader].into_iter().chain(followers) {
                    host.kill(server);
                    servers.revive().await;
                    sleep(span / 8).await;
                }
                return;
            }
            Self::KillHolder | Self::StopHolder | Self::RollingUpgrade => {
                unreachable!("these need no server")
            }
        }
        if let Some(server) = stopped {
            servers.signal(server, "STOP");
        }
        sleep(span).await;
        if let Some(server) = stopped {
            servers.signal(server, "CONT");
        }
        drop(cuts);
    }
}
