//! Calls to the actors of a test cluster, over HTTP.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lease_testkit::{http, soon};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::test_cluster::Log;

/// Enough for every node to have some.
pub(crate) const ACTORS: usize = 24;

#[derive(Clone)]
pub(crate) struct Caller(pub(crate) Arc<Mutex<Log>>);

impl Caller {
    /// Sends a request to a node. Status 0 is no answer.
    pub(crate) async fn send(&self, node: usize, head: &str, body: &str) -> (u16, String) {
        let Some(server) = self.0.lock().http.get(&node).copied() else {
            return (0, String::new());
        };
        http(server, head, body).await.unwrap_or_default()
    }

    pub(crate) async fn post(&self, node: usize, path: &str, body: &str) -> (u16, String) {
        self.send(node, &format!("POST /v1.0/actors/list/{path}"), body).await
    }

    pub(crate) async fn list(&self, node: usize, actor: impl std::fmt::Display) -> Vec<String> {
        let path = format!("{actor}/method/get");
        let read = async {
            loop {
                match timeout(Duration::from_secs(1), self.post(node, &path, "")).await {
                    Ok((200, list)) => return serde_json::from_str::<Option<_>>(&list).unwrap(),
                    other => {
                        eprintln!("{path} through node {node}: {other:?}");
                        sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        };
        soon("the actor answers", read).await.unwrap_or_default()
    }

    pub(crate) async fn all_answer_through(&self, nodes: &[usize]) {
        for node in nodes {
            join_all((0..ACTORS).map(|actor| self.list(*node, actor))).await;
        }
        // Past the settle delay, so that a node that has come back has its shards.
        sleep(Duration::from_secs(1)).await;
    }
}
