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
pub(crate) const RUN: Method<Vec<Step>, i64> = Method::new("puppet", "run");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    Add(i64),
    Note(String),
    /// Until the rig's gate is open.
    Wait,
    Fail,
    Panic,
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
pub(crate) struct Rig {
    pub(crate) leases: MemoryStore,
    pub(crate) state: Arc<Unsteady>,
    pub(crate) gate: watch::Sender<bool>,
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

impl Rig {
    pub(crate) fn new() -> Self {
        let folder = Arc::new(Scratch::new());
        let inner = SqliteState::new(folder.join("state.db")).unwrap();
        let state =
            Arc::new(Unsteady { inner, next: Mutex::default(), held_back: Mutex::default() });
        let (gate, hooks, log) = Default::default();
        Self { leases: MemoryStore::new(), state, gate, hooks, log, folder }
    }

    pub(crate) async fn cluster(&self) -> (MemoryStore, Cluster) {
        let (link, config) =
            (self.leases.separate_link(), Config::from_url("jobs", "memory:?heartbeat-timeout=5s"));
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
        let (mut group, mut settings) = (group("puppets"), TypeSettings::default());
        change(&mut group, &mut settings);
        let hook = |name| {
            move |rig: Arc<Rig>, turn: Turn| async move {
                rig.log.lock().push(format!("{name} {}", turn.id()));
                let steps = rig.hooks.lock().get(name).cloned().unwrap_or_default();
                obey(rig, turn, steps).await.map(drop)
            }
        };
        let rig = self.clone();
        let puppet = ActorType::new("puppet", move |_| rig.clone())
            .settings(settings)
            .method(RUN, obey)
            .on_activate(hook("activate"))
            .on_deactivate(hook("deactivate"))
            .on_reminder(async |rig, turn, reminder| {
                obey(rig, turn, reminder.data()?).await.map(drop)
            });
        let (link, cluster) = self.cluster().await;
        let actors = Actors::start(&cluster, group, self.state.clone(), [puppet.into()]).await?;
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
    (group.shards, group.settle) = (4, Duration::ZERO);
    group
}

pub(crate) fn note(text: &str) -> Step {
    Step::Note(text.to_owned())
}

async fn obey(rig: Arc<Rig>, turn: Turn, steps: Vec<Step>) -> TurnResult<i64> {
    let value = || turn.get("value").map(Option::unwrap_or_default);
    for step in steps {
        match step {
            Step::Add(more) => turn.set("value", &(value()? + more))?,
            Step::Note(text) => rig.log.lock().push(text),
            Step::Wait => drop(rig.gate.subscribe().wait_for(|is_open| *is_open).await),
            Step::Fail => return Err("on purpose".into()),
            Step::Panic => panic!("on purpose"),
            Step::Call(id, steps) => drop(turn.call(RUN, &id, &steps).await?),
            Step::Try(id, steps) => drop(turn.call(RUN, &id, &steps).await),
            Step::Abandon(id, steps) => drop(turn.call(RUN, &id, &steps).now_or_never()),
            Step::Recurse => {
                turn.call(RUN, turn.id(), &vec![note("deeper"), Step::Recurse]).await?;
            }
            Step::Fork(steps) => drop(tokio::try_join!(
                turn.call(RUN, turn.id(), &steps),
                turn.call(RUN, turn.id(), &steps)
            )?),
            Step::Timer(schedule, steps) => turn.set_timer("timer", schedule, RUN, &steps)?,
            Step::RemindAs(name, schedule, steps) => turn.set_reminder(&name, schedule, &steps)?,
            Step::Remind(schedule, steps) => turn.set_reminder("reminder", schedule, &steps)?,
        }
    }
    Ok(value()?)
}

#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    LoseTheReply,
    /// It arrives after the next read.
    HoldBack,
    /// Reads hang.
    NeverLoad,
}

type Kept = (Fence, String, u64, Vec<Entry>);

pub(crate) struct Unsteady {
    pub(crate) inner: SqliteState,
    /// What happens to the next commit, or to reads.
    pub(crate) next: Mutex<Option<Mishap>>,
    held_back: Mutex<Option<Kept>>,
}

#[async_trait]
impl StateStore for Unsteady {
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
        if matches!(*self.next.lock(), Some(Mishap::NeverLoad)) {
            return std::future::pending().await;
        }
        let (loaded, late) = (self.inner.load(actor).await, self.held_back.lock().take());
        if let Some((fence, id, version, entries)) = late {
            self.inner.commit(Actor { fence: &fence, id: &id, ..actor }, version, &entries).await?;
        }
        loaded
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        let mishap = self.next.lock().take();
        match mishap {
            None | Some(Mishap::NeverLoad) => {
                return self.inner.commit(actor, version, entries).await;
            }
            Some(Mishap::LoseTheReply) => {
                assert_eq!(self.inner.commit(actor, version, entries).await?, Commit::Done)
            }
            Some(Mishap::HoldBack) => {
                *self.held_back.lock() =
                    Some((actor.fence.clone(), actor.id.to_owned(), version, entries.to_vec()));
            }
        }
        Err(Error::Unavailable("the connection broke".into()))
    }
}
