use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use lease_cluster::{
    CallError, CallSettings, Cluster, ClusterSettings, Endpoint, Member, TransportSettings,
};
use lease_core::backend::{Address, Tls};
use lease_core::{MemoryStore, Result};
use lease_testkit::servers::{Certificates, Port};
use lease_testkit::{Link, eventually};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

async fn listen(
    store: &MemoryStore,
    change: impl FnOnce(&mut TransportSettings),
) -> Result<Cluster> {
    let mut settings = ClusterSettings::new("shop", "jobs");
    change(&mut settings.transport);
    Cluster::listen(&store.provider("jobs"), settings).await
}

/// A node that repeats each message as often as it says, and counts its calls.
struct Node {
    cluster: Cluster,
    repeat: Endpoint<(String, usize), String>,
    runs: Arc<AtomicUsize>,
}

impl Node {
    async fn start(store: &MemoryStore, change: impl FnOnce(&mut TransportSettings)) -> Self {
        let cluster = listen(store, change).await.unwrap();
        let runs = Arc::<AtomicUsize>::default();
        let mut repeat = Endpoint::new(&cluster, "re/peat ?", CallSettings::default()).unwrap();
        let counter = Arc::clone(&runs);
        let handler = move |(text, times): (String, usize)| {
            counter.fetch_add(1, SeqCst);
            assert!(text != "panic");
            async move { text.repeat(times) }
        };
        repeat.serve(handler).unwrap();
        Self { cluster, repeat, runs }
    }

    async fn member(&self) -> Member {
        self.cluster
            .members()
            .await
            .unwrap()
            .into_iter()
            .find(|it| it.id == *self.cluster.id())
            .unwrap()
    }

    async fn call(&self, other: &Self, text: &str, times: usize) -> Result<String, CallError> {
        self.repeat.call(&other.member().await, &(text.to_owned(), times)).await
    }
}

fn tls(certificates: &Certificates) -> Option<Tls> {
    let pem = |name| std::fs::read_to_string(certificates.file(name)).unwrap().into();
    Some(Tls::new(Some(pem("ca.pem")), Some((pem("server.pem"), pem("server.key")))))
}

#[tokio::test]
async fn call_without_the_secret_is_refused_and_harms_nothing() {
    let store = MemoryStore::new();
    let with = |secret: Option<&'static str>| {
        Node::start(&store, move |it| it.secret = secret.map(Into::into))
    };
    let host = with(Some("right")).await;
    let trusted = with(Some("right")).await;
    for untrusted in [with(None).await, with(Some("wrong")).await] {
        let refusal = untrusted.call(&host, "a", 1).await.unwrap_err();
        assert!(
            matches!(&refusal, CallError::Refused(why) if why.contains("`secret`")),
            "{refusal}"
        );
    }
    let mut raw = TcpStream::connect(host.member().await.address.unwrap()).await.unwrap();
    raw.write_all(b"POST / HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(host.runs.load(SeqCst), 0);
    assert_eq!(trusted.call(&host, "a", 2).await.unwrap(), "aa");
}

#[tokio::test]
async fn oversized_message_is_refused_at_either_end_and_harms_nothing() {
    let store = MemoryStore::new();
    let small = Node::start(&store, |it| it.max_message_size = 1000).await;
    let large = Node::start(&store, |_| {}).await;
    let big = "x".repeat(3 << 20);
    assert!(matches!(large.call(&small, &big, 1).await, Err(CallError::TooLarge(_))));
    assert!(matches!(small.call(&large, &big, 1).await, Err(CallError::TooLarge(_))));
    assert_eq!(small.runs.load(SeqCst) + large.runs.load(SeqCst), 0);
    // These have run, and only their replies are too large.
    assert!(large.call(&small, "x", 5000).await.unwrap_err().may_have_run());
    assert!(small.call(&large, "x", 5000).await.unwrap_err().may_have_run());
    assert_eq!(large.call(&small, "a", 1).await.unwrap(), "a");
    assert_eq!(large.call(&large, &big, 1).await.unwrap(), big);
}

#[tokio::test]
async fn wrong_type_and_panic_fail_only_their_call() {
    let node = Node::start(&MemoryStore::new(), |_| {}).await;
    let other =
        Endpoint::<u8, u8>::new(&node.cluster, "re/peat ?", CallSettings::default()).unwrap();
    assert!(matches!(other.call(&node.member().await, &1).await, Err(CallError::Refused(_))));
    assert!(node.call(&node, "panic", 1).await.unwrap_err().to_string().contains("panicked"));
    assert_eq!(node.call(&node, "a", 1).await.unwrap(), "a");
}

#[tokio::test]
async fn unsafe_listeners_are_refused() {
    let store = MemoryStore::new();
    let refusal = async |secret: Option<&str>| {
        let change = |it: &mut TransportSettings| {
            it.listen = "0.0.0.0:0".parse().unwrap();
            it.secret = secret.map(Into::into);
        };
        listen(&store, change).await.unwrap_err().to_string()
    };
    assert!(refusal(None).await.contains("`secret` must be set"));
    assert!(refusal(Some("s")).await.contains("`advertise`"));
    let outside = listen(&store, |it| it.advertise = Address::parse("node-1.example", 0)).await;
    assert!(outside.unwrap_err().to_string().contains("`secret` must be set"));
    let only_previous = listen(&store, |it| it.previous_secret = Some("s".into())).await;
    assert!(only_previous.unwrap_err().to_string().contains("`secret` is not"));
    let empty = listen(&store, |it| it.secret = Some("".into())).await.unwrap_err();
    assert!(empty.to_string().contains("`secret` is empty"));
    let usual = Node::start(&store, |_| {}).await.member().await;
    assert!(usual.address.unwrap().starts_with("127.0.0.1:"));
}

fn tls_from(files: &Certificates, authority: &str, certificate: &str) -> Option<Tls> {
    let pem = |name| files.read(name).into();
    Some(Tls::new(Some(pem(authority)), Some((pem(certificate), pem("server.key")))))
}

#[tokio::test]
async fn tls_works_with_one_self_signed_certificate_for_all_nodes() {
    let store = MemoryStore::new();
    let tls = tls_from(&Certificates::new(), "self-signed-ca.pem", "self-signed-ca.pem");
    let host = Node::start(&store, |it| it.tls = tls.clone()).await;
    let trusted = Node::start(&store, |it| it.tls = tls).await;
    assert_eq!(trusted.call(&host, "a", 1).await.unwrap(), "a");
}

#[tokio::test]
async fn tls_explains_a_certificate_that_cannot_be_used() {
    let store = MemoryStore::new();
    let files = Certificates::new();
    let version_1 = listen(&store, |it| it.tls = tls_from(&files, "ca.pem", "server-v1.pem")).await;
    assert!(version_1.unwrap_err().to_string().contains("version 1"));

    let host = Node::start(&store, |it| it.tls = tls_from(&files, "ca.pem", "expired.pem")).await;
    let caller = Node::start(&store, |it| it.tls = tls(&files)).await;
    let error = caller.call(&host, "a", 1).await.unwrap_err();
    assert!(error.to_string().contains("has expired"), "{error}");
}

#[tokio::test]
async fn tls_admits_only_the_same_authority() {
    let store = MemoryStore::new();
    let ours = Certificates::new();
    let theirs = Certificates::new();
    let host = Node::start(&store, |it| it.tls = tls(&ours)).await;
    for other in [None, tls(&theirs)] {
        let untrusted = Node::start(&store, |it| it.tls = other).await;
        assert!(!untrusted.call(&host, "a", 1).await.unwrap_err().may_have_run());
    }
    let trusted = Node::start(&store, |it| it.tls = tls(&ours)).await;
    assert_eq!(
        (trusted.call(&host, "a", 1).await.unwrap().as_str(), host.runs.load(SeqCst)),
        ("a", 1)
    );
}

#[tokio::test]
async fn advertised_address_is_used_and_a_lost_reply_is_in_doubt() {
    let store = MemoryStore::new();
    let port = Port::reserve();
    let link = Link::new();
    let outside = Address::parse(&link.proxy(port.address()).await.to_string(), 0);
    let host = Node::start(&store, |it| {
        it.listen = port.address();
        it.advertise = outside;
    })
    .await;
    let caller = Node::start(&store, |_| {}).await;
    caller.call(&host, "a", 1).await.unwrap();

    link.lose_replies();
    let cut_once_it_has_run = async {
        eventually("it runs", async || host.runs.load(SeqCst) == 2).await;
        link.cut();
    };
    let (lost, ()) = tokio::join!(caller.call(&host, "a", 1), cut_once_it_has_run);
    assert!(lost.unwrap_err().may_have_run());
    assert!(matches!(caller.call(&host, "a", 1).await, Err(CallError::NoHost(_))));
    link.mend();
    caller.call(&host, "a", 1).await.unwrap();
    assert_eq!(host.runs.load(SeqCst), 3);
}

#[tokio::test]
async fn longest_call_timeout_works() {
    let node = Node::start(&MemoryStore::new(), |_| {}).await;
    let mut settings = CallSettings::default();
    settings.call_timeout = Duration::MAX;
    let mut echo = Endpoint::<u8, u8>::new(&node.cluster, "echo", settings).unwrap();
    echo.serve(async |number| number).unwrap();
    assert_eq!(echo.call(&node.member().await, &7).await, Ok(7));
}

#[tokio::test]
async fn calls_have_a_deadline_and_a_bound() {
    let node = Node::start(&MemoryStore::new(), |_| {}).await;
    let mut bounded = CallSettings::default();
    let mut short_timeout = CallSettings::default();
    bounded.max_calls = 2;
    short_timeout.call_timeout = Duration::from_millis(100);
    let [mut host, short_timeout, long_timeout] = [bounded, short_timeout, CallSettings::default()]
        .map(|settings| Endpoint::<(), ()>::new(&node.cluster, "wait", settings).unwrap());
    let permits = Arc::new(Semaphore::new(0));
    let member = node.member().await;
    let waiting = Arc::clone(&permits);
    host.serve(move |()| futures_util::FutureExt::map(Arc::clone(&waiting).acquire_owned(), drop))
        .unwrap();

    // They run on after their callers have given up, and so fill the host.
    eventually("two calls run", async || {
        assert!(short_timeout.call(&member, &()).await.is_err());
        Arc::strong_count(&permits) == 4
    })
    .await;
    assert!(matches!(long_timeout.call(&member, &()).await, Err(CallError::Busy(_))));
    permits.add_permits(1);
    eventually("there is room again", async || long_timeout.call(&member, &()).await.is_ok()).await;
}

#[tokio::test]
async fn node_that_leaves_under_load_leaves_no_call_in_doubt() {
    let store = MemoryStore::new();
    let caller = Node::start(&store, |_| {}).await;
    for _ in 0..20 {
        let host = Node::start(&store, |_| {}).await;
        let member = host.member().await;
        let message = ("a".to_owned(), 1);
        let keep_calling = async |_| {
            for answered in 0.. {
                if let Err(error) = caller.repeat.call(&member, &message).await {
                    assert!(!error.may_have_run(), "{error}");
                    return answered;
                }
            }
            unreachable!()
        };
        let leave = async {
            eventually("calls run", async || host.runs.load(SeqCst) > 50).await;
            host.cluster.leave().await;
        };
        let (answered, ()) = tokio::join!(join_all((0..20).map(keep_calling)), leave);
        assert_eq!(answered.iter().sum::<usize>(), host.runs.load(SeqCst));
    }
}

/// Passes connections on to `target`, and keeps all that its callers send.
async fn record_traffic(target: std::net::SocketAddr) -> (Address, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = Address::parse(&listener.local_addr().unwrap().to_string(), 0).unwrap();
    let traffic = Arc::<Mutex<Vec<u8>>>::default();
    let recorded = Arc::clone(&traffic);
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let (mut from_caller, mut to_caller) = near.into_split();
            let (mut from_host, mut to_host) =
                TcpStream::connect(target).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_host, &mut to_caller).await });
            let recorded = Arc::clone(&recorded);
            tokio::spawn(async move {
                let mut buffer = [0; 4096];
                while let Ok(count @ 1..) = from_caller.read(&mut buffer).await {
                    recorded.lock().extend(&buffer[..count]);
                    let _ = to_host.write_all(&buffer[..count]).await;
                }
            });
        }
    });
    (address, traffic)
}

#[tokio::test]
async fn secret_alone_encrypts_the_calls() {
    for (secret, is_readable) in [(None, true), (Some("hunter2"), false)] {
        let store = MemoryStore::new();
        let port = Port::reserve();
        let (outside, traffic) = record_traffic(port.address()).await;
        let host = Node::start(&store, |it| {
            it.listen = port.address();
            it.advertise = Some(outside);
            it.secret = secret.map(Into::into);
        })
        .await;
        let caller = Node::start(&store, |it| it.secret = secret.map(Into::into)).await;
        assert_eq!(caller.call(&host, "card number", 1).await.unwrap(), "card number");
        assert_eq!(String::from_utf8_lossy(&traffic.lock()).contains("card number"), is_readable);
    }
}

#[tokio::test]
async fn node_with_two_secrets_works_with_nodes_that_have_either() {
    for certificates in [None, tls(&Certificates::new())] {
        let store = MemoryStore::new();
        let with = async |secret: &str, previous: Option<&str>| {
            let change = |it: &mut TransportSettings| {
                it.secret = Some(secret.into());
                it.previous_secret = previous.map(Into::into);
                it.tls = certificates.clone();
            };
            Node::start(&store, change).await
        };
        let old = with("old", None).await;
        let both = with("new", Some("old")).await;
        let new = with("new", None).await;
        for (from, to) in [(&old, &both), (&both, &old), (&new, &both), (&both, &new)] {
            assert_eq!(from.call(to, "a", 1).await.unwrap(), "a");
        }
        assert!(matches!(old.call(&new, "a", 1).await, Err(CallError::Refused(_))));
    }
}

#[tokio::test]
async fn newcomer_that_cannot_be_called_is_unhealthy_from_its_start() {
    let store = MemoryStore::new();
    let first = Node::start(&store, |it| it.secret = Some("right".into())).await;
    let wrong_secret = Node::start(&store, |it| it.secret = Some("wrong".into())).await;
    assert!(wrong_secret.member().await.problems[0].contains("`secret`"));
    wrong_secret.cluster.leave().await;

    let closed = Port::reserve();
    let wrong_address = Node::start(&store, |it| {
        it.secret = Some("right".into());
        it.advertise = Address::parse(&closed.address().to_string(), 0);
    })
    .await;
    let health = wrong_address.cluster.health().borrow().to_string();
    assert!(health.contains(&format!("cannot reach {}", closed.address())), "{health}");
    assert!(first.cluster.health().borrow().is_ready());
}
