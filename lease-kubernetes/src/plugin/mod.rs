//! A kubeconfig's credential plugin, run once for each credential.
//!
//! kube would run it three times for each client, and again after each request that timed out. Here
//! a run is a task of its own, and its result outlives both the request and the connection.

mod command;
mod credential;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lease_core::{Error, Result};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::command::PluginCommand;
pub(crate) use self::credential::Credential;

/// How long before a credential expires the next one is fetched, so that no heartbeat waits for it.
const FETCH_AHEAD: Duration = Duration::from_secs(60);
/// How soon a fetch ahead that failed is tried again.
const FETCH_AGAIN: Duration = Duration::from_secs(10);
/// How soon a caller that has waited in vain should ask again. It then waits anew.
const ASK_AGAIN: Duration = Duration::from_millis(100);

pub(crate) struct Plugin {
    command: PluginCommand,
    /// It is held across an await only while there is no usable credential.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last one that the plugin gave.
    credential: Option<Arc<Credential>>,
    /// When to start the next run, while the credential is still usable.
    fetch_at: Option<SystemTime>,
    /// A run whose result nobody has collected yet.
    run: Option<JoinHandle<Result<Credential, String>>>,
}

impl Plugin {
    pub(crate) fn new(command: PluginCommand) -> Self {
        Self { command, state: Mutex::default() }
    }

    pub(crate) fn command(&self) -> &PluginCommand {
        &self.command
    }

    /// Returns a usable credential. If the plugin has given none by `limit`, it runs on for the
    /// next caller.
    pub(crate) async fn credential(&self, limit: Instant) -> Result<Arc<Credential>> {
        timeout_at(limit, self.await_credential()).await.unwrap_or_else(|_| {
            let problem = "is still running, and a call must end within `lease-operation-timeout`";
            let detail = format!("{} {problem}", self.command).into();
            Err(Error::NotYet { detail, ready_in: ASK_AGAIN })
        })
    }

    async fn await_credential(&self) -> Result<Arc<Credential>> {
        let mut state = self.state.lock().await;
        if state.run.as_ref().is_some_and(JoinHandle::is_finished) {
            self.collect(&mut state).await?;
        }
        loop {
            if let Some(credential) = state.usable() {
                self.fetch_ahead(&mut state);
                return Ok(credential);
            }
            if state.run.is_none() {
                self.start(&mut state)?;
            }
            self.collect(&mut state).await?;
        }
    }

    fn start(&self, state: &mut State) -> Result<()> {
        let can_prompt = self.command.can_prompt();
        // A program may give up its terminal later, and the plugin may then manage without.
        if self.command.must_prompt() && !can_prompt && state.credential.is_none() {
            let problem = "needs a terminal, since its `interactiveMode` is `Always`";
            return Err(Error::Unauthenticated(format!("{} {problem}", self.command).into()));
        }
        state.run = Some(tokio::spawn(self.command.clone().run(can_prompt)));
        Ok(())
    }

    /// Starts the next run if that is due. It gets no terminal, since the program is at work.
    fn fetch_ahead(&self, state: &mut State) {
        if state.fetch_at.take_if(|time| *time <= SystemTime::now()).is_some() {
            state.run = Some(tokio::spawn(self.command.clone().run(false)));
        }
    }

    /// Waits for the run, if there is one. It fails if that leaves no usable credential.
    async fn collect(&self, state: &mut State) -> Result<()> {
        let Some(run) = &mut state.run else { return Ok(()) };
        let result = run.await.unwrap_or_else(|_| Err("was interrupted".to_owned()));
        state.run = None;
        let message = match result {
            Ok(credential) => {
                state.accept(credential);
                return Ok(());
            }
            Err(problem) => format!("{} {problem}", self.command),
        };
        if state.usable().is_some() {
            tracing::warn!("{message}; the last credential is still valid");
            state.fetch_at = Some(SystemTime::now() + FETCH_AGAIN);
            Ok(())
        } else if state.credential.is_some() {
            // It has worked before, so this may be an outage of the identity provider.
            Err(Error::Unavailable(message.into()))
        } else {
            Err(Error::Unauthenticated(message.into()))
        }
    }
}

impl State {
    fn usable(&self) -> Option<Arc<Credential>> {
        self.credential.clone().filter(|credential| credential.is_usable())
    }

    fn accept(&mut self, credential: Credential) {
        // A plugin with a cache of its own gives the same one until that has expired.
        let last_expiry = self.credential.as_ref().and_then(|last| last.expiry);
        let new_expiry = credential.expiry.filter(|expiry| Some(*expiry) != last_expiry);
        self.fetch_at = new_expiry.map(|expiry| {
            let lifetime = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            expiry - FETCH_AHEAD.min(lifetime / 2)
        });
        self.credential = Some(Arc::new(credential));
    }
}
