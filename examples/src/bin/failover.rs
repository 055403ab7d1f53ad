//! Starts three processes that contend on SQLite, kills the holder, and shows the takeover.
//!
//! `cargo run --bin failover`

use std::collections::HashMap;
use std::error::Error;
use std::process::Stdio;
use std::time::Instant;

use leasehold::Config;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::mpsc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [name, file] => contend(name, file).await,
        _ => direct().await,
    }
}

/// One of the three processes.
async fn contend(name: &str, file: &str) -> Result<(), Box<dyn Error>> {
    let config =
        Config::from_url("jobs", "sqlite:?heartbeat-timeout=3s").with("jobs", "path", file);
    let guard = leasehold::provider(config).get_lease("leader", "jobs", name)?.hold().await?;
    println!("{}", guard.token()?);
    Err(guard.lost().await.into())
}

async fn direct() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let (announce, mut grants) = mpsc::unbounded_channel();
    let mut processes = HashMap::new();
    for name in ["a", "b", "c"] {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(name).arg(folder.path().join("leases.db"));
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().ok_or("no output")?).lines();
        let announce = announce.clone();
        tokio::spawn(async move { announce.send((name, lines.next_line().await.ok()??)).ok() });
        processes.insert(name, process);
    }
    drop(announce);

    let start = Instant::now();
    let say = |text: String| println!("{:4.1}s  {text}", start.elapsed().as_secs_f64());
    say("a, b and c have started; a lease outlives its holder by 3s".to_owned());
    while !processes.is_empty() {
        let (name, token) = grants.recv().await.ok_or("a process ended without the lease")?;
        say(format!("{name} holds the lease, with token {token}"));
        processes.remove(name).ok_or("an unknown process")?.kill().await?;
        say(format!("{name} is killed"));
    }
    Ok(())
}
