//! Three `test-node` processes, and all that they have reported.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use lease_integration::{NodeConfig, Report, SHARDS};
use lease_testkit::history::{History, Sharing, Span, now};
use lease_testkit::{Link, eventually};
use parking_lot::Mutex;

use crate::store::Store;

pub(crate) struct TestCluster {
    pub(crate) nodes: Vec<Node>,
    pub(crate) log: Arc<Mutex<Log>>,
}

pub(crate) struct Node {
    pub(crate) link: Link,
    /// What its next process starts with.
    pub(crate) config: NodeConfig,
    process: Option<Child>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// By process, job and token.
    spans: HashMap<(u32, String, u64), Span>,
    pub(crate) runs: HashMap<String, Vec<usize>>,
    pub(crate) calls: Vec<(String, Result<(), String>)>,
    pub(crate) http: HashMap<usize, std::net::SocketAddr>,
    pub(crate) ids: HashMap<usize, String>,
}

impl Log {
    fn record(&mut self, node: usize, pid: u32, report: Report) {
        match report {
            Report::Held { job, token, between: (before, after) } => {
                let lease = job.clone();
                let holder = node.to_string();
                let first = Span {
                    sharing: Sharing::Exclusive,
                    lease,
                    holder,
                    token: Some(token),
                    from: after,
                    to: before,
                    lost_at: None,
                };
                self.spans.entry((pid, job, token)).or_insert(first).to = before;
            }
            Report::Ran(call) => self.runs.entry(call).or_default().push(node),
            Report::Called(call, result) => self.calls.push((call, result)),
            Report::Joined(id) => {
                self.ids.insert(node, id);
            }
            Report::Http(address) => {
                self.http.insert(node, address);
            }
        }
    }

    /// Returns the node of each job that has been held since `time`.
    fn hosts(&self, time: Duration) -> HashMap<&str, usize> {
        let recent = self.spans.values().filter(|span| span.to > time);
        recent.map(|span| (span.lease.as_str(), span.holder.parse().unwrap())).collect()
    }
}

impl TestCluster {
    pub(crate) async fn start(store: &Store, timeout: &str, state: Option<String>) -> Self {
        let mut cluster = Self::prepare(store, timeout, state).await;
        for node in ALL {
            cluster.revive(node);
        }
        cluster
    }

    /// Configures the nodes, and starts none.
    pub(crate) async fn prepare(store: &Store, timeout: &str, state: Option<String>) -> Self {
        let mut nodes = Vec::new();
        for _ in ALL {
            let link = Link::new();
            let keys = store.keys(&link, timeout).await;
            let config = NodeConfig { keys, state: state.clone(), ..NodeConfig::default() };
            nodes.push(Node { link, config, process: None });
        }
        Self { nodes, log: Arc::default() }
    }

    pub(crate) fn revive(&mut self, node: usize) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_test-node"));
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let process = self.nodes[node].process.insert(command.spawn().unwrap());
        let output = process.stdout.take().unwrap();
        let pid = process.id();
        let log = Arc::clone(&self.log);
        // Through this thread it is captured, and shown if the test fails.
        let warnings = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            for line in warnings {
                eprintln!("node {node}: {line}");
            }
        });
        let Node { config, process, .. } = &self.nodes[node];
        let config = serde_json::to_string(config).unwrap();
        writeln!(process.as_ref().unwrap().stdin.as_ref().unwrap(), "{config}").unwrap();
        std::thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok);
            for report in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
                log.lock().record(node, pid, report);
            }
        });
    }

    pub(crate) fn signal(&self, node: usize, name: &str) {
        let pid = self.nodes[node].process.as_ref().unwrap().id().to_string();
        let sent =
            Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "sh", name, &pid]).status();
        assert!(sent.unwrap().success());
    }

    pub(crate) fn kill(&mut self, node: usize) {
        if let Some(mut process) = self.nodes[node].process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
        self.log.lock().http.remove(&node);
    }

    pub(crate) async fn restart_gracefully(&mut self, node: usize) {
        self.terminate(node).await;
        self.revive(node);
    }

    pub(crate) async fn terminate(&mut self, node: usize) {
        self.signal(node, "TERM");
        let process = self.nodes[node].process.as_mut().unwrap();
        eventually("the node leaves", async || process.try_wait().unwrap().is_some()).await;
        assert!(process.wait().unwrap().success());
        self.kill(node);
    }

    /// Waits until every job runs on one of `nodes`, each of those has some, and calls are answered. It
    /// gives the singleton's node.
    pub(crate) async fn settle_on(&self, nodes: &[usize]) -> usize {
        let since = now();
        let calls = self.log.lock().calls.len();
        let mut singleton = 0;
        eventually(&format!("all runs on {nodes:?}"), async || {
            let log = self.log.lock();
            let hosts = log.hosts(since.max(now() - Duration::from_secs(1)));
            let is_answered =
                |to| log.calls[calls..].iter().any(|(id, it)| id.starts_with(to) && it.is_ok());
            singleton = hosts.get("singleton").copied().unwrap_or_default();
            hosts.len() == SHARDS as usize + 1
                && HashSet::<&usize>::from_iter(hosts.values()) == HashSet::from_iter(nodes)
                && is_answered("singleton")
                && is_answered("entity")
        })
        .await;
        singleton
    }

    pub(crate) fn history(&self) -> History {
        let expected =
            (0..SHARDS).map(|shard| shard.to_string()).chain(["singleton".to_owned()]).collect();
        History {
            expected,
            spans: self.log.lock().spans.values().cloned().collect(),
            ..History::default()
        }
    }

    pub(crate) fn assert_no_call_ran_twice(&self) {
        let log = self.log.lock();
        assert_eq!(log.runs.iter().find(|(_, runs)| runs.len() > 1), None);
        let is_denied = |result: &Result<(), String>| {
            result.as_ref().is_err_and(|it| it.contains("did not run"))
        };
        assert_eq!(
            log.calls.iter().find(|(id, it)| is_denied(it) && log.runs.contains_key(id)),
            None
        );
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        for node in 0..self.nodes.len() {
            self.kill(node);
        }
    }
}

pub(crate) const ALL: [usize; 3] = [0, 1, 2];

pub(crate) fn all_but(node: usize) -> [usize; 2] {
    [(node + 1) % 3, (node + 2) % 3]
}
