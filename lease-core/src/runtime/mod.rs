//! What lies between the public handles and the engine: tasks, wake-ups and callbacks.

mod client;
mod courtesy;
mod custom;
mod data_loss;
mod driver;
mod instance;
mod managed;
mod outage;
mod queue;
mod scope;
mod seen_holders;
mod telemetry;
mod tenure;

pub(crate) use self::client::Client;
pub(crate) use self::instance::{Attempt, Instance, Kind};
pub(crate) use self::scope::Scope;
pub(crate) use self::tenure::Tenure;
