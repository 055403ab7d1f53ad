//! Converts between the two libraries' types.

use zookeeper_async::{Acl, Permission, Stat, ZkError};
use zookeeper_client as library;

use crate::client::CreateMode;

const PERMISSIONS: [(Permission, library::Permission); 5] = [
    (Permission::READ, library::Permission::READ),
    (Permission::WRITE, library::Permission::WRITE),
    (Permission::CREATE, library::Permission::CREATE),
    (Permission::DELETE, library::Permission::DELETE),
    (Permission::ADMIN, library::Permission::ADMIN),
];

pub(super) fn error(error: library::Error) -> ZkError {
    use library::Error::*;
    match error {
        AuthFailed => ZkError::AuthFailed,
        BadArguments(_) => ZkError::BadArguments,
        BadVersion => ZkError::BadVersion,
        InvalidAcl => ZkError::InvalidACL,
        NoAuth => ZkError::NoAuth,
        NoChildrenForEphemerals => ZkError::NoChildrenForEphemerals,
        NoNode => ZkError::NoNode,
        NodeExists => ZkError::NodeExists,
        NotEmpty => ZkError::NotEmpty,
        SessionExpired => ZkError::SessionExpired,
        Timeout => ZkError::OperationTimeout,
        // The library reports a socket's errors as custom ones.
        ClientClosed | ConnectionLoss | Custom(_) | NoHosts => ZkError::ConnectionLoss,
        _ => ZkError::SystemError,
    }
}

pub(super) fn stat(stat: library::Stat) -> Stat {
    Stat {
        czxid: stat.czxid,
        mzxid: stat.mzxid,
        pzxid: stat.pzxid,
        ctime: stat.ctime,
        mtime: stat.mtime,
        version: stat.version,
        cversion: stat.cversion,
        aversion: stat.aversion,
        ephemeral_owner: stat.ephemeral_owner,
        data_length: stat.data_length,
        num_children: stat.num_children,
    }
}

pub(super) fn acl(acl: &library::Acl) -> Acl {
    let granted = PERMISSIONS.iter().filter(|(_, theirs)| acl.permission().has(*theirs));
    let permissions = granted.fold(Permission::NONE, |all, (ours, _)| all | *ours);
    Acl::new(permissions, acl.scheme(), acl.id())
}

pub(super) fn library_acl(acl: &Acl) -> library::Acl {
    let granted = PERMISSIONS.iter().filter(|(ours, _)| acl.perms.can(*ours));
    let permissions = granted.fold(library::Permission::NONE, |all, (_, theirs)| all | *theirs);
    library::Acl::new(permissions, library::AuthId::new(&acl.scheme, &acl.id))
}

pub(super) fn library_mode(mode: CreateMode) -> library::CreateMode {
    match mode {
        CreateMode::Persistent => library::CreateMode::Persistent,
        CreateMode::Ephemeral => library::CreateMode::Ephemeral,
        CreateMode::Sequential => library::CreateMode::PersistentSequential,
    }
}
