//! What a state store must do.

use std::time::Duration;

use lease_core::{Error, FencingToken, Result, async_trait};
use lease_sharding::{Shard, entity_hash};

/// The longest that a host waits for one call of a state store.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// One grant of one shard.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fence {
    /// The cluster's name. Clusters that share a store share nothing in it.
    pub cluster: String,
    /// The type's number of shards, and their lease block. A type has one layout at a time.
    pub layout: String,
    /// The shard.
    pub shard: Shard,
    /// The fencing token of the shard's lease.
    pub token: FencingToken,
}

impl Fence {
    /// Creates a fence, as the tests of a store need to.
    pub fn new(cluster: &str, layout: &str, shard: Shard, token: FencingToken) -> Self {
        Self { cluster: cluster.to_owned(), layout: layout.to_owned(), shard, token }
    }
}

/// An actor, and the grant under which it is hosted. Only the cluster, the type and the id name it.
#[derive(Clone, Copy, Debug)]
pub struct Actor<'a> {
    /// The grant.
    pub fence: &'a Fence,
    /// Its type.
    pub actor_type: &'a str,
    /// Its id.
    pub id: &'a str,
}

impl Actor<'_> {
    /// Returns the hash to store with its reminders. It lies in the [`Shard::hashes`] of its shard.
    pub fn hash(&self) -> u32 {
        entity_hash(self.id)
    }
}

/// A value or a reminder. The two kinds have separate keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Whether it is a value or a reminder.
    pub kind: EntryKind,
    /// The value's key, or the reminder's name. The host's own reminders have an empty one.
    pub key: String,
    /// Its text, which need not be JSON. In a commit, `None` deletes the entry.
    pub value: Option<String>,
}

/// The kind of an [`Entry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A part of the actor's state.
    Value,
    /// A reminder.
    Reminder {
        /// Its next run, in milliseconds since 1970. One that is being deleted has none.
        due: Option<i64>,
    },
}

/// What became of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// All of it is stored, and the actor's version is one higher.
    Done,
    /// Nothing is stored: the shard's fence is no longer this one.
    Fenced,
    /// Nothing is stored: the actor has another version.
    Stale,
}

/// A place for actors' state. Each method is one atomic step, whose future may be dropped.
///
/// A client that stops in the middle of one should not keep the others waiting.
#[async_trait]
pub trait StateStore: Send + Sync + 'static {
    /// Returns a text that all clients of this store get, and those of no other. It is not a secret.
    async fn identity(&self) -> Result<String>;

    /// Makes this the fence of its shard for the type, unless that has a higher token, and says whether
    /// it did. It also removes the type's fences of other layouts. No commit with an earlier fence may
    /// land after it has returned.
    ///
    /// A node also calls it with an empty type and layout, to check that the store takes writes.
    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool>;

    /// Lists the reminders of the type in the fence's shard: the actor's id, the name and the due time.
    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>>;

    /// Reads the actor's version and entries. The version is zero before its first commit.
    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)>;

    /// Stores all of `entries` durably, or none. No two have the same kind and key.
    ///
    /// # Errors
    ///
    /// [`Error::NotYet`], `Unsafe`, `Config`, `Unauthenticated` and `NotPermitted` promise that nothing
    /// has been or will be stored. After any other error the commit is in doubt.
    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit>;

    /// Removes the actor's entries and its version, under the conditions and with the errors of a
    /// [`commit`](Self::commit). Its version is then zero again.
    ///
    /// By default it only commits the deletion of every entry.
    async fn delete(&self, actor: Actor<'_>, version: u64) -> Result<Commit> {
        let (_, mut entries) = self.load(actor).await?;
        for entry in &mut entries {
            entry.value = None;
            if let EntryKind::Reminder { due } = &mut entry.kind {
                *due = None;
            }
        }
        self.commit(actor, version, &entries).await
    }
}

/// Says whether a commit that ended with `error` may have been stored, or may yet be.
pub(crate) fn is_in_doubt(error: &Error) -> bool {
    !matches!(
        error,
        Error::NotYet { .. }
            | Error::Unsafe(_)
            | Error::Config(_)
            | Error::Unauthenticated(_)
            | Error::NotPermitted(_)
    )
}

/// Gives a call of the store its time limit.
pub(crate) async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::Timeout(format!("the state store did not answer within {TIME_LIMIT:?}").into());
    tokio::time::timeout(TIME_LIMIT, call).await.map_err(late)?
}
