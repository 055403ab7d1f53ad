//! The `lease` command.

#[cfg(not(unix))]
compile_error!("the lease command needs Unix processes and signals");

mod args;
mod cluster;
mod evict;
mod exit;
mod inspect;
mod json;
mod man;
mod name;
mod output;
mod run;
mod store;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;

use crate::args::{Action, Args, CronArgs, RunArgs};
use crate::evict::{Choice, Eviction};
use crate::exit::{Exit, Failure};
use crate::output::Format;
use crate::store::Store;

fn main() -> ExitCode {
    if let Some(watchdog) = run::Watchdog::from_environment() {
        return watchdog.run();
    }
    let args = Args::parse();
    let is_quiet = match &args.action {
        Action::Run(RunArgs { job, .. }) | Action::Cron(CronArgs { job, .. }) => job.quiet,
        _ => false,
    };
    output::show_log(if is_quiet { Level::ERROR } else { Level::WARN });
    let exit = perform_blocking(args).unwrap_or_else(Failure::report);
    output::flush();
    exit.finish()
}

fn perform_blocking(args: Args) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(perform(args));
    // A name look-up that hangs must not keep the process.
    runtime.shutdown_background();
    result
}

async fn perform(Args { action, store }: Args) -> Result<Exit, Failure> {
    let store = || Store::open(store);
    let format_of = |json: bool| if json { Format::Json } else { Format::Text };
    match action {
        Action::Run(run) => {
            run.names.iter().try_for_each(|name| name::check(name.as_str()))?;
            run::run(&store()?, run).await
        }
        Action::Cron(cron) => {
            name::check(cron.name.as_str())?;
            run::cron(&store()?, cron).await
        }
        Action::Status { name, json } => {
            let store = store()?;
            name::check_unless_held(&store, &name).await?;
            inspect::status(&store, &name, format_of(json)).await
        }
        Action::List { prefix, json } => {
            let store = store()?;
            let prefix = prefix.unwrap_or_default();
            name::check_prefix_unless_held(&store, &prefix).await?;
            inspect::list(&store, &prefix, format_of(json)).await
        }
        Action::Watch { name, json } => {
            let store = store()?;
            name::check_unless_held(&store, &name).await?;
            inspect::watch(&store, &name, format_of(json)).await
        }
        Action::Evict { name, token, holder, force } => {
            let store = store()?;
            name::check_unless_held(&store, &name).await?;
            let choice = Choice { token, owner: holder };
            let eviction = if force { Eviction::Forced } else { Eviction::Graceful };
            evict::evict(&store, &name, choice, eviction).await
        }
        Action::ForgetTick { name } => inspect::forget_tick(&store()?, &name).await,
        Action::Sweep { prefix } => {
            name::check_prefix(&prefix)?;
            inspect::sweep(&store()?, &prefix).await
        }
        Action::Cluster { name, json } => cluster::show(&store()?, &name, format_of(json)).await,
        Action::Check => inspect::check(&store()?).await,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "lease", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())?;
            Ok(Exit::SUCCESS)
        }
        Action::Man => {
            output::print(man::page()?.trim_end())?;
            Ok(Exit::SUCCESS)
        }
    }
}
