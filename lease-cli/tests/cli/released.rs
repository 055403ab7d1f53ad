//! The released `lease` and today's share a lease on every store.
//!
//! `scripts/test` builds the released one, and puts it on the `PATH`.

use std::time::Duration;

use lease_testkit::servers::{Etcd, Kubernetes, Redis, Tenant, Topology, ZooKeeper, unique_name};
use nix::sys::signal::Signal;

use crate::harness::{Harness, LEASE, Running, state_of, until};

const RELEASED: &str = "released-lease";
const TODAY: &str = LEASE;

/// For tests in which a lease must expire.
const SHORT_TTL: Duration = Duration::from_secs(6);
/// Longer than any test waits, so only a release can free the lease.
const LONG_TTL: Duration = Duration::from_secs(120);

/// Notes each earlier job that is still alive. It then ignores TERM, so that it lives for as long
/// as `lease` lets it, or until the file `end-TOKEN` exists.
const JOB: &str = r#"
    for pid in $(cat pids 2>/dev/null); do
        grep -qs '^State:.[^ZX]' /proc/$pid/status && echo $pid >> overlaps
    done
    trap '' TERM
    echo $$ >> pids
    echo $LEASE_TOKEN >> tokens
    i=0; while [ ! -e end-$LEASE_TOKEN ] && [ $((i += 1)) -lt 600 ]; do sleep 0.1; done"#;

fn start_job(harness: &Harness, program: &str, ttl: Duration) -> Running {
    let ttl = format!("{}s", ttl.as_secs());
    let mut command = harness.program(program);
    command.args(["run", "job", "--ttl", &ttl, "--", "sh", "-c", JOB]);
    harness.start(&mut command)
}

/// Passes the lease from each program to the next, which is already waiting when `end_turn` is
/// called. Checks that no two jobs overlap, and that tokens grow.
///
/// Returns the processes whose turn has ended.
fn take_turns(
    harness: &Harness,
    programs: &[&str],
    ttl: Duration,
    end_turn: impl Fn(&Running),
) -> Vec<Running> {
    let mut former_holders = Vec::new();
    let mut holder = start_job(harness, programs[0], ttl);
    harness.await_lines("tokens", 1);

    for (turn, program) in programs.iter().enumerate().skip(1) {
        let waiter = start_job(harness, program, ttl);
        waiter.await_saying("waiting");
        end_turn(&holder);
        harness.await_lines("tokens", turn + 1);
        assert_eq!(harness.lines("overlaps"), [""; 0], "these were alive when {program} took over");
        former_holders.push(holder);
        holder = waiter;
    }
    end_latest_job(harness);
    holder.end().expect(0);

    let tokens: Vec<u64> =
        harness.lines("tokens").iter().map(|line| line.parse().unwrap()).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    former_holders
}

fn end_latest_job(harness: &Harness) {
    let token = harness.lines("tokens").pop().unwrap();
    harness.touch(&format!("end-{token}"));
}

fn assert_all_exit_with(processes: Vec<Running>, code: i32) {
    for process in processes {
        process.end().expect(code);
    }
}

fn each_follows_a_release_in_a_store_that_the_released_one_set_up(harness: &Harness) {
    let holders =
        take_turns(harness, &[RELEASED, TODAY, RELEASED], LONG_TTL, |_| end_latest_job(harness));
    assert_all_exit_with(holders, 0);
}

fn each_follows_a_release_in_a_store_that_todays_set_up(harness: &Harness) {
    let holders =
        take_turns(harness, &[TODAY, RELEASED, TODAY], LONG_TTL, |_| end_latest_job(harness));
    assert_all_exit_with(holders, 0);
}

fn each_waits_while_the_other_sends_heartbeats(harness: &Harness) {
    let holders = take_turns(harness, &[RELEASED, TODAY, RELEASED], SHORT_TTL, |_| {
        let turns = harness.lines("tokens");
        std::thread::sleep(SHORT_TTL * 3 / 2);
        assert_eq!(harness.lines("tokens"), turns, "the waiter took a live holder's lease");
        end_latest_job(harness);
    });
    assert_all_exit_with(holders, 0);
}

fn each_follows_a_crash(harness: &Harness) {
    let crash = |holder: &Running| holder.signal(Signal::SIGKILL);
    take_turns(harness, &[RELEASED, TODAY, RELEASED], SHORT_TTL, crash);
}

/// A stopped holder's job lives until its very deadline, so an early takeover shows as an overlap.
fn each_waits_out_the_deadline_of_a_stopped_holder(harness: &Harness) {
    let holders = take_turns(harness, &[RELEASED, TODAY, RELEASED], SHORT_TTL, |holder| {
        // On SQLite, the holder must not be stopped while it has the file's write lock.
        let file = rusqlite::Connection::open(harness.path("leases.db")).unwrap();
        file.execute_batch("BEGIN IMMEDIATE").unwrap();
        holder.signal(Signal::SIGSTOP);
        until("it has stopped", || state_of(holder.pid()) == Some('T'));
    });
    for holder in &holders {
        holder.signal(Signal::SIGCONT);
    }
    assert_all_exit_with(holders, 76);
}

/// The first waiter is a released one, and the second is today's.
fn todays_eviction_stops_a_released_holder_before_a_waiter_starts(harness: &Harness) {
    let holders = take_turns(harness, &[RELEASED, RELEASED, TODAY], SHORT_TTL, |_| {
        harness.finish(&mut harness.lease("evict job")).expect(0);
    });
    assert_all_exit_with(holders, 76);
}

/// On Kubernetes, only a name that must be mapped shows that the released one has made the object.
fn sweep_removes_what_a_crash_of_the_released_one_has_left(harness: &Harness) {
    let mut command = harness.program(RELEASED);
    command.args(["run", "old/job", "--ttl", "6s", "--", "sh", "-c", JOB]);
    let crashed = harness.start(&mut command);
    harness.await_lines("tokens", 1);
    crashed.signal(Signal::SIGKILL);
    let sweep = || harness.finish(&mut harness.lease("sweep old/")).expect(0).out;
    if !harness.store.starts_with("etcd") {
        until("the record is removed", || sweep() == "removed 1 unused record(s)\n");
    }
    until("nothing is listed", || harness.finish(&mut harness.lease("list --json")).out == "[]\n");
    assert_eq!(sweep(), "removed 0 unused record(s)\n");
}

/// Starts a job of today's `lease` with `option`.
fn start_in_a_mode(harness: &Harness, option: &str, ttl: Duration) -> Running {
    harness.start(&mut harness.job(&format!("{option} --ttl {}s", ttl.as_secs()), JOB))
}

fn released_writer_and_todays_readers_wait_for_each_other(harness: &Harness) {
    let writer = start_job(harness, RELEASED, LONG_TTL);
    harness.await_lines("tokens", 1);
    let readers = [(); 2].map(|()| start_in_a_mode(harness, "--shared", LONG_TTL));
    readers.iter().for_each(|reader| reader.await_saying("waiting"));
    end_latest_job(harness);
    writer.end().expect(0);
    let tokens = harness.await_lines("tokens", 3);
    let overlaps_of_the_readers = harness.lines("overlaps");

    let writer = start_job(harness, RELEASED, LONG_TTL);
    writer.await_saying("waiting");
    for token in &tokens[1..] {
        assert_eq!(harness.lines("tokens"), tokens, "the writer started beside a reader");
        harness.touch(&format!("end-{token}"));
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_writer_follows(harness, writer, &overlaps_of_the_readers, 4);
}

fn released_writer_follows_a_crash_of_todays_permit_holder(harness: &Harness) {
    let holder = start_in_a_mode(harness, "--limit 2", SHORT_TTL);
    harness.await_lines("tokens", 1);
    let writer = start_job(harness, RELEASED, SHORT_TTL);
    writer.await_saying("waiting");
    std::thread::sleep(SHORT_TTL * 5 / 4);
    holder.signal(Signal::SIGKILL);
    assert_writer_follows(harness, writer, &[], 2);
}

/// Checks that the job with this `number` starts alone, and with the highest token.
fn assert_writer_follows(harness: &Harness, writer: Running, overlaps: &[String], number: usize) {
    let tokens = harness.await_lines("tokens", number);
    assert_eq!(harness.lines("overlaps"), overlaps, "these were alive when the writer started");
    assert_eq!(tokens.iter().max_by_key(|it| it.parse::<u64>().unwrap()), tokens.last());
    end_latest_job(harness);
    writer.end().expect(0);
}

#[derive(Clone, Copy)]
enum Store {
    Sqlite,
    Etcd,
    ZooKeeper,
    Redis,
    Kubernetes,
}

/// Runs a case in an empty part of a shared server.
async fn run_on(store: Store, case: fn(&Harness)) {
    let mut harness = Harness::new();
    if let Err(error) = harness.program(RELEASED).arg("--version").output() {
        panic!("cannot run {RELEASED}, which `scripts/released build` makes: {error}");
    }
    let name = unique_name();
    match store {
        Store::Sqlite => {}
        Store::Etcd => {
            let address = Etcd::shared().await.addresses()[0];
            harness.store = format!("etcd://{address}?prefix={name}");
        }
        Store::ZooKeeper => {
            let address = ZooKeeper::shared().await.addresses()[0];
            harness.store = format!("zookeeper://{address}?root=/{name}");
        }
        Store::Redis => {
            let address = Redis::shared(Topology::Standalone).await.addresses()[0];
            harness.store = format!("redis://{address}?prefix={name}&restart-wait=off");
        }
        Store::Kubernetes => {
            let role = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");
            let tenant = Tenant::new(Kubernetes::shared().await, role).await;
            let kubeconfig = tenant.kubeconfig(tenant.cluster.addresses()[0]);
            harness.store = format!("kubernetes://?kubeconfig={kubeconfig}");
        }
    }
    case(&harness);
}

macro_rules! on_each_store {
    ($($case:ident),* $(,)?) => {
        on_each_store!(@store sqlite Sqlite $($case)*);
        on_each_store!(@store etcd Etcd $($case)*);
        on_each_store!(@store zookeeper ZooKeeper $($case)*);
        on_each_store!(@store redis Redis $($case)*);
        on_each_store!(@store kubernetes Kubernetes $($case)*);
    };
    (@store $module:ident $store:ident $($case:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() {
                super::run_on(super::Store::$store, super::$case).await;
            }
        )*}
    };
}

on_each_store!(
    each_follows_a_release_in_a_store_that_the_released_one_set_up,
    each_follows_a_release_in_a_store_that_todays_set_up,
    each_waits_while_the_other_sends_heartbeats,
    each_follows_a_crash,
    each_waits_out_the_deadline_of_a_stopped_holder,
    todays_eviction_stops_a_released_holder_before_a_waiter_starts,
    sweep_removes_what_a_crash_of_the_released_one_has_left,
    released_writer_and_todays_readers_wait_for_each_other,
    released_writer_follows_a_crash_of_todays_permit_holder,
);
