//! A type of actor that does what it is told, and a state store that can be made to misbehave.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lease_actors::state::{Actor, Commit, Entry, Fence, SqliteState, StateStore};
use lease_actors::{
    ActorClient, ActorError, ActorType, Actors, Method, Schedule, Turn, TurnResult, TypeSettings,
};
use lease_cluster::{Cluster, ClusterSettings};
use lease_core::{Config, Error, LeaseProvider, MemoryStore, Result, async_trait};
use lease_sharding::ShardingSettings;
use lease_testkit::eventually;
use lease_testkit::servers::Scratch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// It does the steps in order, and replies with its value.
pub(crate) const RUN: Method<Vec<Step>, i64> = Method::new("script", "run");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    Add(i64),
    Note(String),
    /// Waits until the fixture's `proceed` is true.
    Wait,
    Fail,
    Panic,
    DeleteActor,
    Call(String, Vec<Step>),
    /// Calls, and goes on after an error.
    Try(String, Vec<Step>),
    /// Starts a call of an active actor on the same node, and does not wait for it.
    Abandon(String, Vec<Step>),
    /// Calls itself, for ever.
    Recurse,
    /// Calls itself twice at once.
    Fork(Vec<Step>),
    Timer(Schedule, Vec<Step>),
    Remind(Schedule, Vec<Step>),
    RemindAs(String, Schedule, Vec<Step>),
}

#[derive(Clone)]
pub(crate) struct Fixture {
    pub(crate) leases: MemoryStore,
    pub(crate) state: Arc<FaultyStore>,
    pub(crate) proceed: watch::Sender<bool>,
    /// What the hook with this name does.
    pub(crate) hooks: Arc<Mutex<HashMap<&'static str, Vec<Step>>>>,
    log: Arc<Mutex<Vec<String>>>,
    folder: Arc<Scratch>,
}

pub(crate) struct Node {
    pub(crate) link: MemoryStore,
    pub(crate) cluster: Cluster,
    pub(crate) actors: Actors,
}

impl Node {
    pub(crate) fn client(&self) -> &ActorClient {
        self.actors.client()
    }

    pub(crate) async fn run(&self, id: &str, steps: &[Step]) -> Result<i64, ActorError> {
        self.client().call(RUN, id, &steps.to_vec()).await
    }

    pub(crate) async fn reaches(&self, id: &str, value: i64) {
        eventually(&format!("{id} is {value}"), async || self.run(id, &[]).await == Ok(value))
            .await;
    }
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let folder = Arc::new(Scratch::new());
        let inner = SqliteState::new(folder.join("state.db")).unwrap();
        let state = Arc::new(FaultyStore {
            inner,
            next: Mutex::default(),
            delayed: Mutex::default(),
            held_back: Mutex::default(),
        });
        Self {
            leases: MemoryStore::new(),
            state,
            proceed: watch::Sender::default(),
            hooks: Arc::default(),
            log: Arc::default(),
            folder,
        }
    }

    pub(crate) async fn cluster(&self) -> (MemoryStore, Cluster) {
        let link = self.leases.separate_link();
        let config = Config::from_url("jobs", "memory:?heartbeat-timeout=5s");
        let provider = LeaseProvider::new(config).register("memory", link.clone());
        (link, Cluster::listen(&provider, ClusterSettings::new("shop", "jobs")).await.unwrap())
    }

    pub(crate) async fn node(&self) -> Node {
        self.node_with(|_, _| {}).await.unwrap()
    }

    pub(crate) async fn node_with(
        &self,
        change: impl FnOnce(&mut ShardingSettings, &mut TypeSettings),
    ) -> Result<Node> {
        let mut group = group("scripts");
        let mut settings = TypeSettings::default();
        change(&mut group, &mut settings);
        let hook = |name| {
            move |fixture: Arc<Fixture>, turn: Turn| async move {
                fixture.log.lock().push(format!("{name} {}", turn.id()));
                let steps = fixture.hooks.lock().get(name).cloned().unwrap_or_default();
                run_steps(fixture, turn, steps).await.map(drop)
            }
        };
        let fixture = self.clone();
        let script = ActorType::new("script", move |_| fixture.clone())
            .settings(settings)
            .method(RUN, run_steps)
            .on_activate(hook("activate"))
            .on_deactivate(hook("deactivate"))
            .on_reminder(async |fixture, turn, reminder| {
                run_steps(fixture, turn, reminder.data()?).await.map(drop)
            });
        let (link, cluster) = self.cluster().await;
        let actors = Actors::start(&cluster, group, self.state.clone(), [script.into()]).await?;
        Ok(Node { link, cluster, actors })
    }

    pub(crate) fn state_file(&self) -> PathBuf {
        self.folder.join("state.db")
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().join(", ")
    }

    pub(crate) async fn sees(&self, line: &str) {
        eventually(line, async || self.log.lock().iter().any(|it| it == line)).await;
    }
}

pub(crate) fn group(name: &str) -> ShardingSettings {
    let mut group = ShardingSettings::new(name);
    group.shards = 4;
    group.settle = Duration::ZERO;
    group
}

pub(crate) fn note(text: &str) -> Step {
    Step::Note(text.to_owned())
}

async fn run_steps(fixture: Arc<Fixture>, turn: Turn, steps: Vec<Step>) -> TurnResult<i64> {
    let value = || turn.get("value").map(Option::unwrap_or_default);
    for step in steps {
        match step {
            Step::Add(more) => turn.set("value", &(value()? + more))?,
            Step::Note(text) => fixture.log.lock().push(text),
            Step::Wait => {
                let _ = fixture.proceed.subscribe().wait_for(|proceed| *proceed).await;
            }
            Step::Fail => return Err("on purpose".into()),
            Step::Panic => panic!("on purpose"),
            Step::DeleteActor => turn.delete_actor()?,
            Step::Call(id, steps) => {
                turn.call(RUN, &id, &steps).await?;
            }
            Step::Try(id, steps) => {
                let _ = turn.call(RUN, &id, &steps).await;
            }
            Step::Abandon(id, steps) => {
                let _ = turn.call(RUN, &id, &steps).now_or_never();
            }
            Step::Recurse => {
                turn.call(RUN, turn.id(), &vec![note("deeper"), Step::Recurse]).await?;
            }
            Step::Fork(steps) => {
                let call = || turn.call(RUN, turn.id(), &steps);
                tokio::try_join!(call(), call())?;
            }
            Step::Timer(schedule, steps) => turn.set_timer("timer", schedule, RUN, &steps)?,
            Step::RemindAs(name, schedule, steps) => turn.set_reminder(&name, schedule, &steps)?,
            Step::Remind(schedule, steps) => turn.set_reminder("reminder", schedule, &steps)?,
        }
    }
    Ok(value()?)
}

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    LoseTheReply,
    /// It arrives after the next read.
    Delay,
    /// It arrives when the test says so.
    HoldBack,
    /// Reads hang.
    NeverLoad,
}

type DelayedCommit = (Fence, String, u64, Vec<Entry>);

pub(crate) struct FaultyStore {
    pub(crate) inner: SqliteState,
    /// What happens to the next commit, or to reads.
    pub(crate) next: Mutex<Option<Fault>>,
    delayed: Mutex<Option<DelayedCommit>>,
    held_back: Mutex<Option<DelayedCommit>>,
}

impl FaultyStore {
    /// Lets the commit arrive that was [held back](Fault::HoldBack).
    pub(crate) async fn deliver(&self) -> Commit {
        let (fence, id, version, entries) = self.held_back.lock().take().unwrap();
        let actor = Actor { fence: &fence, actor_type: "script", id: &id };
        self.inner.commit(actor, version, &entries).await.unwrap()
    }
}

#[async_trait]
impl StateStore for FaultyStore {
    async fn identity(&self) -> Result<String> {
        self.inner.identity().await
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        self.inner.raise(fence, actor_type).await
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        self.inner.reminders(fence, actor_type).await
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        if matches!(*self.next.lock(), Some(Fault::NeverLoad)) {
            return std::future::pending().await;
        }
        let loaded = self.inner.load(actor).await;
        let late = self.delayed.lock().take();
        if let Some((fence, id, version, entries)) = late {
            self.inner.commit(Actor { fence: &fence, id: &id, ..actor }, version, &entries).await?;
        }
        loaded
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        let copy = || (actor.fence.clone(), actor.id.to_owned(), version, entries.to_vec());
        let fault = self.next.lock().take();
        match fault {
            None | Some(Fault::NeverLoad) => {
                return self.inner.commit(actor, version, entries).await;
            }
            Some(Fault::LoseTheReply) => {
                assert_eq!(self.inner.commit(actor, version, entries).await?, Commit::Done)
            }
            Some(Fault::Delay) => *self.delayed.lock() = Some(copy()),
            Some(Fault::HoldBack) => *self.held_back.lock() = Some(copy()),
        }
        Err(Error::Unavailable("the connection broke".into()))
    }

    async fn delete(&self, actor: Actor<'_>, version: u64) -> Result<Commit> {
        self.inner.delete(actor, version).await
    }
}
