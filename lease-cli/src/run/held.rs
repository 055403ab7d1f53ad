//! What a command runs under: the guard of several leases, or of one tick.

use std::time::SystemTime;

use leasehold::{
    FencingToken, LeaseGuard, LeaseName, LeaseSetGuard, LossCause, Moment, Result, TickGuard,
};

/// The methods that both guards have.
pub(super) trait Held {
    fn token(&self, name: &LeaseName) -> Result<FencingToken>;
    fn tick(&self) -> Option<SystemTime>;
    fn check_lease(&self) -> bool;
    fn deadline(&self) -> Result<Option<Moment>>;
    fn renewed(&self) -> impl Future<Output = ()>;
    fn lost(&self) -> impl Future<Output = LossCause>;
}

impl Held for LeaseSetGuard {
    fn token(&self, name: &LeaseName) -> Result<FencingToken> {
        self.token(name)
    }

    fn tick(&self) -> Option<SystemTime> {
        None
    }

    fn check_lease(&self) -> bool {
        self.check_lease()
    }

    fn deadline(&self) -> Result<Option<Moment>> {
        self.deadline()
    }

    fn renewed(&self) -> impl Future<Output = ()> {
        self.renewed()
    }

    fn lost(&self) -> impl Future<Output = LossCause> {
        self.lost()
    }
}

impl Held for TickGuard {
    fn token(&self, _: &LeaseName) -> Result<FencingToken> {
        LeaseGuard::token(self)
    }

    fn tick(&self) -> Option<SystemTime> {
        Some(self.tick())
    }

    fn check_lease(&self) -> bool {
        LeaseGuard::check_lease(self)
    }

    fn deadline(&self) -> Result<Option<Moment>> {
        LeaseGuard::deadline(self)
    }

    fn renewed(&self) -> impl Future<Output = ()> {
        LeaseGuard::renewed(self)
    }

    fn lost(&self) -> impl Future<Output = LossCause> {
        LeaseGuard::lost(self)
    }
}
