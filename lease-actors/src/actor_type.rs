//! The definition of a type of actor.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use lease_core::{Config, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::application_error::ApplicationError;
use crate::error::{ActorError, TurnResult};
use crate::handler::{ActorHandler, downcast};
use crate::method::{Method, decode, encode};
use crate::reminder::Reminder;
use crate::request::Response;
use crate::rust_handler::{Callback, RustHandler};
use crate::turn::Turn;

/// The limits of a type of actor. Each field is also a key of the same name, with hyphens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
#[non_exhaustive]
pub struct TypeSettings {
    /// An actor that has had no call, timer or reminder for this long is deactivated; 60 minutes.
    pub idle_timeout: Duration,
    /// How often that is looked for; 30s.
    pub scan_interval: Duration,
    /// A handler that takes longer is dropped, and its turn is rolled back; 60s.
    pub turn_timeout: Duration,
    /// A turn that takes longer, with its wait and its commit, is logged as a warning; 5s.
    pub slow_turn: Duration,
    /// How many calls may wait for one actor; 1,000.
    pub mailbox_size: usize,
    /// Whether a call may come back to an actor whose turn is waiting for it; off.
    pub reentrancy: bool,
    /// How many turns of one actor may then be open; 32.
    pub max_depth: usize,
}

impl Default for TypeSettings {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(3600),
            scan_interval: Duration::from_secs(30),
            turn_timeout: Duration::from_secs(60),
            slow_turn: Duration::from_secs(5),
            mailbox_size: 1000,
            reentrancy: false,
            max_depth: 32,
        }
    }
}

impl TypeSettings {
    /// Reads the block at `path`.
    ///
    /// # Errors
    ///
    /// [`Config`](lease_core::Error::Config) if the block has an unknown key or a bad value.
    pub fn from_config(config: &Config, path: &str) -> Result<Self> {
        config.read(path)
    }
}

/// The code of a type of actor. Each activation has a value `A`, for what need not outlive it.
///
/// Every handler is one [turn](Turn). The value is shared, because turns can be re-entrant.
///
/// ```
/// use lease_actors::{ActorType, Method};
///
/// const GREET: Method<String, String> = Method::new("greeter", "greet");
///
/// let greeter = ActorType::new("greeter", |id| format!("Hello from {id}"))
///     .method(GREET, async |greeting, _turn, name| Ok(format!("{greeting}, {name}")));
/// ```
pub struct ActorType<A> {
    handler: RustHandler,
    settings: TypeSettings,
    definition_error: Option<String>,
    instance: PhantomData<fn() -> A>,
}

/// An [`ActorType`] of any value type, made with `into()`.
pub struct HostedType {
    pub(crate) name: Arc<str>,
    pub(crate) settings: TypeSettings,
    pub(crate) handler: Box<dyn ActorHandler>,
    /// A mistake in the calls that built it, which is reported at the start.
    pub(crate) definition_error: Option<String>,
}

fn hook<A: Send + Sync + 'static, T, F>(
    run: impl Fn(Arc<A>, Turn, T) -> F + Send + Sync + 'static,
) -> Callback<T>
where
    F: Future<Output = TurnResult> + Send + 'static,
{
    Box::new(move |instance, turn, input| {
        run(downcast(instance), turn, input)
            .map_ok(|()| Response::default())
            .map_err(ActorError::from_handler)
            .boxed()
    })
}

impl<A: Send + Sync + 'static> ActorType<A> {
    /// Creates a type with no methods yet. `create` is given the id, at each activation.
    pub fn new(name: &'static str, create: impl Fn(&str) -> A + Send + Sync + 'static) -> Self {
        let handler = RustHandler {
            actor_type: name,
            create: Box::new(move |id| Arc::new(create(id))),
            methods: BTreeMap::new(),
            on_activate: None,
            on_deactivate: None,
            on_reminder: None,
        };
        let settings = TypeSettings::default();
        Self { handler, settings, definition_error: None, instance: PhantomData }
    }

    /// Replaces the default settings.
    #[must_use]
    pub fn settings(mut self, settings: TypeSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Adds a method, which is also a callback for timers.
    #[must_use]
    pub fn method<T, R, E, F>(
        mut self,
        method: Method<T, R, E>,
        run: impl Fn(Arc<A>, Turn, T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + 'static,
        R: Serialize + 'static,
        E: ApplicationError,
        F: Future<Output = TurnResult<R>> + Send + 'static,
    {
        let handler = move |instance, turn, body: Vec<u8>| {
            let unreadable = |error| {
                ActorError::Invalid(format!("the argument is not JSON of the right type: {error}"))
            };
            let work = decode(&body)
                .map(|argument| run(downcast(instance), turn, argument))
                .map_err(unreadable);
            async move {
                let reply = work?.await.map_err(|error| {
                    E::encode(&*error).unwrap_or_else(|| ActorError::from_handler(error))
                })?;
                let json = encode(&reply)
                    .map_err(|error| ActorError::Failed(format!("its reply: {error}")))?;
                Ok(Response::from(json))
            }
            .boxed()
        };
        let Method { actor_type, name, .. } = method;
        if self.handler.methods.insert(name, Box::new(handler)).is_some() {
            self.definition_error = Some(format!("it has the method {name:?} twice"));
        } else if actor_type != self.handler.actor_type {
            self.definition_error =
                Some(format!("its method {name:?} is one of the type {actor_type:?}"));
        }
        self
    }

    /// Sets the hook that runs before an activation's first turn. An error fails that turn, and the
    /// next one tries again.
    #[must_use]
    pub fn on_activate<F>(mut self, run: impl Fn(Arc<A>, Turn) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = TurnResult> + Send + 'static,
    {
        self.handler.on_activate = Some(hook(move |actor, turn, ()| run(actor, turn)));
        self
    }

    /// Sets the hook that runs when the actor has been idle, or its shard is handed over. An error is
    /// logged. It does not run after a crash, a panic, a `turn-timeout`, the loss of the lease, a
    /// failed commit or the actor's deletion.
    #[must_use]
    pub fn on_deactivate<F>(
        mut self,
        run: impl Fn(Arc<A>, Turn) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = TurnResult> + Send + 'static,
    {
        self.handler.on_deactivate = Some(hook(move |actor, turn, ()| run(actor, turn)));
        self
    }

    /// Sets the handler of reminders. That one has run is committed with the turn's writes, and after
    /// an error it runs again.
    #[must_use]
    pub fn on_reminder<F>(
        mut self,
        run: impl Fn(Arc<A>, Turn, Reminder) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = TurnResult> + Send + 'static,
    {
        self.handler.on_reminder = Some(hook(run));
        self
    }
}

impl<A> From<ActorType<A>> for HostedType {
    fn from(actor_type: ActorType<A>) -> Self {
        let ActorType { handler, settings, definition_error, .. } = actor_type;
        let name = handler.actor_type.into();
        Self { name, settings, handler: Box::new(handler), definition_error }
    }
}

impl fmt::Debug for HostedType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostedType").field("name", &self.name).finish_non_exhaustive()
    }
}
