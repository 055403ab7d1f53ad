use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::wait::soon;

/// The path from one client to its store, and the faults on it. Clones control the same path.
///
/// Put it in the path with [`proxy`](Self::proxy), [`wrap`](Self::wrap) or
/// [`wrap_records`](Self::wrap_records). Its proxies close when the last clone is dropped.
#[derive(Clone)]
pub struct Link {
    pub(crate) wire: Wire,
    _close: Arc<DropGuard>,
}

/// What the link's own tasks share with it.
#[derive(Clone, Default)]
pub(crate) struct Wire {
    pub(crate) state: watch::Sender<State>,
    pub(crate) closed: CancellationToken,
    /// Everything that has been held back and not yet delivered.
    pub(crate) held: TaskTracker,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct State {
    pub(crate) fault: Fault,
    /// Counts the cuts, so that a short one still ends every connection.
    pub(crate) cuts: u64,
    /// Connections are numbered from one as they are made.
    pub(crate) connections: u64,
    /// Requests on connections up to this number are held back.
    pub(crate) held_up_to: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fault {
    #[default]
    None,
    Cut,
    BlackHole,
    LoseReplies,
    Delay {
        requests: Duration,
        replies: Duration,
    },
}

impl Wire {
    pub(crate) fn state(&self) -> State {
        *self.state.borrow()
    }

    pub(crate) fn connect(&self) -> u64 {
        let mut number = 0;
        self.state.send_modify(|state| {
            state.connections += 1;
            number = state.connections;
        });
        number
    }

    pub(crate) async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.expect("the sender is here");
    }
}

impl Link {
    /// Makes a link with no fault.
    pub fn new() -> Self {
        let wire = Wire::default();
        Self { _close: Arc::new(wire.closed.clone().drop_guard()), wire }
    }

    /// Closes every connection, and each new one at once.
    pub fn cut(&self) {
        self.wire.state.send_modify(|state| {
            state.fault = Fault::Cut;
            state.cuts += 1;
        });
    }

    /// Drops all traffic, and leaves the sockets open. A connection that has lost anything stays
    /// silent for good, so the client must notice by itself and make a new one.
    pub fn black_hole(&self) {
        self.set(Fault::BlackHole);
    }

    /// Delivers requests and drops their replies, with the same effect on a connection.
    pub fn lose_replies(&self) {
        self.set(Fault::LoseReplies);
    }

    /// Delays what is sent from now on, in each direction.
    pub fn delay(&self, requests: Duration, replies: Duration) {
        self.set(Fault::Delay { requests, replies });
    }

    /// Ends any of the faults above.
    pub fn mend(&self) {
        self.set(Fault::None);
    }

    /// Keeps what the client sends on its present connections, even if it then closes them. New
    /// connections work, so later requests overtake the kept ones.
    pub fn hold_back(&self) {
        self.wire.state.send_modify(|state| state.held_up_to = state.connections);
    }

    /// Delivers what was [held back](Self::hold_back), and gives the store time to act on it.
    pub async fn deliver(&self) {
        self.wire.state.send_modify(|state| state.held_up_to = 0);
        self.wire.held.close();
        soon("the held-back requests are delivered", self.wire.held.wait()).await;
        self.wire.held.reopen();
    }

    /// Returns how many connections the client has made.
    pub fn connections(&self) -> u64 {
        self.wire.state().connections
    }

    fn set(&self, fault: Fault) {
        self.wire.state.send_modify(|state| state.fault = fault);
    }
}

impl Default for Link {
    fn default() -> Self {
        Self::new()
    }
}
