//! A process that takes leases, and reports each check that was true.

use std::time::{Duration, SystemTime};

use lease_core::{Config, LeaseGuard, LeaseHandle, LeaseProvider, Leases, Mode, TickGuard};
use tokio::time::sleep;

use super::lease_command::LeaseCommand;
use super::report::{
    BLOCK, BUSY, ContenderConfig, Interface, MIXED, PERMITS, Report, Role, STEADY,
};
use crate::history::{Sharing, now};

const LIMIT: usize = 2;

pub(super) async fn run(provider: fn(Config) -> LeaseProvider) {
    let line = std::io::stdin().lines().next().unwrap().unwrap();
    let ContenderConfig { file, balanced, earlier, role, has_job } =
        serde_json::from_str(&line).unwrap();
    std::thread::spawn(|| {
        // The input ends when the parent does.
        for _line in std::io::stdin().lines() {}
        std::process::exit(0);
    });
    if !balanced.is_empty() {
        super::balancer::start(balanced).await;
    }
    Report::WallClock(SystemTime::now()).send();
    if let Some(program) = earlier.filter(|_| role != Role::Library) {
        let command = LeaseCommand { program, config: file.clone() };
        command.keep_running(MIXED, Duration::from_secs(2));
        if role == Role::NotUpgraded {
            command.keep_running(STEADY, Duration::from_secs(1));
            command.keep_running(BUSY, Duration::from_millis(300));
            return std::future::pending().await;
        }
    }
    let leases = provider(Config::from_file(&file).unwrap()).leases(BLOCK).unwrap();
    let exclusive = async |name| contend(leases.lease(name).unwrap()).await;
    let in_modes = async {
        // A store without side records has only the exclusive leases.
        let Ok(permit) = leases.semaphore(PERMITS, LIMIT) else { return };
        tokio::join!(contend(permit), read_and_write(&leases), run_job(&leases, has_job));
    };
    tokio::join!(exclusive(STEADY), exclusive(BUSY), in_modes);
}

async fn contend(lease: LeaseHandle) {
    loop {
        take_a_turn(&lease).await;
    }
}

async fn read_and_write(leases: &Leases) {
    let reader = leases.shared(MIXED).unwrap();
    let writer = leases.lease(MIXED).unwrap();
    loop {
        take_a_turn(if fastrand::u8(..5) == 0 { &writer } else { &reader }).await;
        // A writer outside the queue needs to find the lease free now and then.
        sleep(Duration::from_millis(fastrand::u64(..1500))).await;
    }
}

async fn run_job(leases: &Leases, has_job: bool) {
    let cron = leases.cron("job", "1s").unwrap();
    let report = async |guard: &TickGuard| Report::Tick(guard.tick()).send();
    while has_job && let Err(error) = cron.run(report).await {
        eprintln!("job: {error}");
        sleep(Duration::from_secs(1)).await;
    }
}

async fn take_a_turn(lease: &LeaseHandle) {
    let name = lease.settings().name.to_string();
    let guard = match lease.hold().await {
        Ok(guard) => guard,
        Err(error) => {
            eprintln!("{name}: {error}");
            return sleep(Duration::from_secs(1)).await;
        }
    };
    let end = (name != STEADY).then(|| now() + Duration::from_millis(fastrand::u64(50..500)));
    // On a thread of its own, so that after a pause the check need not wait for any task.
    let held = tokio::task::spawn_blocking(move || (sample(&guard, end), guard));
    let (lost_at, _guard) = held.await.unwrap();
    Report::Ended { lease: name, interface: Interface::Library, lost_at }.send();
}

/// Checks until `end`. If the grant is lost first, it says when.
fn sample(guard: &LeaseGuard, end: Option<Duration>) -> Option<Duration> {
    let lease = guard.settings().name.to_string();
    let token = guard.token().ok().map(u64::from);
    let sharing = match guard.settings().mode {
        Mode::Exclusive => Sharing::Exclusive,
        mode => mode.limit().map_or(Sharing::Shared, Sharing::Permits),
    };
    loop {
        let before = now();
        let is_held = guard.check_lease();
        let after = now();
        if !is_held {
            return Some(after);
        }
        let interface = Interface::Library;
        Report::Held { lease: lease.clone(), interface, sharing, token, before, after }.send();
        if end.is_some_and(|end| end <= after) {
            return None;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
