//! Tells a sidecar that the last one beside its application has crashed.
//!
//! The application may then be running calls that no sidecar knows of. The marker is a file that
//! exists from a sidecar's start until it has ended with no call open.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

pub(crate) struct CrashMarker(PathBuf);

impl CrashMarker {
    pub(crate) fn of(app_port: u16, http_port: u16) -> Self {
        Self(std::env::temp_dir().join(format!("lease-sidecar-{app_port}-{http_port}.running")))
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.symlink_metadata().is_ok()
    }

    pub(crate) fn create(&self) -> Result<(), String> {
        match File::create_new(&self.0) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(format!("cannot create {:?}: {error}", self.0))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
