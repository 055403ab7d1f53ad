//! The handler of an actor type that is written in Rust.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::future::ready;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::ActorError;
use crate::handler::{ActorHandler, Event, Instance, Run, base64_json};
use crate::reminder::{FailurePolicy, Reminder};
use crate::request::{Data, Edit, Response};
use crate::turn::Turn;

/// The user's code for one turn.
pub(crate) type Callback<T> = Box<dyn Fn(Instance, Turn, T) -> Run + Send + Sync>;

/// Makes the user's value from an actor's id.
pub(crate) type Create = Box<dyn Fn(&str) -> Instance + Send + Sync>;

/// The closures that were given to an [`ActorType`](crate::ActorType).
pub(crate) struct RustHandler {
    pub(crate) actor_type: &'static str,
    pub(crate) create: Create,
    pub(crate) methods: BTreeMap<&'static str, Callback<Vec<u8>>>,
    pub(crate) on_activate: Option<Callback<()>>,
    pub(crate) on_deactivate: Option<Callback<()>>,
    pub(crate) on_reminder: Option<Callback<Reminder>>,
}

impl RustHandler {
    fn call(&self, instance: Instance, turn: Turn, method: &str, argument: Vec<u8>) -> Run {
        match self.methods.get(method) {
            Some(run) => run(instance, turn, argument),
            None => ready(Err(ActorError::UnknownMethod(method.to_owned()))).boxed(),
        }
    }

    fn takes_no_reminders(&self) -> ActorError {
        ActorError::Invalid(format!("the type {:?} takes no reminders", self.actor_type))
    }
}

fn run_hook(hook: Option<&Callback<()>>, instance: Instance, turn: Turn) -> Run {
    match hook {
        Some(run) => run(instance, turn, ()),
        None => ready(Ok(Response::default())).boxed(),
    }
}

impl ActorHandler for RustHandler {
    fn is_external(&self) -> bool {
        false
    }

    fn check_id(&self, _id: &str) -> Result<(), ActorError> {
        Ok(())
    }

    fn check_method(&self, method: &str) -> Result<Cow<'static, str>, ActorError> {
        match self.methods.get_key_value(method) {
            Some((name, _)) => Ok(Cow::Borrowed(name)),
            None => Err(ActorError::UnknownMethod(method.to_owned())),
        }
    }

    fn check_edit(&self, edit: &Edit) -> Result<(), ActorError> {
        match edit {
            Edit::Reminder { set: Some(_), .. } if self.on_reminder.is_none() => {
                Err(self.takes_no_reminders())
            }
            Edit::Timer { set: Some(timer), .. } if !self.methods.contains_key(&*timer.method) => {
                Err(ActorError::Invalid(format!("the callback {:?} is no method", timer.method)))
            }
            _ => Ok(()),
        }
    }

    fn to_json(&self, data: Data) -> String {
        data.try_into_json().unwrap_or_else(|bytes| base64_json(&bytes))
    }

    fn default_failure_policy(&self) -> Option<FailurePolicy> {
        None
    }

    fn handles_deactivation(&self) -> bool {
        self.on_deactivate.is_some()
    }

    fn create<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Result<Instance, ActorError>> {
        ready(Ok((self.create)(turn.id()))).boxed()
    }

    fn run(&self, instance: Instance, turn: Turn, event: Event) -> Run {
        match event {
            Event::Activate => run_hook(self.on_activate.as_ref(), instance, turn),
            Event::Call(call) => self.call(instance, turn, &call.method, call.argument),
            Event::Timer { timer, .. } => {
                self.call(instance, turn, &timer.method, self.to_json(timer.argument).into_bytes())
            }
            Event::Reminder(reminder) => match &self.on_reminder {
                Some(run) => run(instance, turn, *reminder),
                None => ready(Err(self.takes_no_reminders())).boxed(),
            },
            Event::Deactivate => run_hook(self.on_deactivate.as_ref(), instance, turn),
        }
    }

    fn instances_gone(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}
