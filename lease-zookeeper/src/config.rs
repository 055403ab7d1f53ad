//! The keys of a `zookeeper` block.

use lease_core::Result;
use lease_core::backend::{Backend, Block, CompareAndSwap, LeaseFactory};

use crate::dial::Ensemble;
use crate::login::Login;
use crate::record::Nodes;
use crate::requests::Requests;
use crate::store::ZooKeeperStore;

const DEFAULT_PORT: u16 = 2181;

/// Opens the stores of the `zookeeper` lease class.
#[derive(Clone, Copy, Debug, Default)]
pub struct ZooKeeperFactory;

impl LeaseFactory for ZooKeeperFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let timeouts = block.timeouts()?;
        let (endpoints, tls) = block.endpoints(DEFAULT_PORT, &[])?;
        let login = Login::read(block)?;
        let root = block.text("root")?.unwrap_or_else(|| "/leasehold".to_owned());
        let nodes = Nodes::new(&root, timeouts.heartbeat_timeout()).ok_or_else(|| {
            block.error("`root` must be a path such as /shop/leases, in printable ASCII")
        })?;
        let ensemble = Ensemble { endpoints, tls, login, folder: nodes.folder.clone() };
        if ensemble.is_secure() && !cfg!(feature = "tls") {
            return Err(block.error(
                "`sasl` and the `tls` keys need the Cargo feature `zookeeper-tls` \
                 (`tls` in the crate lease-zookeeper)",
            ));
        }
        let requests = Requests::new(ensemble, nodes, timeouts.operation_timeout());
        let store = ZooKeeperStore::new(requests);
        Ok(Backend::store(CompareAndSwap::for_block(store, block)?))
    }

    fn keys(&self) -> &[&str] {
        &[
            "endpoints",
            "root",
            "user",
            "password",
            "sasl",
            "tls",
            "tls-ca",
            "tls-cert",
            "tls-key",
            "shared-heartbeat",
        ]
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        let (hosts, root) = location.split_at(location.find('/').unwrap_or(location.len()));
        Ok(vec![("endpoints", hosts.to_owned()), ("root", root.trim_end_matches('/').to_owned())])
    }
}

#[cfg(all(test, not(feature = "tls")))]
mod tests {
    use lease_core::{Config, LeaseProvider};

    use super::*;

    #[test]
    fn tls_and_sasl_name_the_feature_that_they_need() {
        for url in [
            "zookeeper://localhost?tls=true",
            "zookeeper://localhost?tls-ca=x",
            "zookeeper://app:secret@localhost?sasl=digest-md5",
        ] {
            let provider = LeaseProvider::new(Config::from_url("jobs", url));
            let provider = provider.register("zookeeper", ZooKeeperFactory);
            let error = provider.get_lease("job", "jobs", "a").unwrap_err();
            assert!(error.to_string().contains("`zookeeper-tls`"), "{url}: {error}");
        }
    }
}
