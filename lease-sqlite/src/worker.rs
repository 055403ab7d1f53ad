//! The thread that makes a block's SQLite calls, away from the async threads.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lease_core::{Error, Moment, Result};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::database::Database;
use crate::error::Failure;

type Job = Box<dyn FnOnce(&mut Database) + Send>;

#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// In the order of the calls. So a claim can never take effect after its own clean-up.
    InOrder,
    Heartbeat,
}

pub(crate) struct Worker {
    pub(crate) path: Arc<Path>,
    /// How long a call waits for another process's write lock.
    lock_timeout: Duration,
    queue: Arc<Queue>,
    /// When the file was last found deleted or replaced.
    pub(crate) lost_at: Arc<Mutex<Option<Moment>>>,
}

#[derive(Default)]
struct Queue {
    /// `None` ends the thread.
    jobs: Mutex<VecDeque<Option<Job>>>,
    ready: Condvar,
}

impl Queue {
    fn push(&self, priority: Priority, job: Option<Job>) {
        match priority {
            Priority::InOrder => self.jobs.lock().push_back(job),
            Priority::Heartbeat => self.jobs.lock().push_front(job),
        }
        self.ready.notify_one();
    }

    fn pop(&self) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        self.ready.wait_while(&mut jobs, |jobs| jobs.is_empty());
        jobs.pop_front().flatten()
    }
}

impl Worker {
    pub(crate) fn start(path: Arc<Path>, lock_timeout: Duration) -> Result<Self> {
        let queue = Arc::new(Queue::default());
        let jobs = Arc::clone(&queue);
        let lost_at = Arc::default();
        let mut database = Database::new(Arc::clone(&path), Arc::clone(&lost_at));
        let thread = std::thread::Builder::new().name("lease-sqlite".to_owned()).spawn(move || {
            while let Some(job) = jobs.pop() {
                job(&mut database);
            }
        });
        thread.map_err(|error| {
            Error::Unavailable(format!("cannot start a thread: {error}").into())
        })?;
        Ok(Self { path, lock_timeout, queue, lost_at })
    }

    /// Runs `call` on the thread, again for as long as the file is locked and the caller waits.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        priority: Priority,
        call: impl Fn(&mut Database) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let path = Arc::clone(&self.path);
        let give_up = Instant::now() + self.lock_timeout;
        let job = move |database: &mut Database| {
            while !answer.is_closed() {
                match call(database) {
                    Err(failure) if failure.is_busy() && Instant::now() < give_up => {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    result => {
                        if matches!(result, Err(Failure::Sqlite(_))) {
                            database.close();
                        }
                        let _ = answer.send(result.map_err(|failure| failure.into_error(&path)));
                        return;
                    }
                }
            }
        };
        self.queue.push(priority, Some(Box::new(job)));
        answered.await.map_err(|_| Error::Unavailable("the SQLite thread has ended".into()))?
    }

    /// Closes the file, which folds its log back in. The next call opens it again.
    pub(crate) async fn close(&self) {
        let (done, closed) = oneshot::channel::<()>();
        let job = move |database: &mut Database| {
            database.close();
            drop(done);
        };
        self.queue.push(Priority::InOrder, Some(Box::new(job)));
        let _ = closed.await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.queue.push(Priority::InOrder, None);
    }
}
