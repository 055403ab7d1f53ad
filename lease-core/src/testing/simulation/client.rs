//! A process's client for the [`Server`]. Each call is one message, which the world may lose, hold
//! up or repeat.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::plan::Protocol;
use super::server::{Marks, Server};
use crate::backend::record::changes::Changes;
use crate::types::error::{Error, Result};

/// Hands an answer to the call that waits for it, unless another has come first.
pub(super) type Answer = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub(super) struct Message {
    pub(super) what: &'static str,
    pub(super) apply: Arc<dyn Fn(&mut Server) -> Answer + Send + Sync>,
    /// Ends the call as a broken connection would.
    pub(super) fail: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Clone)]
pub(super) struct SimulatedClient {
    pub(super) outbox: Arc<Mutex<Vec<Message>>>,
    pub(super) changes: Arc<Mutex<Option<Changes<Marks>>>>,
    pub(super) protocol: Protocol,
    pub(super) hides_heartbeats: bool,
    /// No read of this client's shows an earlier revision.
    pub(super) floor: Arc<AtomicU64>,
}

impl SimulatedClient {
    pub(super) fn new(protocol: Protocol, hides_heartbeats: bool) -> Self {
        Self {
            outbox: Arc::default(),
            changes: Arc::default(),
            protocol,
            hides_heartbeats,
            floor: Arc::default(),
        }
    }

    /// Makes a read, which is given the revision that it is to show.
    pub(super) async fn read_call<T: Send + 'static>(
        &self,
        what: &'static str,
        read: impl Fn(&Server, u64) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let floor = Arc::clone(&self.floor);
        // Only a store with queues promises that one read is no older than another.
        let is_monotonic = self.protocol != Protocol::FirstRelease;
        let request = move |server: &mut Server| {
            let as_of = server.pick_revision(floor.load(Relaxed));
            if is_monotonic {
                floor.store(as_of, Relaxed);
            }
            Ok(read(server, as_of))
        };
        self.call(what, request).await
    }

    pub(super) async fn write_call<T: Send + 'static>(
        &self,
        what: &'static str,
        write: impl Fn(&mut Server) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let floor = Arc::clone(&self.floor);
        let request = move |server: &mut Server| {
            let answer = write(server);
            floor.store(server.revision, Relaxed);
            Ok(answer)
        };
        self.call(what, request).await
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        what: &'static str,
        request: impl Fn(&mut Server) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let sender = Arc::new(Mutex::new(Some(sender)));
        let deliver = move |result| {
            if let Some(sender) = sender.lock().take() {
                let _ = sender.send(result);
            }
        };
        let for_failure = deliver.clone();
        let fail = move || for_failure(Err(Error::Unavailable("reset".into())));
        // It keeps the channel open, so that a lost message is silence and no error.
        let _open = deliver.clone();
        let apply = move |server: &mut Server| {
            let result = request(server);
            let deliver = deliver.clone();
            Box::new(move || deliver(result)) as Answer
        };
        self.outbox.lock().push(Message { what, apply: Arc::new(apply), fail: Arc::new(fail) });
        answer.await.expect("the sender is kept")
    }
}
