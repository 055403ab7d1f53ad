use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lease_core::{Config, LeaseProvider, parse_duration};

use super::Cluster;
use super::faults::FaultKind;
use super::run::Run;
use crate::history::History;

type Start = Box<dyn Fn(Duration) -> LocalBoxFuture<'static, Cluster>>;

/// The chaos command, for the stores that a program adds.
pub struct Chaos {
    provider: fn(Config) -> LeaseProvider,
    stores: Vec<(String, Start)>,
}

/// Faults on a real cluster, while four processes contend for its leases. The exit status is 1 if a
/// promise was broken
#[derive(Parser)]
enum Command {
    /// Start a store, run the faults, and write STORE.json and STORE.svg
    Run {
        store: String,
        /// Go on until this has passed, and each fault has had its turn
        #[arg(long, default_value = "10m", value_parser = parse_duration)]
        duration: Duration,
        /// The leases' heartbeat-timeout. From 15s on, losing one server must cost no lease
        #[arg(long, default_value = "15s", value_parser = parse_duration)]
        ttl: Duration,
        /// Only these, in this order
        #[arg(long, value_delimiter = ',')]
        faults: Vec<FaultKind>,
        /// The `lease` command of an earlier release, for one more writer and the rolling upgrade
        #[arg(long, value_name = "PROGRAM")]
        earlier: Option<PathBuf>,
        /// The folder for the files
        #[arg(long, default_value = ".")]
        out: PathBuf,
    },
    /// Check a history again, and draw it beside its file
    Check { history: PathBuf },
    #[command(hide = true)]
    Contend,
}

impl Chaos {
    /// Makes a command with no stores yet. Each contender makes its provider with this function.
    pub fn new(provider: fn(Config) -> LeaseProvider) -> Self {
        Self { provider, stores: Vec::new() }
    }

    /// Adds a store. `start` is given the run's `heartbeat-timeout`.
    #[must_use]
    pub fn store<F>(mut self, name: &str, start: impl Fn(Duration) -> F + 'static) -> Self
    where
        F: Future<Output = Cluster> + 'static,
    {
        self.stores.push((name.to_owned(), Box::new(move |ttl| start(ttl).boxed_local())));
        self
    }

    /// Does what the command line says. The program is run again, as the router and as each contender.
    pub fn main(self) -> ExitCode {
        match self.dispatch(Command::parse()) {
            Ok(is_sound) => ExitCode::from(u8::from(!is_sound)),
            Err(error) => {
                eprintln!("{error}");
                ExitCode::from(2)
            }
        }
    }

    fn dispatch(self, command: Command) -> Result<bool, Box<dyn Error>> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        match command {
            Command::Contend => {
                runtime()?.block_on(super::contender::run(self.provider));
                Ok(true)
            }
            Command::Check { history: file } => {
                let failed = |error: &dyn Error| format!("cannot read {file:?}: {error}");
                let text = std::fs::read(&file).map_err(|error| failed(&error))?;
                let history: History =
                    serde_json::from_slice(&text).map_err(|error| failed(&error))?;
                check_and_draw(&history, &file)
            }
            Command::Run { store, duration, ttl, faults, earlier, out } => {
                let Some((_, start)) = self.stores.iter().find(|(name, _)| *name == store) else {
                    let names: Vec<_> = self.stores.iter().map(|(name, _)| name.as_str()).collect();
                    return Err(format!("no store {store:?}; choose {}", names.join(", ")).into());
                };
                std::fs::create_dir_all(&out).map_err(|it| format!("cannot make {out:?}: {it}"))?;
                crate::servers::become_router()
                    .map_err(|error| format!("cannot make a private network: {error}"))?;
                let faults =
                    if faults.is_empty() { FaultKind::value_variants().to_vec() } else { faults };
                let title = format!("{store}, TTL = {ttl:?}");
                let history = runtime()?.block_on(async {
                    let cluster = start(ttl).await;
                    Run { title, cluster, ttl, duration, faults, earlier }.execute().await
                });
                let file = out.join(format!("{store}.json"));
                std::fs::write(&file, serde_json::to_vec(&history)?)?;
                check_and_draw(&history, &file)
            }
        }
    }
}

fn check_and_draw(history: &History, file: &Path) -> Result<bool, Box<dyn Error>> {
    std::fs::write(file.with_extension("svg"), history.timeline())?;
    let violations = history.check();
    for violation in violations.iter().take(10) {
        println!("{violation}");
    }
    println!(
        "{}: {}s, {} faults, {} grants, {} ticks, {} lost, longest gap {:.1?}, {} violations",
        history.title.escape_debug(),
        history.period.1.saturating_sub(history.period.0).as_secs(),
        history.faults.len(),
        history.spans.len(),
        history.ticks.len(),
        history.spans.iter().filter(|span| span.lost_at.is_some()).count(),
        history.longest_gap(),
        violations.len(),
    );
    Ok(violations.is_empty())
}
