//! Actor state and reminders that the released version wrote open whole.
//!
//! The writer is the released example `counter-actors`, which `scripts/test` builds and puts on the
//! `PATH`. The reader has the same cluster, group and actor type, on today's crates.

#![allow(clippy::unwrap_used)]

use std::net::SocketAddr;
use std::process::Stdio;

use lease_testkit::servers::{Postgres, Scratch};
use lease_testkit::{eventually, http, soon};
use leasehold::actors::http::{HttpServer, HttpSettings};
use leasehold::actors::{ActorType, Actors};
use leasehold::cluster::{Cluster, ClusterSettings};
use leasehold::sharding::ShardingSettings;
use leasehold::{Config, LeaseProvider};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// The HTTP API of a node that hosts the actor type `counter`.
#[derive(Clone, Copy)]
struct Api(SocketAddr);

impl Api {
    /// Sends a request that must succeed, and returns the body. An empty one is `null`.
    async fn send(self, verb: &str, path: &str, body: &str) -> Value {
        let head = format!("{verb} /v1.0/actors/counter/{path}");
        let (status, body) = http(self.0, &head, body).await.unwrap();
        assert!(matches!(status, 200 | 204), "{head}: {status} {body}");
        if body.is_empty() { Value::Null } else { serde_json::from_str(&body).unwrap() }
    }

    async fn get(self, path: &str) -> Value {
        self.send("GET", path, "").await
    }

    async fn set_value(self, actor: &str, key: &str, value: &Value) {
        let upsert = json!([{"operation": "upsert", "request": {"key": key, "value": value}}]);
        self.send("POST", &format!("{actor}/state"), &upsert.to_string()).await;
    }

    async fn set_reminder(self, actor: &str, name: &str, reminder: &Value) {
        self.send("POST", &format!("{actor}/reminders/{name}"), &reminder.to_string()).await;
    }
}

async fn start_released_node(store: &str, state: &str) -> (Child, Api) {
    let mut command = Command::new("released-counter-actors");
    command.args(["--store", store, "--state", state, "--http", "127.0.0.1:0"]);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.stdout(Stdio::piped()).kill_on_drop(true);
    let mut node = command.spawn().expect("`scripts/released build` has made the program");

    let mut lines = BufReader::new(node.stdout.as_mut().unwrap()).lines();
    let line = soon("the released node listens", lines.next_line()).await.unwrap().unwrap();
    let address = line.strip_prefix("listening on http://").unwrap().parse().unwrap();
    (node, Api(address))
}

async fn stop_released_node(mut node: Child) {
    let pid = node.id().unwrap().to_string();
    Command::new("sh").args(["-c", "kill $1", "sh", &pid]).status().await.unwrap();
    assert!(soon("the released node ends", node.wait()).await.unwrap().success());
}

/// Starts actors whose reminders store their own name under the key `reminded`.
async fn start_todays_node(provider: &LeaseProvider, state: &str) -> (Cluster, Actors, HttpServer) {
    let counter = ActorType::new("counter", |_| ())
        .on_reminder(async |_, turn, reminder| Ok(turn.set("reminded", &reminder.name)?));
    let cluster = Cluster::listen(provider, ClusterSettings::new("counters", "store")).await;
    let cluster = cluster.unwrap();
    let state = leasehold::actors::state::open(state).unwrap();
    let group = ShardingSettings::new("counters");
    let actors = Actors::start(&cluster, group, state, [counter.into()]).await.unwrap();

    let mut settings = HttpSettings::default();
    settings.listen.set_port(0);
    let server = HttpServer::start(actors.client(), settings).await.unwrap();
    (cluster, actors, server)
}

/// Writes values and reminders. Returns each path that reads one, with the released node's answer.
async fn write_samples(api: Api, actors: &[String]) -> Vec<(String, Value)> {
    let mut samples = Vec::new();
    for actor in actors {
        let values = [
            ("number", json!(u64::MAX)),
            ("text", json!("quote \" backslash \\ line \n é 日本")),
            ("nested", json!({"actor": actor, "list": [1.5, null, [], {}]})),
        ];
        for (key, value) in values {
            api.set_value(actor, key, &value).await;
            samples.push((format!("{actor}/state/{key}"), value));
        }

        let reminders = [
            ("once", json!({"dueTime": "2100-01-01T00:00:00Z", "data": {"actor": actor}})),
            ("limited", json!({"dueTime": "24h", "period": "R5/PT1H", "ttl": "48h"})),
        ];
        for (name, reminder) in reminders {
            api.set_reminder(actor, name, &reminder).await;
            let path = format!("{actor}/reminders/{name}");
            let shown = api.get(&path).await;
            assert_eq!(shown["dueTime"], reminder["dueTime"]);
            samples.push((path, shown));
        }
    }
    samples
}

async fn assert_opens_whole(folder: &Scratch, state: &str) {
    let store = format!("sqlite://{}", folder.join("leases.db").display());
    // Enough to fall in several shards. The last id is "é 日本".
    let mut actors: Vec<_> = (0..8).map(|number| format!("actor-{number}")).collect();
    actors.push("%C3%A9%20%E6%97%A5%E6%9C%AC".to_owned());

    let (released_node, api) = start_released_node(&store, state).await;
    let samples = write_samples(api, &actors).await;
    for actor in &actors {
        api.set_reminder(actor, "often", &json!({"period": "1s"})).await;
    }
    stop_released_node(released_node).await;

    let provider = leasehold::provider(Config::from_url("store", store));
    let (cluster, _actors, server) = start_todays_node(&provider, state).await;
    let api = Api(server.address());
    for actor in &actors {
        let path = format!("{actor}/state/reminded");
        eventually("the reminder runs", async || api.get(&path).await == "often").await;
    }
    // Those turns have rewritten each actor, and must have kept the rest of it.
    for (path, expected) in samples {
        let mut shown = api.get(&path).await;
        // Today's answer for a reminder also names its actor.
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|name, _| name != "actorID" && name != "actorType");
        }
        assert_eq!(shown, expected, "{path}");
    }

    server.stop().await;
    cluster.leave().await;
    provider.shutdown().await.unwrap();
}

#[tokio::test]
async fn released_state_opens_whole_in_sqlite() {
    let folder = Scratch::new();
    let state = format!("sqlite://{}", folder.join("state.db").display());
    assert_opens_whole(&folder, &state).await;
}

#[tokio::test]
async fn released_state_opens_whole_in_postgres() {
    let postgres = Postgres::start().await;
    let state = Postgres::url(postgres.host.address(0), &postgres.database().await);
    assert_opens_whole(&Scratch::new(), &state).await;
}
