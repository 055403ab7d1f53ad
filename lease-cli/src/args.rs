//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use leasehold::{HeartbeatTimeout, LeaseName, parse_duration};

/// The exit statuses of `lease run`, and what each means.
pub(crate) const EXIT_STATUSES: [(&str, &str); 10] = [
    ("any", "the command's own, or 128 + N if signal N ended it"),
    ("75", "the lease is taken, or the wait is over (see -E)"),
    ("76", "the lease was lost, and the command was stopped"),
    ("69", "the store cannot be reached"),
    ("78", "bad configuration, credentials or permissions"),
    ("65", "a record is damaged"),
    ("71", "the system refused a process, a thread or a write"),
    ("2", "usage"),
    ("126", "the command cannot be run"),
    ("127", "the command was not found"),
];

/// Run a program on one host at a time, and see who holds a lease.
#[derive(Parser)]
#[command(name = "lease", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) action: Action,
    #[command(flatten)]
    pub(crate) store: StoreArgs,
}

/// The variables are read by hand, so that a flag beats a variable of any of the three kinds.
#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreArgs {
    /// The store, such as etcd://HOST:2379 or sqlite:///PATH [env: LEASE_STORE]
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) store: Option<String>,
    /// A configuration file; needs --use [env: LEASE_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The block of that file [env: LEASE_USE]
    #[arg(long = "use", global = true, value_name = "BLOCK")]
    pub(crate) block: Option<String>,
    /// A SQLite file in your state folder; it guards this user on this host only
    #[arg(long, global = true)]
    pub(crate) local: bool,
    /// How long a lease outlives its last heartbeat, such as 15s, or "infinite" [env: LEASE_TTL] [default: 120s]
    #[arg(long, global = true, value_name = "DURATION")]
    pub(crate) ttl: Option<HeartbeatTimeout>,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Wait for the lease, run a command under it, and release it
    #[command(after_help = exit_status_help())]
    Run(RunArgs),
    /// Show who holds a lease, and who waits for it
    Status {
        /// The lease
        name: LeaseName,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show all held leases
    List {
        /// Only those whose names start with this
        prefix: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a line for each change of holder
    Watch {
        /// The lease
        name: LeaseName,
        /// Print a JSON object on each line
        #[arg(long)]
        json: bool,
    },
    /// Make the holder stop; the lease is free once it has, or after its TTL
    Evict {
        /// The lease
        name: LeaseName,
        /// Only if the grant has this token
        #[arg(long, value_name = "N")]
        token: Option<u64>,
        /// Free the lease at once; only for a holder that is known to be dead
        #[arg(long)]
        force: bool,
    },
    /// Remove what free leases, dead holders and dead waiters have left in the store
    Sweep {
        /// Only under names that start with this; "" is all
        prefix: String,
    },
    /// Show a cluster's members, their versions, and its singletons and shards
    Cluster {
        /// The cluster
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Test that the store can be reached and allows all that a lease needs
    Check,
    /// Print a completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The lease; with several, the command runs under all of them
    #[arg(value_name = "NAME", required = true)]
    pub(crate) names: Vec<LeaseName>,
    /// Do not wait if the lease is taken
    #[arg(short = 'n', long, visible_alias = "nonblock", aliases = ["nb", "nonblocking"])]
    pub(crate) no_wait: bool,
    /// Wait at most this long, also for a store that is down; a bare number is seconds
    #[arg(short, long, visible_alias = "timeout", value_name = "DURATION", value_parser = parse_wait)]
    #[arg(conflicts_with_all = ["no_wait", "min_hold"])]
    pub(crate) wait: Option<Duration>,
    /// Hold the lease alone, which is the default
    #[arg(short = 'x', long, short_alias = 'e')]
    pub(crate) exclusive: bool,
    /// The exit status when the lease is taken or the wait is over
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = crate::exit::TAKEN)]
    pub(crate) conflict_exit_code: u8,
    /// Say nothing about waiting, a lease that is taken, or trouble that may pass
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// A label to put before the owner name, which is always unique
    #[arg(long, value_name = "LABEL")]
    pub(crate) owner: Option<String>,
    /// Keep the lease until this long after it was granted; implies -n
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) min_hold: Option<Duration>,
    /// The command, run with LEASE_NAME, LEASE_TOKEN and LEASE_HOLDER set
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<OsString>,
}

fn exit_status_help() -> String {
    let lines = EXIT_STATUSES.map(|(status, meaning)| format!("  {status:4} {meaning}"));
    format!("Exit status:\n{}", lines.join("\n"))
}

/// Reads a duration, or a number of seconds as `flock` takes it.
fn parse_wait(text: &str) -> leasehold::Result<Duration> {
    match text.trim().parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => parse_duration(&format!("{seconds:.3}s")),
        _ => parse_duration(text),
    }
}
