//! Starts three processes that contend on SQLite, kills the holder, and shows the takeover.
//!
//! `cargo run --bin failover`

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The name of a process that has got the lease, and its token.
type Grant = (&'static str, String);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1) {
        Some(name) => contend(&name).await,
        None => kill_each_holder().await,
    }
}

/// Waits for the lease, prints its token, and holds it until this process is killed.
async fn contend(name: &str) -> Result<()> {
    let leases = leasehold::open("sqlite:leases.db?heartbeat-timeout=3s")?.with_owner_label(name);
    let guard = leases.lease("leader")?.hold().await?;
    println!("{}", guard.token()?);
    Err(guard.lost().await.into())
}

/// Starts this program as a contender, and reports to `grants` when it holds the lease.
fn start(name: &'static str, folder: &Path, grants: mpsc::UnboundedSender<Grant>) -> Result<Child> {
    let mut process = Command::new(std::env::current_exe()?)
        .arg(name)
        .current_dir(folder)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(process.stdout.take().ok_or("no output")?).lines();
    tokio::spawn(async move {
        if let Ok(Some(token)) = lines.next_line().await {
            let _ = grants.send((name, token));
        }
    });
    Ok(process)
}

async fn kill_each_holder() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (sender, mut grants) = mpsc::unbounded_channel();
    let mut processes = HashMap::new();
    for name in ["a", "b", "c"] {
        processes.insert(name, start(name, folder.path(), sender.clone())?);
    }
    drop(sender);

    let started = Instant::now();
    let say = |text: &str| println!("{:4.1}s  {text}", started.elapsed().as_secs_f64());
    say("a, b and c have started; a lease outlives its holder by 3s");
    while !processes.is_empty() {
        let (name, token) = grants.recv().await.ok_or("a process ended without the lease")?;
        say(&format!("{name} holds the lease, with token {token}"));
        let mut holder = processes.remove(name).ok_or("an unknown process")?;
        holder.kill().await?;
        say(&format!("{name} is killed"));
    }
    Ok(())
}
