//! On the in-memory store, and but for the proxy on a paused clock.

#![allow(clippy::unwrap_used)]

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings, Job, JobResult};
use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{
    Config, Error, Lease, LeaseProvider, LeaseSettings, LossCallback, MemoryStore, Result,
    async_trait,
};
use lease_singleton::{Phase, Singleton, SingletonSettings};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const T: Duration = Duration::from_secs(120);
const SECOND: Duration = Duration::from_secs(1);

/// A store, and what the jobs on it have done, with the second at which they did.
#[derive(Clone)]
struct Stage {
    store: MemoryStore,
    log: Arc<Mutex<Vec<String>>>,
    start: Instant,
}

struct Node {
    link: MemoryStore,
    cluster: Cluster,
    singleton: Singleton,
}

struct End(Stage, &'static str);

impl Drop for End {
    fn drop(&mut self) {
        self.0.note(self.1, "ends");
    }
}

impl Stage {
    fn new() -> Self {
        Self { store: MemoryStore::new(), log: Arc::default(), start: Instant::now() }
    }

    fn note(&self, node: &str, what: &str) {
        self.log.lock().push(format!("{node} {what} {}", self.start.elapsed().as_secs()));
    }

    fn log(&self) -> String {
        self.log.lock().join(", ")
    }

    /// The node's name is also its role.
    async fn node<F>(
        &self,
        name: &'static str,
        change: fn(&mut SingletonSettings),
        work: impl Fn(Job) -> F + Copy + Send + Sync + 'static,
    ) -> Node
    where
        F: Future<Output = JobResult> + Send + 'static,
    {
        let (link, mut membership) =
            (self.store.separate_link(), ClusterSettings::new("shop", "jobs"));
        membership.roles.push(name.to_owned());
        let cluster = Cluster::join(&link.provider("jobs"), membership).await.unwrap();
        let (mut settings, stage) = (SingletonSettings::new("one"), self.clone());
        change(&mut settings);
        let job = move |job| {
            stage.note(name, "starts");
            let end = End(stage.clone(), name);
            async move { (work(job).await, end).0 }
        };
        let singleton = Singleton::start(&cluster, settings, job).unwrap();
        sleep(SECOND / 100).await;
        Node { link, cluster, singleton }
    }
}

fn usual(_: &mut SingletonSettings) {}

async fn obedient(job: Job) -> JobResult {
    job.stopping().await;
    Ok(())
}

async fn deaf(_: Job) -> JobResult {
    pending().await
}

#[tokio::test(start_paused = true)]
async fn slow_stop_keeps_the_lease_and_then_hands_over_at_once() {
    let stage = Stage::new();
    let slow = async |job: Job| {
        job.stopping().await;
        sleep(T * 3).await;
        assert!(job.check_lease());
        Ok(())
    };
    let a = stage.node("a", |it| it.stop_timeout = T * 4, slow).await;
    let b = stage.node("b", usual, obedient).await;
    let state = |node: &Node| node.singleton.state().borrow().clone();
    assert_eq!((state(&a).phase, state(&b).phase), (Phase::Running, Phase::Waiting));
    assert_eq!(state(&b).holder.as_ref(), Some(a.cluster.id()));

    let meanwhile = async {
        sleep(T).await;
        assert_eq!(state(&a).phase, Phase::Stopping);
    };
    tokio::join!(a.cluster.leave(), meanwhile);
    sleep(SECOND).await;
    assert_eq!(stage.log(), "a starts 0, a ends 360, b starts 360");
    assert_eq!((state(&a).phase, state(&b).holder), (Phase::Ended, Some(b.cluster.id().clone())));
}

#[tokio::test(start_paused = true)]
async fn job_that_does_not_stop_is_aborted_at_the_limit() {
    let stage = Stage::new();
    let (a, _b) = (stage.node("a", usual, deaf).await, stage.node("b", usual, obedient).await);
    drop(a.singleton);
    sleep(T).await;
    assert_eq!(stage.log(), "a starts 0, a ends 30, b starts 30");
}

#[tokio::test(start_paused = true)]
async fn cut_off_job_is_signalled_then_aborted_and_its_node_competes_again() {
    for (is_deaf, end) in [(false, 96), (true, 108)] {
        let stage = Stage::new();
        let a = if is_deaf {
            stage.node("a", usual, deaf).await
        } else {
            stage.node("a", usual, obedient).await
        };
        let b = stage.node("b", usual, obedient).await;
        a.link.hang();
        sleep(T * 2).await;
        a.link.recover();
        sleep(T).await;
        b.singleton.stop().await;
        sleep(SECOND).await;
        assert_eq!(
            stage.log(),
            format!("a starts 0, a ends {end}, b starts 120, b ends 360, a starts 360")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn job_and_its_tasks_take_no_step_after_a_pause() {
    let stage = Stage::new();
    let steps = async |job: Job| {
        let step = async |job: Job| {
            sleep(SECOND).await;
            panic!("a step with the check {}", job.check_lease());
        };
        job.spawn(step(job.clone()));
        step(job).await
    };
    let a = stage.node("a", usual, steps).await;
    a.link.hang();
    tokio::time::advance(T).await;
    sleep(T).await;
    assert_eq!(stage.log(), "a starts 0, a ends 120");
    assert_eq!(a.singleton.state().borrow().failure, None);
}

#[tokio::test(start_paused = true)]
async fn failures_restart_with_back_off_and_success_ends_the_competition() {
    let stage = Stage::new();
    let failing = stage.node("a", usual, async |_| Err("no disk".into())).await;
    sleep(SECOND * 14).await;
    assert_eq!(stage.log().matches("a starts").count(), 4, "after 1, 2 and 4 s: {}", stage.log());
    assert_eq!(failing.singleton.state().borrow().failure.as_deref(), Some("no disk"));
    failing.cluster.leave().await;

    let _panicking = stage.node("b", usual, async |_| panic!("on purpose")).await;
    let done = stage.node("c", usual, async |_| Ok(())).await;
    done.singleton.ended().await;
    sleep(T).await;
    assert!(stage.log().matches("b starts").count() > 4);
    assert_eq!(stage.log().matches("c starts").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn role_and_min_members_say_where_and_when() {
    let stage = Stage::new();
    let rules: fn(&mut SingletonSettings) =
        |it| (it.role, it.min_members) = (Some("b".to_owned()), 3);
    let _nodes = (stage.node("a", rules, obedient).await, stage.node("b", rules, obedient).await);
    sleep(T).await;
    let c = stage.node("c", rules, obedient).await;
    sleep(T).await;
    c.cluster.leave().await;
    sleep(T).await;
    let _d = stage.node("d", rules, obedient).await;
    assert_eq!(stage.log(), "b starts 120, b ends 240, b starts 360");
}

#[tokio::test(start_paused = true)]
async fn job_that_returns_because_its_check_is_false_has_not_finished() {
    let stage = Stage::new();
    let stalls = async |job: Job| {
        // One poll in which the clock jumps, as in a pause.
        futures_util::FutureExt::now_or_never(tokio::time::advance(T));
        assert!(!job.check_lease());
        Ok(())
    };
    let _a = stage.node("a", usual, stalls).await;
    sleep(T * 2).await;
    assert!(stage.log().matches("a starts").count() > 1, "{}", stage.log());
}

#[tokio::test(start_paused = true)]
async fn deleted_record_restarts_it_with_a_higher_token() {
    let stage = Stage::new();
    let _a = stage.node("a", usual, deaf).await;
    assert!(stage.store.lose("shop/singletons/one/lease"));
    sleep(T).await;
    assert_eq!(stage.log(), "a starts 0, a ends 12, a starts 12");
}

/// A lease with nothing but the required methods.
struct Plain(lease_core::LeaseHandle);

#[async_trait]
impl Lease for Plain {
    fn settings(&self) -> &LeaseSettings {
        self.0.settings()
    }

    async fn acquire(&self) -> Result<bool> {
        self.0.acquire().await
    }

    async fn acquire_with_callback(&self, callback: LossCallback) -> Result<bool> {
        self.0.acquire_with_callback(callback).await
    }

    async fn release(&self) -> Result<bool> {
        self.0.release().await
    }

    fn check_lease(&self) -> bool {
        self.0.check_lease()
    }
}

struct PlainClass;

impl LeaseFactory for PlainClass {
    fn open(&self, _: &Block) -> Result<Backend> {
        let inner = MemoryStore::new().provider("inner");
        Ok(Backend::leases(move |it| inner.get_lease(it.name, "inner", it.owner).map(Plain)))
    }
}

#[tokio::test(start_paused = true)]
async fn hand_written_lease_runs_it_and_refuses_what_needs_members() {
    let text =
        "[jobs]\nlease-class = 'plain'\n[one]\nname = 'one'\nuse-lease = 'jobs'\nmin-members = 2";
    let config = Config::from_toml(text).unwrap();
    let mut settings = SingletonSettings::from_config(&config, "one").unwrap();
    let provider = LeaseProvider::new(config).register("plain", PlainClass);
    let cluster = Cluster::join(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    assert!(matches!(
        Singleton::start(&cluster, settings.clone(), deaf),
        Err(Error::Unsupported(_))
    ));
    settings.min_members = 1;
    let singleton = Singleton::start(&cluster, settings, obedient).unwrap();
    singleton.state().wait_for(|state| state.phase == Phase::Running).await.unwrap();
    singleton.stop().await;
}

#[cfg(feature = "transport")]
#[tokio::test]
async fn proxy_buffers_a_thousand_calls_and_refuses_the_next() {
    use futures_util::StreamExt;
    use futures_util::stream::FuturesUnordered;
    use lease_cluster::CallError;
    use lease_singleton::Proxy;

    let store = MemoryStore::new();
    let listen = async || {
        Cluster::listen(&store.provider("jobs"), ClusterSettings::new("shop", "jobs")).await
    };
    let (caller, host, mut settings) =
        (listen().await.unwrap(), listen().await.unwrap(), SingletonSettings::new("one"));
    let proxy = Proxy::<u32, u32>::new(&caller, &settings).unwrap();
    let mut calls: FuturesUnordered<_> = (0..1001).map(|number| proxy.call(number)).collect();
    let refusal = calls.next().await.unwrap().unwrap_err();
    assert!(matches!(&refusal, CallError::Busy(why) if why.contains("`buffer-size`")), "{refusal}");

    settings.calls.call_timeout = SECOND / 10;
    let hasty = Proxy::<u32, u32>::new(&caller, &settings).unwrap();
    assert!(matches!(hasty.call(0).await, Err(CallError::NoHost(_))));

    let _host = Singleton::start_with_calls(&host, settings, async |_, calls| {
        calls.serve(async |number: u32| number).await;
        Ok(())
    })
    .unwrap();
    let replies: std::collections::HashSet<_> = calls.map(Result::unwrap).collect().await;
    assert_eq!(replies.len(), 1000);
    let beside_the_host = Proxy::<u32, u32>::new(&host, &SingletonSettings::new("one")).unwrap();
    assert_eq!(beside_the_host.call(7).await, Ok(7));
}
