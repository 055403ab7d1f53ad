//! A hand-written `Lease`, loaded through `lease-class`: an operating-system lock on a file.
//!
//! `cargo run --bin custom-lease`
//!
//! The system frees such a lock when its process dies, so it needs no heartbeat and is never lost.
//! It has no tokens, and ignores `reclaim`. A real backend is better built on `RecordStore` or
//! `LeaseStore`, and checked with `lease-testkit`.

use std::fs::{File, TryLockError};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use leasehold::backend::{Backend, Block, LeaseFactory};
use leasehold::{Config, Error, Lease, LeaseSettings, LossCallback, Result, async_trait};

struct FileLease {
    settings: LeaseSettings,
    /// The mutex keeps `held` in step with the lock.
    file: Mutex<File>,
    held: AtomicBool,
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the lock file cannot be used: {error}").into())
}

#[async_trait]
impl Lease for FileLease {
    fn settings(&self) -> &LeaseSettings {
        &self.settings
    }

    async fn acquire(&self) -> Result<bool> {
        let file = self.file.lock().map_err(unavailable)?;
        match file.try_lock() {
            Ok(()) => self.held.store(true, SeqCst),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(unavailable(error)),
        }
        Ok(self.check_lease())
    }

    async fn acquire_with_callback(&self, _never_lost: LossCallback) -> Result<bool> {
        self.acquire().await
    }

    async fn release(&self) -> Result<bool> {
        let file = self.file.lock().map_err(unavailable)?;
        let was_held = self.held.swap(false, SeqCst);
        file.unlock().map_err(unavailable)?;
        Ok(was_held)
    }

    fn check_lease(&self) -> bool {
        self.held.load(SeqCst)
    }
}

/// Opens the blocks whose `lease-class` is `file-lock`.
struct FileLockFactory;

impl LeaseFactory for FileLockFactory {
    fn keys(&self) -> &[&str] {
        &["folder"]
    }

    fn open(&self, block: &Block) -> Result<Backend> {
        let folder = block.path("folder")?.ok_or_else(|| block.error("`folder` is not set"))?;
        Ok(Backend::leases(move |settings: LeaseSettings| {
            // In hexadecimal, so that a name such as "../x" stays a name.
            let name: String =
                settings.name.as_str().bytes().map(|byte| format!("{byte:02x}")).collect();
            let file = File::create(folder.join(name)).map_err(unavailable)?;
            Ok(FileLease { settings, file: Mutex::new(file), held: AtomicBool::new(false) })
        }))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let config = Config::from_toml("[jobs]\nlease-class = 'file-lock'")?;
    let config = config.with("jobs", "folder", folder.path().to_string_lossy());
    let leases =
        leasehold::provider(config).register("file-lock", FileLockFactory).leases("jobs")?;
    let a = leases.lease("report")?;
    let b = leases.lease("report")?;

    // Guards and waiting come with the provider.
    let guard = a.hold().await?;
    println!("a holds; b acquires: {}", b.acquire().await?);
    if let Err(error) = guard.token() {
        println!("no token: {error}");
    }
    guard.release().await?;
    println!("a has released; b acquires: {}", b.acquire().await?);
    Ok(leases.shutdown().await?)
}
