//! On the in-memory store, and but for the proxy on a paused clock.

#![allow(clippy::unwrap_used)]

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lease_cluster::{Cluster, ClusterSettings, Job, JobResult};
use lease_core::backend::{Backend, Block, LeaseFactory};
use lease_core::{
    Config, Error, Lease, LeaseProvider, LeaseSettings, Leases, LossCallback, MemoryStore, Result,
    async_trait,
};
use lease_singleton::{Phase, Singleton, SingletonSettings};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const TTL: Duration = Duration::from_secs(120);
const SECOND: Duration = Duration::from_secs(1);

/// A store, and what the jobs on it have done, with the second at which they did.
#[derive(Clone)]
struct Fixture {
    store: MemoryStore,
    log: Arc<Mutex<Vec<String>>>,
    start: Instant,
}

struct Node {
    link: MemoryStore,
    leases: Leases,
    cluster: Cluster,
    singleton: Singleton,
}

struct LogOnDrop(Fixture, &'static str);

impl Drop for LogOnDrop {
    fn drop(&mut self) {
        self.0.note(self.1, "ends");
    }
}

impl Fixture {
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
        let link = self.store.separate_link();
        let leases = link.provider("jobs").leases("jobs").unwrap();
        let mut membership = ClusterSettings::named("shop");
        membership.roles.push(name.to_owned());
        let cluster = Cluster::join(&leases, membership).await.unwrap();
        let mut settings = SingletonSettings::new("one");
        let fixture = self.clone();
        change(&mut settings);
        let job = move |job| {
            fixture.note(name, "starts");
            let end = LogOnDrop(fixture.clone(), name);
            async move {
                let _end = end;
                work(job).await
            }
        };
        let singleton = Singleton::start(&cluster, settings, job).unwrap();
        sleep(SECOND / 100).await;
        Node { link, leases, cluster, singleton }
    }
}

fn defaults(_: &mut SingletonSettings) {}

async fn stops_when_asked(job: Job) -> JobResult {
    job.stopping().await;
    Ok(())
}

async fn never_stops(_: Job) -> JobResult {
    pending().await
}

#[tokio::test(start_paused = true)]
async fn slow_stop_keeps_the_lease_and_then_hands_over_at_once() {
    let fixture = Fixture::new();
    let slow = async |job: Job| {
        job.stopping().await;
        sleep(TTL * 3).await;
        assert!(job.check_lease());
        Ok(())
    };
    let a = fixture.node("a", |it| it.stop_timeout = TTL * 4, slow).await;
    let b = fixture.node("b", defaults, stops_when_asked).await;
    let state = |node: &Node| node.singleton.state().borrow().clone();
    assert_eq!((state(&a).phase, state(&b).phase), (Phase::Running, Phase::Waiting));
    assert_eq!(state(&b).holder.as_ref(), Some(a.cluster.id()));

    let meanwhile = async {
        sleep(TTL).await;
        assert_eq!(state(&a).phase, Phase::Stopping);
    };
    tokio::join!(a.cluster.leave(), meanwhile);
    sleep(SECOND).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 360, b starts 360");
    assert_eq!((state(&a).phase, state(&b).holder), (Phase::Ended, Some(b.cluster.id().clone())));
}

#[tokio::test(start_paused = true)]
async fn shutdown_gives_a_slow_job_its_whole_stop_timeout() {
    let fixture = Fixture::new();
    let slow = async |job: Job| {
        job.stopping().await;
        sleep(TTL * 3).await;
        Ok(())
    };
    let a = fixture.node("a", |it| it.stop_timeout = TTL * 4, slow).await;
    let b = fixture.node("b", defaults, stops_when_asked).await;
    a.leases.shutdown().await.unwrap();
    assert_eq!(b.cluster.members().await.unwrap().len(), 1);
    sleep(SECOND).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 360, b starts 360");
}

#[tokio::test(start_paused = true)]
async fn job_that_does_not_stop_is_aborted_at_the_limit() {
    let fixture = Fixture::new();
    let a = fixture.node("a", defaults, never_stops).await;
    let _b = fixture.node("b", defaults, stops_when_asked).await;
    drop(a.singleton);
    sleep(TTL).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 30, b starts 30");
}

#[tokio::test(start_paused = true)]
async fn cut_off_job_is_signalled_then_aborted_and_its_node_competes_again() {
    for (ignores_stop, end) in [(false, 96), (true, 108)] {
        let fixture = Fixture::new();
        let a = if ignores_stop {
            fixture.node("a", defaults, never_stops).await
        } else {
            fixture.node("a", defaults, stops_when_asked).await
        };
        let b = fixture.node("b", defaults, stops_when_asked).await;
        a.link.hang();
        sleep(TTL * 2).await;
        a.link.recover();
        sleep(TTL).await;
        b.singleton.stop().await;
        sleep(SECOND).await;
        assert_eq!(
            fixture.log(),
            format!("a starts 0, a ends {end}, b starts 120, b ends 360, a starts 360")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn job_and_its_tasks_take_no_step_after_a_pause() {
    let fixture = Fixture::new();
    let steps = async |job: Job| {
        let step = async |job: Job| {
            sleep(SECOND).await;
            panic!("a step with the check {}", job.check_lease());
        };
        job.spawn(step(job.clone()));
        step(job).await
    };
    let a = fixture.node("a", defaults, steps).await;
    a.link.hang();
    tokio::time::advance(TTL).await;
    sleep(TTL).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 120");
    assert_eq!(a.singleton.state().borrow().failure, None);
}

#[tokio::test(start_paused = true)]
async fn failures_restart_with_back_off_and_success_ends_the_competition() {
    let fixture = Fixture::new();
    let failing = fixture.node("a", defaults, async |_| Err("no disk".into())).await;
    sleep(SECOND * 14).await;
    assert_eq!(
        fixture.log().matches("a starts").count(),
        4,
        "after 1, 2 and 4 s: {}",
        fixture.log()
    );
    assert_eq!(failing.singleton.state().borrow().failure.as_deref(), Some("no disk"));
    failing.cluster.leave().await;

    let _panicking = fixture.node("b", defaults, async |_| panic!("on purpose")).await;
    let done = fixture.node("c", defaults, async |_| Ok(())).await;
    done.singleton.ended().await;
    sleep(TTL).await;
    assert!(fixture.log().matches("b starts").count() > 4);
    assert_eq!(fixture.log().matches("c starts").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn role_and_min_members_say_where_and_when() {
    let fixture = Fixture::new();
    let rules: fn(&mut SingletonSettings) = |it| {
        it.role = Some("b".to_owned());
        it.min_members = 3;
    };
    let _nodes = (
        fixture.node("a", rules, stops_when_asked).await,
        fixture.node("b", rules, stops_when_asked).await,
    );
    sleep(TTL).await;
    let c = fixture.node("c", rules, stops_when_asked).await;
    sleep(TTL).await;
    c.cluster.leave().await;
    sleep(TTL).await;
    let _d = fixture.node("d", rules, stops_when_asked).await;
    assert_eq!(fixture.log(), "b starts 120, b ends 240, b starts 360");
}

#[tokio::test(start_paused = true)]
async fn job_that_returns_because_its_check_is_false_has_not_finished() {
    let fixture = Fixture::new();
    let stalls = async |job: Job| {
        // One poll in which the clock jumps, as in a pause.
        futures_util::FutureExt::now_or_never(tokio::time::advance(TTL));
        assert!(!job.check_lease());
        Ok(())
    };
    let _a = fixture.node("a", defaults, stalls).await;
    sleep(TTL * 2).await;
    assert!(fixture.log().matches("a starts").count() > 1, "{}", fixture.log());
}

#[tokio::test(start_paused = true)]
async fn deleted_record_restarts_it_with_a_higher_token() {
    let fixture = Fixture::new();
    let _a = fixture.node("a", defaults, never_stops).await;
    assert!(fixture.store.lose("shop/singletons/one/lease"));
    sleep(TTL).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 12, a starts 12");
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
        Singleton::start(&cluster, settings.clone(), never_stops),
        Err(Error::Unsupported(_))
    ));
    settings.min_members = 1;
    let singleton = Singleton::start(&cluster, settings, stops_when_asked).unwrap();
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
    let caller = listen().await.unwrap();
    let host = listen().await.unwrap();
    let mut settings = SingletonSettings::new("one");
    let proxy = Proxy::<u32, u32>::new(&caller, &settings).unwrap();
    let mut calls: FuturesUnordered<_> = (0..1001).map(|number| proxy.call(number)).collect();
    let refusal = calls.next().await.unwrap().unwrap_err();
    assert!(matches!(&refusal, CallError::Busy(why) if why.contains("`buffer-size`")), "{refusal}");

    settings.calls.call_timeout = SECOND / 10;
    let short_timeout = Proxy::<u32, u32>::new(&caller, &settings).unwrap();
    assert!(matches!(short_timeout.call(0).await, Err(CallError::NoHost(_))));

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

#[cfg(feature = "transport")]
#[tokio::test]
async fn call_to_a_holder_of_the_first_release_says_why_it_did_not_run() {
    let provider = MemoryStore::new().provider("jobs");
    let cluster = Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap();
    let old = provider.get_lease("shop/singletons/one/lease", "jobs", "old-node").unwrap();
    old.set_note(r#"{"format":1}"#).unwrap();
    let _guard = old.hold().await.unwrap();

    let mut settings = SingletonSettings::new("one");
    settings.calls.call_timeout = SECOND / 10;
    let proxy = lease_singleton::Proxy::<u32, u32>::new(&cluster, &settings).unwrap();
    lease_testkit::eventually("the error names the release", async || {
        let error = proxy.call(1).await.unwrap_err();
        assert!(!error.may_have_run());
        error.to_string().contains("runs an older release")
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn drained_node_hands_over_and_competes_again_when_it_resumes() {
    let fixture = Fixture::new();
    let a = fixture.node("a", defaults, stops_when_asked).await;
    let b = fixture.node("b", defaults, stops_when_asked).await;
    a.cluster.drain().await;
    sleep(SECOND * 5).await;
    b.cluster.drain().await;
    sleep(SECOND * 5).await;
    a.cluster.resume();
    sleep(SECOND).await;
    assert_eq!(fixture.log(), "a starts 0, a ends 0, b starts 0, b ends 5, a starts 10");
}

#[tokio::test(start_paused = true)]
async fn unhealthy_node_hands_over_only_to_a_healthier_one_that_competes() {
    let fixture = Fixture::new();
    let a = fixture.node("a", defaults, stops_when_asked).await;
    let _bystander = Cluster::join(&fixture.store.leases(), "shop").await.unwrap();
    let _problem = a.cluster.add_health_check("database", async || Err("it is down".into()));
    sleep(TTL * 5).await;
    assert_eq!(fixture.log(), "a starts 0");

    let b = fixture.node("b", defaults, stops_when_asked).await;
    sleep(TTL * 2).await;
    let phase = |node: &Node| node.singleton.state().borrow().phase;
    assert_eq!((phase(&a), phase(&b)), (Phase::Waiting, Phase::Running));
    b.cluster.leave().await;
    sleep(TTL / 3).await;
    assert_eq!(phase(&a), Phase::Running);
}
