//! Leasehold, its peers and the bare stores, taking turns on the same real servers.

#![allow(clippy::unwrap_used, reason = "a failed step is a failed run")]

mod bare_postgres;
mod caller;
mod chart;
mod curator;
mod delay;
mod echo_app;
mod floors;
mod heap;
mod locks;
mod peers;
mod report;
mod runtime;
mod scenarios;
mod sections;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use self::report::Report;
use self::scenarios::{Conditions, Scenario};
use self::server::Store;

/// Starts each store on loopback, measures, and prints a table. Build it with --profile bench
#[derive(Parser)]
struct Options {
    /// All by default
    scenarios: Vec<Scenario>,
    /// Only these stores
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Store>,
    /// Use Tokio's multi-threaded runtime, as a bare #[tokio::main] does
    #[arg(long)]
    multi_thread: bool,
    /// Add this to each round trip to the store, such as 1ms
    #[arg(long, value_parser = leasehold::parse_duration)]
    delay: Option<Duration>,
    /// Exit with 1 if a target is missed
    #[arg(long)]
    check: bool,
    /// Draw the handover times as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Be the holder that `takeover` kills
    #[arg(long, hide = true)]
    hold: Option<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    #[allow(deprecated, reason = "the peers need a provider, and ring is the one that is linked")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    if let Some(url) = options.hold {
        runtime::block_on(scenarios::run_holder(url));
    }
    let mut report = Report::default();
    let conditions = Conditions { is_multi_thread: options.multi_thread, delay: options.delay };
    scenarios::run(&options.scenarios, &options.stores, conditions, &mut report);
    print!("{report}");
    if let Some(file) = options.chart {
        std::fs::write(file, chart::draw(&report.handovers)).unwrap();
    }
    ExitCode::from(u8::from(options.check && !report.meets_every_target()))
}
