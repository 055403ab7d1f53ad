//! The life of a node, from its join until it has left.

use std::future::pending;
use std::sync::Arc;

use lease_core::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::membership::{MemberLease, Membership};
use crate::namespace::Namespace;
#[cfg(feature = "transport")]
use crate::transport::Transport;

/// What singletons, shard groups and actors need of the node that they run on.
pub struct Node {
    namespace: Namespace,
    roles: Vec<String>,
    /// The singletons and groups, which stop before the node leaves.
    services: TaskTracker,
    pub(crate) leaving: CancellationToken,
    left: CancellationToken,
    #[cfg(feature = "transport")]
    pub(crate) transport: Option<Arc<Transport>>,
}

impl Node {
    pub(crate) fn new(namespace: Namespace, roles: Vec<String>) -> Self {
        Self {
            namespace,
            roles,
            services: TaskTracker::new(),
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
            #[cfg(feature = "transport")]
            transport: None,
        }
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
    pub(crate) async fn join(self) -> Result<Arc<Self>> {
        let namespace = self.namespace.clone().with_roles(self.roles.clone());
        let (membership, lease) = match Membership::new(&namespace) {
            Ok(membership) => {
                let membership = membership.checking_members_only();
                let lease = membership.join().await?;
                // Release 0.1 joins without a check. Such a node must not drive out this one.
                (Some(membership.unchecked()), Some(lease))
            }
            Err(Error::Unsupported(_)) => (None, None),
            Err(error) => return Err(error),
        };
        let node = Arc::new(self);
        let hook = node.namespace.provider().before_shutdown(node.leave());
        let run = Arc::clone(&node).run(membership, lease);
        tokio::spawn(async move {
            let _hook = hook;
            run.await;
        });
        Ok(node)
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

    async fn run(self: Arc<Self>, membership: Option<Membership>, mut lease: Option<MemberLease>) {
        let _mark_left = self.left.clone().drop_guard();
        let stay_joined = async {
            if let Some(membership) = membership {
                // It is unchecked, so only a shutdown ends this.
                let _ = membership.stay_joined(&mut lease).await;
                self.leaving.cancel();
            }
            pending().await
        };
        tokio::select! {
            () = self.services_stopped() => {}
            () = stay_joined => {}
        }
        if let Some(lease) = lease {
            lease.leave().await;
        }
        #[cfg(feature = "transport")]
        if let Some(transport) = &self.transport {
            transport.close().await;
        }
    }

    async fn services_stopped(&self) {
        self.leaving.cancelled().await;
        self.services.close();
        self.services.wait().await;
    }
}
