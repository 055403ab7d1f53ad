//! Curator's locks, in a Java process that this one starts. `Curator.java` has its protocol.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::server::Server;

const DEBIAN_JARS: [&str; 6] =
    ["zookeeper", "curator-client", "curator-framework", "curator-recipes", "guava", "slf4j-nop"];

pub(crate) struct Curator {
    process: Child,
    counts: Lines<BufReader<ChildStdout>>,
}

impl Curator {
    /// Starts a contender for each of `roles`.
    pub(crate) fn start(server: &Server, name: &str, permits: usize, roles: &[&str]) -> Self {
        let jars = DEBIAN_JARS.map(|jar| format!("/usr/share/java/{jar}.jar")).join(":");
        let mut process = Command::new("java")
            .args(["-cp", &jars, concat!(env!("CARGO_MANIFEST_DIR"), "/src/Curator.java")])
            .args([server.address().to_string(), format!("/{name}"), permits.to_string()])
            .args(roles)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let counts = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, counts }
    }

    /// Lets them contend for `turn`, and returns the changes of hands in a second.
    pub(crate) async fn measure(&mut self, turn: Duration) -> f64 {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{}\n", turn.as_millis()).as_bytes()).await.unwrap();
        let count = self.counts.next_line().await.unwrap();
        let count = count.expect("Curator needs default-jdk-headless and libcurator-recipes-java");
        count.parse::<f64>().unwrap() / turn.as_secs_f64()
    }
}
