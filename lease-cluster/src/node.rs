//! The life of a node, from its join until it has left.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lease_core::{Error, HeartbeatTimeout, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::health::HealthState;
use crate::membership::Membership;
use crate::monitor::Monitor;
use crate::namespace::Namespace;
use crate::presence::Presence;
#[cfg(feature = "transport")]
use crate::reachability::Reachability;
#[cfg(feature = "transport")]
use crate::transport::Transport;

/// What singletons, shard groups and actors need of the node that they run on.
pub struct Node {
    cluster_name: String,
    namespace: Namespace,
    roles: Vec<String>,
    pub(crate) health: Arc<HealthState>,
    /// The TTL of its member lease, which sets the pace of its checks.
    pub(crate) ttl: Duration,
    /// The singletons and groups, which stop before the node leaves.
    services: TaskTracker,
    pub(crate) leaving: CancellationToken,
    left: CancellationToken,
    #[cfg(feature = "transport")]
    pub(crate) transport: Option<Arc<Transport>>,
    /// No other node can join, so calls need no transport.
    #[cfg(feature = "transport")]
    pub(crate) is_alone: bool,
}

impl Node {
    pub(crate) fn new(cluster_name: String, namespace: Namespace, roles: Vec<String>) -> Self {
        Self {
            cluster_name,
            namespace,
            roles,
            health: Arc::default(),
            ttl: HeartbeatTimeout::Infinite.finite_or_default(),
            services: TaskTracker::new(),
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
            #[cfg(feature = "transport")]
            transport: None,
            #[cfg(feature = "transport")]
            is_alone: false,
        }
    }

    /// Returns the cluster's name.
    pub(crate) fn cluster_name(&self) -> &str {
        &self.cluster_name
    }

    /// Returns the namespace of the cluster's leases.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Says whether this node has `role`. Every node has `None`.
    pub fn has_role(&self, role: Option<&str>) -> bool {
        role.is_none_or(|role| self.roles.iter().any(|own| own == role))
    }

    /// Runs a task that the node waits for before it leaves. The token that the task is given,
    /// which is also returned, is cancelled when the node starts to leave.
    pub fn spawn<F>(&self, task: impl FnOnce(CancellationToken) -> F) -> CancellationToken
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = self.leaving.child_token();
        self.services.spawn(task(stop.clone()));
        stop
    }

    #[cfg(feature = "transport")]
    pub(crate) fn transport(&self) -> Result<&Arc<Transport>> {
        let advice = "calls need a node that has joined with `Cluster::listen`";
        self.transport.as_ref().ok_or_else(|| Error::Config(advice.into()))
    }

    /// Takes the node's member lease, and keeps it in the background until the node leaves.
    pub(crate) async fn join(mut self) -> Result<Arc<Self>> {
        let member = match Membership::new(&self.namespace) {
            Ok(membership) => Some(self.become_member(membership).await?),
            Err(Error::Unsupported(_)) => {
                self.health.set_member(true);
                None
            }
            Err(error) => return Err(error),
        };
        let node = Arc::new(self);
        let hook = node.namespace.provider().before_shutdown(node.leave());
        let run = Arc::clone(&node).run(member);
        tokio::spawn(async move {
            let _hook = hook;
            run.await;
        });
        Ok(node)
    }

    async fn become_member(&mut self, membership: Membership) -> Result<(Presence, Monitor)> {
        self.ttl = membership.ttl()?;
        let mut monitor = Monitor {
            cluster_name: self.cluster_name.clone(),
            membership,
            health: Arc::clone(&self.health),
            #[cfg(feature = "transport")]
            reachability: match &self.transport {
                Some(it) => Some(Reachability::new(it, self.namespace.node_id(), self.ttl)?),
                None => None,
            },
            #[cfg(feature = "transport")]
            unreachable: None,
        };
        match monitor.check().await {
            // The join rides an outage out, and the next check makes up for this one.
            Err(error) if !self.namespace.inspector()?.has_answered() => return Err(error),
            Ok(()) | Err(_) => {}
        }
        let roles = self.roles.clone();
        let namespace = self.namespace.clone().with_metadata(|metadata| metadata.roles = roles);
        Ok((Presence::join(namespace, Arc::clone(&self.health)).await?, monitor))
    }

    /// Returns a future that makes the node leave, and resolves when it has.
    pub(crate) fn leave(&self) -> impl Future<Output = ()> + Send + use<> {
        let leaving = self.leaving.clone();
        let left = self.left.clone();
        async move {
            leaving.cancel();
            left.cancelled().await;
        }
    }

    async fn run(self: Arc<Self>, mut member: Option<(Presence, Monitor)>) {
        let _mark_left = self.left.clone().drop_guard();
        let stay_joined = async {
            if let Some((presence, monitor)) = &mut member {
                tokio::select! {
                    // Only a shutdown ends this.
                    _ = presence.keep() => self.leaving.cancel(),
                    () = monitor.run(self.ttl) => {}
                }
            }
            pending().await
        };
        tokio::select! {
            () = self.services_stopped() => {}
            () = stay_joined => {}
        }
        if let Some((presence, _monitor)) = member {
            presence.leave().await;
        }
        self.health.set_member(false);
        #[cfg(feature = "transport")]
        if let Some(transport) = &self.transport {
            transport.close().await;
        }
    }

    async fn services_stopped(&self) {
        self.leaving.cancelled().await;
        self.health.set_leaving();
        self.services.close();
        self.services.wait().await;
    }
}
