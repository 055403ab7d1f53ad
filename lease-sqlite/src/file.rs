//! Checks that a path names one SQLite database, the same for every process.
//!
//! SQLite keeps its log and its write lock in two more files beside the path that it was given.
//! Processes that do not share all three files each see a database of their own, and get no error.
//! So look for a [`Hazard`] before opening a file, and compare its [`FileId`] whenever it is used.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Identifies a file, whatever its name is. It tells when a path has come to name another file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// Returns the id of the file that `path` names now, or `None` if there is none.
    pub fn at(path: &Path) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        Some(Self { device: file.dev(), inode: file.ino() })
    }

    /// Returns the inode number, which is the same in every container that sees the file.
    pub fn inode(self) -> u64 {
        self.inode
    }
}

/// A reason why two processes might not share a file's log and write lock.
///
/// It is displayed as the rest of a sentence that begins with the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hazard {
    /// The file has a second name.
    HardLink,
    /// The file is a mount point, so its neighbours differ from one mount to the next.
    MountedAlone,
    /// The file is on NFS, SMB, Ceph, AFS or 9p.
    NetworkFileSystem,
    /// The file is on FUSE, where nothing tells a local file system from a remote one.
    Fuse,
}

impl Hazard {
    /// Looks for a hazard at `path`, where there need not be a file yet.
    pub fn at(path: &Path) -> Option<Self> {
        if std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.nlink() > 1) {
            return Some(Self::HardLink);
        }
        mount_hazard(path)
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HardLink => "has a second hard link, which would get a write lock of its own",
            Self::MountedAlone => {
                "is mounted alone, and so has a write lock of its own; mount its folder"
            }
            Self::NetworkFileSystem => "is on a network file system; use a local one",
            Self::Fuse => {
                "is on a FUSE file system, whose locks may not reach every process; \
                 use a local disk, or in a container a volume"
            }
        })
    }
}

#[cfg(target_os = "linux")]
fn mount_hazard(path: &Path) -> Option<Hazard> {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statfs, statx};

    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    let is_mount = status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    if is_mount && path.is_file() {
        return Some(Hazard::MountedAlone);
    }
    let file_system = statfs(path).or_else(|_| statfs(path.parent().unwrap_or(path))).ok()?;
    file_system_hazard(file_system.f_type as u32)
}

#[cfg(not(target_os = "linux"))]
fn mount_hazard(_: &Path) -> Option<Hazard> {
    None
}

/// Judges a file system by its number in `linux/magic.h`.
#[cfg(target_os = "linux")]
fn file_system_hazard(magic: u32) -> Option<Hazard> {
    const NFS: u32 = 0x6969;
    const SMB: u32 = 0x517b;
    const CIFS: u32 = 0xff53_4d42;
    const SMB2: u32 = 0xfe53_4d42;
    const CEPH: u32 = 0x00c3_6400;
    const OPEN_AFS: u32 = 0x5346_414f;
    const KERNEL_AFS: u32 = 0x6b41_4653;
    const NINE_P: u32 = 0x0102_1997;
    const FUSE: u32 = 0x6573_5546;

    match magic {
        NFS | SMB | CIFS | SMB2 | CEPH | OPEN_AFS | KERNEL_AFS | NINE_P => {
            Some(Hazard::NetworkFileSystem)
        }
        FUSE => Some(Hazard::Fuse),
        _ => None,
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn fuse_and_9p_are_refused_and_local_file_systems_are_not() {
        assert_eq!(file_system_hazard(0x6573_5546), Some(Hazard::Fuse));
        assert_eq!(file_system_hazard(0x0102_1997), Some(Hazard::NetworkFileSystem));
        let ext4_tmpfs_and_overlayfs = [0xef53, 0x0102_1994, 0x794c_7630];
        assert_eq!(ext4_tmpfs_and_overlayfs.map(file_system_hazard), [None; 3]);
    }
}
