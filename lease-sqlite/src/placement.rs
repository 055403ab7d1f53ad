//! Places where the file would not be one store for everybody.
//!
//! SQLite keeps its log and its write lock in two more files beside the path that it was given.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Why two processes could each hold a lease in the file at `path`.
pub(crate) fn hazard(path: &Path) -> Option<&'static str> {
    if std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.nlink() > 1) {
        return Some("has a second hard link, which would get a write lock of its own");
    }
    mount_hazard(path)
}

#[cfg(target_os = "linux")]
fn mount_hazard(path: &Path) -> Option<&'static str> {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statfs, statx};

    /// NFS, SMB in three versions, Ceph and AFS.
    const NETWORK: [u32; 6] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x5346_414f];

    let file = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    if path.is_file()
        && file.is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    {
        return Some("is mounted alone, and so has a write lock of its own; mount its folder");
    }
    let system = statfs(path).or_else(|_| statfs(path.parent().unwrap_or(path))).ok()?;
    NETWORK
        .contains(&(system.f_type as u32))
        .then_some("is on a network file system; use a local one")
}

#[cfg(not(target_os = "linux"))]
fn mount_hazard(_: &Path) -> Option<&'static str> {
    None
}
