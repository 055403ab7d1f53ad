//! Leasehold, its peers and the bare stores, taking turns on the same real servers.

#![allow(clippy::unwrap_used, reason = "a failed step is a failed run")]

mod bare_postgres;
mod chart;
mod curator;
mod floors;
mod heap;
mod locks;
mod peers;
mod report;
mod scenarios;
mod sections;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::report::Report;
use self::scenarios::Scenario;
use self::server::Store;

/// Starts each store on loopback, measures, and prints a table. Build it with --release
#[derive(Parser)]
struct Options {
    /// All by default
    scenarios: Vec<Scenario>,
    /// Only these stores
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Store>,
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
        scenarios::block_on(scenarios::run_holder(url));
    }
    let mut report = Report::default();
    scenarios::run(&options.scenarios, &options.stores, &mut report);
    print!("{report}");
    if let Some(file) = options.chart {
        std::fs::write(file, chart::draw(&report.handovers)).unwrap();
    }
    ExitCode::from(u8::from(options.check && !report.meets_every_target()))
}
