//! The Lua scripts, each of which is one atomic step.

use std::sync::LazyLock;

use redis::Script;

macro_rules! script {
    ($name:ident, $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("common.lua"), $(include_str!($file)),+))
        });
    };
}

script!(APPLY, "queue.lua", "apply.lua");
script!(LEAVE, "queue.lua", "leave.lua");
script!(WAITERS, "queue.lua", "waiters.lua");
script!(FIRST_WAITERS, "queue.lua", "first_waiters.lua");
script!(SWEEP_QUEUES, "queue.lua", "sweep_queues.lua");
script!(RENEW, "renew.lua");
script!(RELEASE, "release.lua");
script!(REVOKE, "revoke.lua");
script!(SWEEP, "sweep.lua");
script!(REPLACE, "replace.lua");
script!(TIMES, "times.lua");
script!(WRITE_SIDE, "side.lua", "write_side.lua");
script!(REMOVE_SIDE, "side.lua", "remove_side.lua");
script!(RESTORE, "side.lua", "restore.lua");

pub(crate) static MARK_EPOCH: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("mark_epoch.lua")));
