use lease_core::Result;
use lease_core::backend::{Backend, Block, LeaseFactory};

use crate::store::SqliteStore;

/// Opens the stores of the `sqlite` lease class. A block's only key is `path`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SqliteFactory;

impl LeaseFactory for SqliteFactory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let path = block.path("path")?.ok_or_else(|| {
            block.error("`path` is not set; as a URL, write sqlite:///var/lib/app/leases.db")
        })?;
        if path.ends_with(":memory:") {
            return Err(block.error("`path` must be a file; for tests, use the class `memory`"));
        }
        Ok(Backend::store(SqliteStore::new(path, block.timeouts()?.operation_timeout())?))
    }

    fn keys(&self) -> &[&str] {
        &["path"]
    }

    fn locate(&self, _: &str, location: &str) -> Result<Vec<(&'static str, String)>> {
        Ok(vec![("path", location.to_owned())])
    }
}
