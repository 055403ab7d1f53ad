//! The examples that form a cluster, on SQLite.

use std::collections::HashSet;
use std::process::Stdio;

use lease_testkit::servers::Scratch;
use lease_testkit::soon;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

struct Node(Child, Lines<BufReader<ChildStdout>>);

impl Node {
    fn start(program: &str, folder: &Scratch, options: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.args(["--store", "sqlite:leases.db", "--listen", "127.0.0.1:0"]).args(options);
        command.env_clear().current_dir(folder.join("")).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    /// The rest of the next line that starts so.
    async fn prints(&mut self, start: &str) -> String {
        let find = async {
            loop {
                if let Some(rest) =
                    self.1.next_line().await.unwrap().expect(start).strip_prefix(start)
                {
                    return rest.to_owned();
                }
            }
        };
        soon(start, find).await
    }

    async fn terminate(&mut self) {
        let pid = self.0.id().unwrap().to_string();
        Command::new("sh").args(["-c", "kill $1", "sh", &pid]).status().await.unwrap();
        assert!(soon("it ends", self.0.wait()).await.unwrap().success());
    }
}

#[tokio::test]
async fn time_singleton() {
    let folder = Scratch::new();
    let start = || Node::start(env!("CARGO_BIN_EXE_time-singleton"), &folder, &[]);
    let mut a = start();
    let first: u64 = a.prints("singleton started token=").await.parse().unwrap();
    let mut b = start();
    assert!(b.prints("sync: ").await.parse::<u64>().unwrap() > 1_600_000_000_000);
    a.terminate().await;
    a.prints("singleton stopped").await;
    assert!(b.prints("singleton started token=").await.parse::<u64>().unwrap() > first);
    b.prints("sync: ").await;
}

#[tokio::test]
async fn sharded_workers() {
    let folder = Scratch::new();
    let start = || Node::start(env!("CARGO_BIN_EXE_sharded-workers"), &folder, &[]);
    let mut a = start();
    let mut on_a = HashSet::new();
    let mut on_b = HashSet::new();
    let id = |line: String| line.split_once(" token=").unwrap().0.to_owned();
    while on_a.len() < 256 {
        on_a.insert(id(a.prints("shard started id=").await));
    }
    let mut b = start();
    assert!(on_a.contains(&a.prints("shard stopped id=").await));
    a.terminate().await;
    while on_b != on_a {
        on_b.insert(id(b.prints("shard started id=").await));
    }
}

async fn counters(folder: &Scratch) -> (Node, std::net::SocketAddr) {
    let options = ["--state", "sqlite:state.db", "--http", "127.0.0.1:0"];
    let mut node = Node::start(env!("CARGO_BIN_EXE_counter-actors"), folder, &options);
    let address = node.prints("listening on http://").await.parse().unwrap();
    (node, address)
}

#[tokio::test]
async fn counter_actors() {
    let folder = Scratch::new();
    let call = async |server, method| {
        lease_testkit::http(server, &format!("POST /v1.0/actors/counter/a/method/{method}"), "")
            .await
            .unwrap()
    };
    let (mut a, first) = counters(&folder).await;
    assert_eq!(call(first, "increment").await, (200, r#"{"value":1}"#.to_owned()));
    let (_b, second) = counters(&folder).await;
    assert_eq!(call(second, "increment").await.1, r#"{"value":2}"#);
    a.terminate().await;
    assert_eq!(call(second, "get").await.1, r#"{"value":2}"#);
}

#[tokio::test]
async fn orders() {
    let folder = Scratch::new();
    let start = async |version| {
        let options =
            ["--state", "sqlite:state.db", "--http", "127.0.0.1:0", "--app-version", version];
        let mut node = Node::start(env!("CARGO_BIN_EXE_orders"), &folder, &options);
        let address = node.prints("listening on http://").await.parse().unwrap();
        (node, address)
    };
    let add = async |server, product| {
        lease_testkit::http(server, "POST /v1.0/actors/order/1/method/add", product).await.unwrap()
    };
    let (mut old, first) = start("1.9").await;
    assert_eq!(add(first, r#""tea""#).await, (200, "350".to_owned()));
    let (status, refusal) = add(first, r#""gold""#).await;
    assert!(status == 422 && refusal.contains(r#""error":{"UnknownProduct":"gold"}"#), "{refusal}");

    let (_new, second) = start("1.10").await;
    old.terminate().await;
    assert_eq!(add(second, r#""coffee""#).await.1, "770");
}

#[cfg(feature = "dapr-client")]
async fn run_python(script: &str, variable: &str, value: String) {
    let mut python =
        Command::new(std::env::var_os("LEASE_TEST_PYTHON").unwrap_or("python3".into()));
    python.args(["-c", script]).env_clear().env(variable, value).kill_on_drop(true);
    python.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let output = soon("the script ends", python.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[cfg(feature = "dapr-client")]
#[tokio::test]
async fn daprs_python_client_can_call() {
    let folder = Scratch::new();
    let (_node, address) = counters(&folder).await;
    let endpoint = format!("http://{address}");
    run_python(include_str!("dapr_client.py"), "DAPR_HTTP_ENDPOINT", endpoint).await;
}

#[cfg(feature = "dapr-client")]
#[tokio::test]
async fn daprs_grpc_client_can_call() {
    let folder = Scratch::new();
    let port = lease_testkit::servers::Port::reserve();
    let address = port.address().to_string();
    let options = ["--state", "sqlite:state.db", "--http", "127.0.0.1:0", "--grpc", &address];
    let mut node = Node::start(env!("CARGO_BIN_EXE_counter-actors"), &folder, &options);
    node.prints("listening on").await;
    run_python(include_str!("dapr_grpc_client.py"), "DAPR_GRPC_ENDPOINT", address).await;
}
