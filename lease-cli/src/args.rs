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
#[command(defer = true)]
pub(crate) enum Action {
    /// Wait for the lease, run a command under it, and release it
    #[command(after_help = exit_status_help())]
    Run(RunArgs),
    /// Stay, and run a command at each tick of a schedule that no other host has started
    Cron(CronArgs),
    /// Show who holds a lease, who waits for it, and its last tick
    Status {
        /// The lease
        name: LeaseName,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show all held leases, and the last tick of each job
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
    /// Make the holders stop; the lease is free once they have, or after their TTL
    Evict {
        /// The lease
        name: LeaseName,
        /// Only the holder with this token
        #[arg(long, value_name = "N")]
        token: Option<u64>,
        /// Only the holder with this owner name
        #[arg(long, value_name = "OWNER")]
        holder: Option<String>,
        /// Free the lease at once; only for a holder that is known to be dead
        #[arg(long)]
        force: bool,
    },
    /// Remove a job's last tick, so that it counts as never having run
    ForgetTick {
        /// The job
        name: LeaseName,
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
    /// Hold the lease together with any others who share it, and with no exclusive holder
    #[arg(short, long, conflicts_with_all = ["exclusive", "limit", "min_hold", "once_per"])]
    pub(crate) shared: bool,
    /// Hold one of N permits; all holders must give the same N
    #[arg(long, value_name = "N", conflicts_with_all = ["exclusive", "min_hold", "once_per"])]
    pub(crate) limit: Option<usize>,
    /// The exit status when the lease is taken or the wait is over [default: 75]
    #[arg(short = 'E', long, value_name = "CODE")]
    pub(crate) conflict_exit_code: Option<u8>,
    /// Run the present tick of a cron expression or a duration, unless a host has started it; then exit
    /// with 0, or as -E says
    #[arg(long, value_name = "SCHEDULE", conflicts_with = "min_hold")]
    pub(crate) once_per: Option<String>,
    #[command(flatten)]
    pub(crate) ticks: TickArgs,
    /// Keep the lease until this long after it was granted; implies -n
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) min_hold: Option<Duration>,
    #[command(flatten)]
    pub(crate) job: JobArgs,
}

impl RunArgs {
    /// Says whether a live holder is waited for.
    pub(crate) fn may_wait(&self) -> bool {
        !self.no_wait && self.min_hold.is_none() && self.wait != Some(Duration::ZERO)
    }

    /// Returns the exit status for a lease that is taken.
    pub(crate) fn taken_code(&self) -> u8 {
        self.conflict_exit_code.unwrap_or(crate::exit::TAKEN)
    }
}

#[derive(clap::Args)]
pub(crate) struct CronArgs {
    /// The job, and the lease that each run holds
    pub(crate) name: LeaseName,
    /// A cron expression, such as "0 3 * * *", or a duration, such as 15m
    #[arg(id = "once_per", value_name = "SCHEDULE")]
    pub(crate) schedule: String,
    #[command(flatten)]
    pub(crate) ticks: TickArgs,
    #[command(flatten)]
    pub(crate) job: JobArgs,
}

#[derive(clap::Args)]
pub(crate) struct TickArgs {
    /// The time zone of the cron expression, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "once_per")]
    pub(crate) timezone: Option<String>,
    /// Start a tick again if its run was cut short
    #[arg(long, requires = "once_per")]
    pub(crate) at_least_once: bool,
}

#[derive(clap::Args)]
pub(crate) struct JobArgs {
    /// Say nothing about waiting, a lease that is taken, or trouble that may pass
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// A label to put before the owner name, which is always unique
    #[arg(long, value_name = "LABEL")]
    pub(crate) owner: Option<String>,
    /// The command, run with LEASE_NAME, LEASE_TOKEN and LEASE_HOLDER set, and for a tick LEASE_TICK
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
