//! State in memory, for tests.

use std::collections::{BTreeMap, HashMap};

use lease_core::{FencingToken, GrantId, Result, async_trait};
use lease_sharding::entity_hash;
use parking_lot::Mutex;

use super::store::{Actor, Commit, Entry, EntryKind, Fence, StateStore};

/// State that ends with the process. The nodes of a test can share one.
#[derive(Debug)]
pub struct MemoryState {
    id: GrantId,
    /// By the cluster's name and the type's.
    types: Mutex<HashMap<(String, String), StoredType>>,
}

#[derive(Debug, Default)]
struct StoredType {
    layout: String,
    /// The token of each shard, in that layout.
    tokens: HashMap<u32, FencingToken>,
    actors: BTreeMap<String, StoredActor>,
}

#[derive(Debug, Default)]
struct StoredActor {
    version: u64,
    /// By whether it is a reminder, and its key.
    entries: BTreeMap<(bool, String), Entry>,
}

impl MemoryState {
    /// Creates an empty store.
    pub fn new() -> Self {
        Self { id: GrantId::random(), types: Mutex::default() }
    }

    fn with_type<T>(
        &self,
        fence: &Fence,
        actor_type: &str,
        work: impl FnOnce(&mut StoredType) -> T,
    ) -> T {
        work(self.types.lock().entry((fence.cluster.clone(), actor_type.to_owned())).or_default())
    }

    /// Runs `write` if the fence stands and the actor has this version.
    fn write_if_current(
        &self,
        actor: Actor<'_>,
        version: u64,
        write: impl FnOnce(&mut StoredType),
    ) -> Commit {
        let fence = actor.fence;
        self.with_type(fence, actor.actor_type, |stored| {
            if stored.layout != fence.layout
                || stored.tokens.get(&fence.shard.id()) != Some(&fence.token)
            {
                return Commit::Fenced;
            }
            if stored.actors.get(actor.id).map_or(0, |actor| actor.version) != version {
                return Commit::Stale;
            }
            write(stored);
            Commit::Done
        })
    }
}

impl Default for MemoryState {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl StateStore for MemoryState {
    async fn identity(&self) -> Result<String> {
        Ok(format!("memory {}", self.id))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        Ok(self.with_type(fence, actor_type, |stored| {
            if stored.layout != fence.layout {
                stored.layout.clone_from(&fence.layout);
                stored.tokens.clear();
            }
            let token = stored.tokens.entry(fence.shard.id()).or_insert(fence.token);
            *token = fence.token.max(*token);
            *token == fence.token
        }))
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let hashes = fence.shard.hashes();
        let mut reminders = Vec::new();
        self.with_type(fence, actor_type, |stored| {
            for (id, actor) in
                stored.actors.iter().filter(|(id, _)| hashes.contains(&entity_hash(id)))
            {
                for entry in actor.entries.values() {
                    if let EntryKind::Reminder { due: Some(due) } = entry.kind {
                        reminders.push((id.clone(), entry.key.clone(), due));
                    }
                }
            }
        });
        Ok(reminders)
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        Ok(self.with_type(actor.fence, actor.actor_type, |stored| {
            match stored.actors.get(actor.id) {
                Some(actor) => (actor.version, actor.entries.values().cloned().collect()),
                None => (0, Vec::new()),
            }
        }))
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        Ok(self.write_if_current(actor, version, |stored| {
            let actor = stored.actors.entry(actor.id.to_owned()).or_default();
            actor.version += 1;
            for entry in entries {
                let key = (entry.kind != EntryKind::Value, entry.key.clone());
                match entry.value {
                    Some(_) => actor.entries.insert(key, entry.clone()),
                    None => actor.entries.remove(&key),
                };
            }
        }))
    }

    async fn delete(&self, actor: Actor<'_>, version: u64) -> Result<Commit> {
        Ok(self.write_if_current(actor, version, |stored| {
            stored.actors.remove(actor.id);
        }))
    }
}
