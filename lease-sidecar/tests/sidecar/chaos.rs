//! The example on three sidecars and PostgreSQL, under each kind of fault in turn.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use lease_testkit::servers::{Postgres, Scratch};
use lease_testkit::{Link, eventually};
use leasehold::sharding::Shard;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGTERM};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::python::Pod;
use crate::sidecar::send;

/// Callers for each cart. With two, a turn is often open when a fault comes.
const CALLERS: usize = 2;

/// Longer than the TTL, the turn's timeout and two probes.
const PAUSE: Duration = Duration::from_secs(6);

/// What the callers of one cart have been told. Each call adds an item that no other does.
#[derive(Default)]
struct Cart {
    id: String,
    next_item: AtomicUsize,
    /// Each with the number of items that the reply gave.
    acknowledged: Mutex<Vec<(String, usize)>>,
    /// The items of the calls whose status says that nothing was written.
    refused: Mutex<Vec<String>>,
}

impl Cart {
    fn in_shard(shard: u32) -> Self {
        let mut ids = (0..1000).map(|number| format!("cart-{number}"));
        let id = ids.find(|id| Shard::of(id, Pod::SHARDS).id() == shard).unwrap();
        Self { id, ..Self::default() }
    }

    async fn keep_adding(&self, sidecars: [SocketAddr; 3]) {
        let head = format!("POST ~{}/method/add", self.id);
        loop {
            let item = self.next_item.fetch_add(1, SeqCst);
            let call = send(sidecars[item % sidecars.len()], &head, format!("\"{item}\""));
            match timeout(Duration::from_secs(3), call).await.ok().flatten() {
                Some(answer) if answer.status == 200 => {
                    self.acknowledged
                        .lock()
                        .push((item.to_string(), answer.text().parse().unwrap()));
                }
                Some(answer) if [400, 429, 503].contains(&answer.status) => {
                    self.refused.lock().push(item.to_string());
                }
                _ => {}
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn check(&self, items: &[String]) {
        let distinct: HashSet<_> = items.iter().collect();
        assert_eq!(distinct.len(), items.len(), "an item was added twice: {items:?}");
        for (item, count) in self.acknowledged.lock().iter() {
            assert_eq!(items.get(count - 1), Some(item), "an acknowledged item was lost");
        }
        for item in self.refused.lock().iter() {
            assert!(!distinct.contains(item), "the refused item {item} was added");
        }
    }
}

/// Waits until every cart has taken more items.
async fn all_go_on(carts: &[Cart], after: &str) {
    let count = |cart: &Cart| cart.acknowledged.lock().len();
    let before = Vec::from_iter(carts.iter().map(count));
    for (cart, before) in carts.iter().zip(before) {
        eventually(&format!("a cart goes on after {after}"), async || count(cart) > before + 3)
            .await;
    }
}

/// Waits until `pod` has one of the carts, so that a fault there is felt.
async fn hosts_a_cart(pod: &Pod) {
    pod.sidecar.until_ready().await;
    let is_active =
        async || !pod.sidecar.send("GET /v1.0/metadata", "").await.text().contains(r#""count":0"#);
    eventually("the sidecar has a cart", is_active).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_item_is_lost_or_added_twice() {
    let folder = Arc::new(Scratch::new());
    let server = Postgres::shared().await;
    let database = server.database().await;
    let links = [Link::new(), Link::new(), Link::new()];
    let mut pods = Vec::new();
    for link in &links {
        let url = Postgres::url(link.proxy(server.host.address(0)).await, &database);
        let limits = ["--ttl", "4s", "--turn-timeout", "3s", "--probe-timeout", "2s"];
        let flags = [&["--store", &url, "--state", &url], &limits[..]].concat();
        pods.push(Pod::start(&folder, Pod::EXAMPLE, "", &flags));
    }
    let carts: Arc<[Cart]> = (0..Pod::SHARDS).map(Cart::in_shard).collect();
    let sidecars = [0, 1, 2].map(|pod| pods[pod].sidecar.http.address());
    let mut callers = JoinSet::new();
    for index in (0..carts.len()).cycle().take(carts.len() * CALLERS) {
        let carts = Arc::clone(&carts);
        callers.spawn(async move { carts[index].keep_adding(sidecars).await });
    }

    let faults = ["KILL sidecar", "KILL app", "STOP sidecar", "STOP app", "cut", "lost replies"];
    for (index, fault) in faults.into_iter().enumerate() {
        let pod = &mut pods[index % 3];
        let link = &links[index % 3];
        hosts_a_cart(pod).await;
        let process = if fault.ends_with("app") { &mut pod.app } else { &mut pod.sidecar.process };
        if fault.starts_with("KILL") {
            process.end(SIGKILL).await;
            process.start_again();
        } else if fault.starts_with("STOP") {
            process.pause();
            sleep(PAUSE).await;
            process.signal(SIGCONT);
        } else {
            if fault == "cut" {
                link.cut()
            } else {
                link.lose_replies()
            }
            sleep(PAUSE).await;
            link.mend();
        }
        all_go_on(&carts, fault).await;
    }
    for pod in &mut pods {
        hosts_a_cart(pod).await;
        pod.app.signal(SIGTERM);
        assert!(pod.sidecar.process.end(SIGTERM).await.success());
        pod.app.exit().await;
        pod.sidecar.process.start_again();
        pod.app.start_again();
        pod.sidecar.until_ready().await;
    }
    all_go_on(&carts, "a rolling restart").await;
    callers.shutdown().await;

    for cart in carts.iter() {
        let stored = "SELECT value FROM leasehold_actor_entries WHERE key = 'items' AND id = ";
        let stored = server.sql(&database, &format!("{stored}'{}'", cart.id)).await.unwrap();
        cart.check(&serde_json::from_str::<Vec<String>>(&stored).unwrap());
    }
}
