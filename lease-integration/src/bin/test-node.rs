//! A node with a singleton and a shard group, which calls both all the time and reports everything.
//! Or a node with actors.

#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

use std::time::Duration;

use lease_integration::{NodeConfig, Report, SHARDS};
use lease_testkit::history::now;
use leasehold::Config;
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{ActorType, Actors, HostedType, Method, Turn, TurnResult, TypeSettings};
use leasehold::cluster::{CallError, Cluster, ClusterSettings, Job, JobResult};
use leasehold::sharding::{Sharding, ShardingSettings};
use leasehold::singleton::{Singleton, SingletonSettings};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::sleep;

fn report(report: Report) {
    println!("{}", serde_json::to_string(&report).unwrap());
}

/// Reports the job's steps until `serve` has drained.
async fn observed(name: String, job: Job, serve: impl Future<Output = ()>) -> JobResult {
    let token = job.token()?.get();
    let sample = async {
        // It never checks. Being polled at all must prove that the lease was held after the last step.
        loop {
            let before = now();
            tokio::task::yield_now().await;
            report(Report::Held { job: name.clone(), token, between: (before, now()) });
            sleep(Duration::from_millis(40)).await;
        }
    };
    tokio::select! {
        biased;
        () = sample => {}
        () = serve => {}
    }
    Ok(())
}

/// Reports a call. It takes long enough for every handover to meet calls under way.
async fn handle(call: String) {
    report(Report::Ran(call));
    sleep(Duration::from_millis(50)).await;
}

async fn reported(id: String, call: impl Future<Output = Result<(), CallError>>) {
    report(Report::Called(id, call.await.map_err(|error| error.to_string())));
}

async fn run_layers(cluster: &Cluster, config: &Config, terminated: impl Future) {
    let (_singleton, proxy) =
        Singleton::start_with_calls(cluster, SingletonSettings::new("one"), |job, calls| {
            observed("singleton".to_owned(), job, calls.serve(handle))
        })
        .unwrap();
    let (_sharding, router) =
        Sharding::start_with_calls(cluster, group(config), |shard, job, calls| {
            observed(shard.to_string(), job, calls.serve(|(_, call)| handle(call)))
        })
        .await
        .unwrap();

    let mut calls = JoinSet::new();
    let keep_calling = async {
        for number in 0_u64.. {
            let id = |to| format!("{to} {} {number}", cluster.id());
            let proxy = proxy.clone();
            let router = router.clone();
            let one = id("singleton");
            let many = id("entity");
            calls.spawn(reported(one.clone(), async move { proxy.call(one).await }));
            calls.spawn(reported(many.clone(), async move {
                router.call(number.to_string(), many).await
            }));
            sleep(Duration::from_millis(40)).await;
        }
    };
    tokio::select! {
        () = keep_calling => {}
        _ = terminated => {}
    }
    calls.join_all().await;
    cluster.leave().await;
}

/// Defines a type. `add` appends its argument to a list, which `get` gives. `slow` does so after
/// as many milliseconds as it is given. A reminder appends its name.
fn list_type(name: &'static str, settings: TypeSettings) -> HostedType {
    fn append(turn: &Turn, item: String) -> TurnResult {
        let mut list: Vec<String> = turn.get("list")?.unwrap_or_default();
        list.push(item);
        Ok(turn.set("list", &list)?)
    }
    ActorType::new(name, |_| ())
        .settings(settings)
        .method(Method::<_, _>::new(name, "add"), async |_, turn, item| append(&turn, item))
        .method(Method::<_, _>::new(name, "get"), async |_, turn, (): ()| {
            Ok(turn.get::<Vec<String>>("list")?)
        })
        .method(Method::<_, _>::new(name, "slow"), async |_, turn, millis| {
            report(Report::Ran(format!("slow {}", turn.id())));
            sleep(Duration::from_millis(millis)).await;
            append(&turn, "slow".to_owned())
        })
        .method(Method::<_, _>::new(name, "freeze"), async |_, turn, (): ()| {
            // Nothing waits between this and the commit, so no check of the lease stands in its way.
            append(&turn, "frozen".to_owned())?;
            report(Report::Ran("freeze".to_owned()));
            std::process::Command::new("sh").args(["-c", "kill -s STOP $PPID"]).status()?;
            Ok(())
        })
        .on_reminder(async |_, turn, reminder| append(&turn, reminder.name))
        .into()
}

/// Hosts actors until `terminated`.
async fn run_actors(cluster: &Cluster, config: &Config, node: NodeConfig, terminated: impl Future) {
    let mut drain = signal(SignalKind::user_defined1()).unwrap();
    let mut resume = signal(SignalKind::user_defined2()).unwrap();
    let type_settings = TypeSettings::from_config(config, "actor").unwrap();
    let extra_type = node.extra_type.map(|name| &*name.leak());
    let types = ["list"].into_iter().chain(extra_type).map(|name| list_type(name, type_settings));
    let state = leasehold::actors::state::open(&node.state.unwrap()).unwrap();
    let actors = Actors::start(cluster, group(config), state, types).await.unwrap();
    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    let server = HttpServer::start(actors.client(), settings).await.unwrap();
    report(Report::Http(server.address()));

    let follow_signals = async {
        while drain.recv().await.is_some() {
            cluster.drain().await;
            report(Report::Ran("drain".to_owned()));
            resume.recv().await;
            cluster.resume();
        }
    };
    tokio::select! {
        _ = terminated => {}
        () = follow_signals => {}
    }
    server.stop().await;
    cluster.leave().await;
}

fn group(config: &Config) -> ShardingSettings {
    ShardingSettings::from_config(config, "group").unwrap()
}

fn config_of(node: &NodeConfig) -> Config {
    let mut config = Config::new()
        .with("cluster", "name", "test")
        .with("cluster", "use-lease", "store")
        .with("group", "name", "many")
        .with("group", "shards", SHARDS.to_string())
        .with("group", "settle", "300ms")
        .with("actor", "reentrancy", "false");
    for (key, value) in &node.keys {
        config = config.with("store", key, value);
    }
    for (block, key, value) in &node.settings {
        config = config.with(block, key, value);
    }
    config
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_max_level(tracing_subscriber::filter::LevelFilter::WARN).init();
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let node: NodeConfig =
        serde_json::from_str(&std::io::stdin().lines().next().unwrap().unwrap()).unwrap();
    std::thread::spawn(|| {
        // The input ends when the parent does.
        for _line in std::io::stdin().lines() {}
        std::process::exit(1);
    });
    if let Some(limit) = node.open_files {
        setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    let config = config_of(&node);
    let provider = leasehold::provider(config.clone());
    let settings = ClusterSettings::from_config(&config, "cluster").unwrap();
    let cluster = Cluster::listen(&provider, settings).await.unwrap();
    report(Report::Joined(cluster.id().to_string()));
    match node.state {
        Some(_) => run_actors(&cluster, &config, node, terminate.recv()).await,
        None => run_layers(&cluster, &config, terminate.recv()).await,
    }
    provider.shutdown().await.unwrap();
}
