use lease_core::Result;
use lease_core::backend::{Backend, Block, CompareAndSwap, LeaseFactory};

use crate::connection::Ensemble;
use crate::record::Nodes;
use crate::store::ZooKeeperStore;

const DEFAULT_PORT: u16 = 2181;

/// The `zookeeper` lease class.
#[derive(Clone, Copy, Debug, Default)]
pub struct ZooKeeperFactory;

impl LeaseFactory for ZooKeeperFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let timeouts = block.timeouts()?;
        let (endpoints, _) = block.endpoints(DEFAULT_PORT, &[])?;
        let credentials = block.credentials()?;
        if credentials.as_ref().is_some_and(|(user, _)| user.contains(':')) {
            return Err(block.error("`user` cannot have a colon on ZooKeeper"));
        }
        let root = block.text("root")?.unwrap_or_else(|| "/leasehold".to_owned());
        let nodes = Nodes::new(&root, timeouts.heartbeat_timeout()).ok_or_else(|| {
            block.error("`root` must be a path such as /shop/leases, in printable ASCII")
        })?;
        let store = ZooKeeperStore::new(
            Ensemble { endpoints, credentials, folder: nodes.folder.clone() },
            nodes,
            timeouts.operation_timeout(),
        );
        Ok(Backend::store(CompareAndSwap::new(store)))
    }

    fn keys(&self) -> &[&str] {
        &["endpoints", "root", "user", "password"]
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        let (hosts, root) = location.split_at(location.find('/').unwrap_or(location.len()));
        Ok(vec![("endpoints", hosts.to_owned()), ("root", root.trim_end_matches('/').to_owned())])
    }
}
