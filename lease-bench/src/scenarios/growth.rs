//! The size of PostgreSQL's tables under steady use, with autovacuum as it comes.

use std::time::{Duration, Instant};

use super::rates::Work;
use crate::report::Report;
use crate::sections::Client;
use crate::server::Server;

/// Autovacuum looks once in this time.
const MINUTE: Duration = Duration::from_secs(60);
const MINUTES: usize = 6;

const BYTES: &str = "
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^leasehold_' AND relkind = 'r'";

pub(super) async fn run(server: &Server, report: &mut Report) {
    let sizes = megabytes_after_each_minute(server).await;
    let shown: Vec<_> = sizes.iter().map(|size| format!("{size:.1}")).collect();
    report.add(
        "PostgreSQL: the tables after each minute of full load",
        format!("{} MB", shown.join(", ")),
        "the second half adds under a quarter",
        sizes[MINUTES - 1] < sizes[MINUTES / 2 - 1] * 1.25,
    );
}

async fn megabytes_after_each_minute(server: &Server) -> Vec<f64> {
    let mut apart = Work::ManyNames.sections(async || Client::ours(server)).await;
    let mut contending = Work::OneName.sections(async || Client::ours(server)).await;
    let mut sizes = Vec::new();
    for _ in 0..MINUTES {
        let start = Instant::now();
        while start.elapsed() < MINUTE {
            Work::ManyNames.measure(&mut apart).await;
            Work::OneName.measure(&mut contending).await;
        }
        sizes.push(server.select_number(BYTES).await / 1e6);
    }
    sizes
}
