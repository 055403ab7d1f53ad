//! The `LeaseStore` level.

use std::time::Duration;

use lease_core::{MemoryStore, async_trait};
use lease_testkit::{Access, Fixture, Link, conformance};

#[derive(Default)]
struct Memory(MemoryStore);

#[async_trait]
impl Fixture for Memory {
    async fn access(&self, link: &Link) -> Access {
        Access::new(link.wrap(self.0.clone()))
    }

    fn expiry_lag(&self) -> Duration {
        Duration::from_millis(5)
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn wipe(&self) {
        assert!(self.0.lose("job"));
    }

    async fn delete_record(&self, name: &str) {
        assert!(self.0.lose(name));
    }
}

conformance!(suite, Memory::default(), lacks: [
    Restart = "the store lives in the test's own process",
    Damage = "its records are never serialized",
]);
