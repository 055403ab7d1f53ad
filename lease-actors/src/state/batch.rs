//! Group commit: the commits that queue up while a transaction is under way share the next one.
//!
//! There is no timer, so a lone commit waits for nothing. Each has its own fence, version and result,
//! and none is answered before its transaction is durable.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use lease_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::sql::{CONNECTION_WAIT, nothing_written};
use super::store::{Actor, Commit, Entry, Fence, is_in_doubt, with_timeout};

/// A batch is full once it has this many commits, or this many bytes of keys and values.
const MAX_COMMITS: usize = 256;
const MAX_BYTES: usize = 1 << 20;

/// A further transaction starts only for this many waiting commits. Much of a transaction's cost is
/// fixed, so a few large ones get more done than many small ones.
const COMMITS_PER_WRITER: usize = 64;

/// One commit, with all that it borrows copied.
#[derive(Debug)]
pub(super) struct Write {
    fence: Fence,
    actor_type: String,
    id: String,
    /// The fence's token, as SQL's integers hold it.
    pub(super) token: i64,
    pub(super) version: u64,
    pub(super) entries: Vec<Entry>,
}

impl Write {
    pub(super) fn new(actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Self> {
        Ok(Self {
            fence: actor.fence.clone(),
            actor_type: actor.actor_type.to_owned(),
            id: actor.id.to_owned(),
            token: actor.fence.signed_token()?,
            version,
            entries: entries.to_vec(),
        })
    }

    pub(super) fn actor(&self) -> Actor<'_> {
        Actor { fence: &self.fence, actor_type: &self.actor_type, id: &self.id }
    }

    fn bytes(&self) -> usize {
        let size = |entry: &Entry| entry.key.len() + entry.value.as_ref().map_or(0, String::len);
        self.entries.iter().map(size).sum()
    }
}

/// A database that can store several commits in one transaction.
pub(super) trait BatchWriter: Send + Sync + 'static {
    /// How many transactions may be under way at once.
    const CONCURRENCY: usize;

    type Connection: Send;

    fn connect(&self) -> impl Future<Output = Result<Self::Connection>> + Send;

    /// Stores the commits, of which no two are for one actor, and returns the outcome of each in order.
    /// An error is that of all of them.
    fn write(
        &self,
        connection: Self::Connection,
        batch: Vec<Arc<Write>>,
    ) -> impl Future<Output = Result<Vec<Commit>>> + Send;
}

#[derive(Debug)]
struct Pending {
    write: Arc<Write>,
    reply: oneshot::Sender<Result<Commit>>,
    /// It is not sent after this.
    deadline: Instant,
    /// It was in a batch that the database refused, and may have been the cause.
    goes_alone: bool,
}

/// The commits that wait for a transaction.
#[derive(Debug)]
pub(super) struct CommitQueue<W> {
    pub(super) database: W,
    pending: Mutex<VecDeque<Pending>>,
    /// Each task that writes has a permit. Permits are taken and given back under the lock of `pending`.
    writers: Arc<Semaphore>,
}

impl<W: BatchWriter> CommitQueue<W> {
    pub(super) fn new(database: W) -> Arc<Self> {
        let writers = Arc::new(Semaphore::new(W::CONCURRENCY));
        Arc::new(Self { database, pending: Mutex::default(), writers })
    }

    /// Stores `write`, with whichever others are waiting.
    pub(super) async fn commit(self: &Arc<Self>, write: Write) -> Result<Commit> {
        let write = Arc::new(write);
        let (reply, mut outcome) = oneshot::channel();
        let deadline = Instant::now() + CONNECTION_WAIT;
        self.push(Pending { write: Arc::clone(&write), reply, deadline, goes_alone: false });

        let answer = match timeout_at(deadline, &mut outcome).await {
            Ok(answer) => answer,
            Err(_) if self.withdraw(&write) => return Err(too_busy()),
            // It has been sent.
            Err(_) => outcome.await,
        };
        answer.unwrap_or_else(|_| Err(Error::Unavailable("a commit got no outcome".into())))
    }

    fn push(self: &Arc<Self>, commit: Pending) {
        let mut pending = self.pending.lock();
        pending.push_back(commit);
        if needs_another_writer(pending.len(), self.writer_count())
            && let Ok(permit) = Arc::clone(&self.writers).try_acquire_owned()
        {
            tokio::spawn(Arc::clone(self).write_while_needed(permit));
        }
    }

    fn writer_count(&self) -> usize {
        W::CONCURRENCY - self.writers.available_permits()
    }

    /// Takes `write` out of the queue, and says whether it was still there.
    fn withdraw(&self, write: &Arc<Write>) -> bool {
        let mut pending = self.pending.lock();
        let position = pending.iter().position(|commit| Arc::ptr_eq(&commit.write, write));
        position.and_then(|position| pending.remove(position)).is_some()
    }

    async fn write_while_needed(self: Arc<Self>, permit: OwnedSemaphorePermit) {
        loop {
            {
                let pending = self.pending.lock();
                if !needs_another_writer(pending.len(), self.writer_count() - 1) {
                    drop(permit);
                    return;
                }
            }
            // The commits stay in the queue until there is a connection, so they can be withdrawn.
            match self.database.connect().await {
                Ok(connection) => self.write_next_batch(connection).await,
                Err(error) => {
                    let unsent = std::mem::take(&mut *self.pending.lock());
                    fail(unsent, &nothing_written(error));
                }
            }
        }
    }

    async fn write_next_batch(&self, connection: W::Connection) {
        let batch = self.take_batch();
        if batch.is_empty() {
            return;
        }
        let writes = batch.iter().map(|commit| Arc::clone(&commit.write)).collect();
        match with_timeout(self.database.write(connection, writes)).await {
            Ok(outcomes) => {
                // From a task, so that the next batch is on its way before these callers go on.
                tokio::spawn(async move {
                    for (commit, outcome) in batch.into_iter().zip(outcomes) {
                        let _ = commit.reply.send(Ok(outcome));
                    }
                });
            }
            // Nothing is stored, and one bad commit must not fail the others.
            Err(error) if batch.len() > 1 && !is_in_doubt(&error) => {
                let now = Instant::now();
                let (overdue, batch): (Vec<_>, Vec<_>) =
                    batch.into_iter().partition(|commit| commit.deadline <= now);
                fail(overdue, &error);
                let mut pending = self.pending.lock();
                for commit in batch.into_iter().rev() {
                    pending.push_front(Pending { goes_alone: true, ..commit });
                }
            }
            Err(error) => fail(batch, &error),
        }
    }

    fn take_batch(&self) -> Vec<Pending> {
        let mut pending = self.pending.lock();
        // Nobody waits for these any more.
        while pending.pop_front_if(|commit| commit.reply.is_closed()).is_some() {}

        let mut actors = HashSet::new();
        let mut bytes = 0;
        let mut count = 0;
        for Pending { write, goes_alone, .. } in pending.iter().take(MAX_COMMITS) {
            let is_another_actor =
                actors.insert((&write.fence.cluster, &write.actor_type, &write.id));
            if count > 0 && (*goes_alone || !is_another_actor) {
                break;
            }
            count += 1;
            bytes += write.bytes();
            if *goes_alone || bytes >= MAX_BYTES {
                break;
            }
        }
        pending.drain(..count).collect()
    }
}

fn needs_another_writer(waiting: usize, writers: usize) -> bool {
    waiting > writers * COMMITS_PER_WRITER
}

fn fail(commits: impl IntoIterator<Item = Pending>, error: &Error) {
    for commit in commits {
        let _ = commit.reply.send(Err(error.clone()));
    }
}

fn too_busy() -> Error {
    let detail = format!("the state store took no commit for {CONNECTION_WAIT:?}").into();
    Error::NotYet { detail, ready_in: Duration::ZERO }
}
