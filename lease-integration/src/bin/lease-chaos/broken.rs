//! A lease with a common fault, to show that a run finds it: the check is a flag, which the loss
//! callback clears, and that callback is slow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use leasehold::backend::{Backend, Block, LeaseFactory};
use leasehold::{Config, Lease, LeaseHandle, LeaseSettings, LossCallback, Result, async_trait};

pub(crate) struct Factory;

struct FlagLease {
    sound: LeaseHandle,
    is_held: Arc<AtomicBool>,
}

impl LeaseFactory for Factory {
    fn open(&self, block: &Block) -> Result<Backend> {
        let mut config = Config::new().with("inner", "lease-class", "sqlite");
        for key in ["path", "heartbeat-timeout"] {
            config = config.with("inner", key, block.text(key)?.unwrap_or_default());
        }
        let provider = leasehold::provider(config);
        Ok(Backend::leases(move |settings: LeaseSettings| {
            let sound = provider.get_lease(&settings.name, "inner", &settings.owner)?;
            Ok(FlagLease { sound, is_held: Arc::default() })
        }))
    }

    fn keys(&self) -> &[&str] {
        &["path"]
    }
}

#[async_trait]
impl Lease for FlagLease {
    fn settings(&self) -> &LeaseSettings {
        self.sound.settings()
    }

    async fn acquire(&self) -> Result<bool> {
        self.acquire_with_callback(Box::new(drop)).await
    }

    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool> {
        let is_held = Arc::clone(&self.is_held);
        let on_loss = move |cause| {
            std::thread::sleep(Duration::from_secs(5));
            is_held.store(false, SeqCst);
            callback(cause);
        };
        let acquired = self.sound.acquire_with_callback(on_loss).await?;
        self.is_held.store(acquired, SeqCst);
        Ok(acquired)
    }

    async fn release(&self) -> Result<bool> {
        self.is_held.store(false, SeqCst);
        self.sound.release().await
    }

    fn check_lease(&self) -> bool {
        self.is_held.load(SeqCst)
    }
}
