//! Claims and releases that go to a store in one request.

use super::claim::{Claim, Claimed};
use crate::types::error::Result;
use crate::types::grant::Grant;

/// Claims and releases, each for another lease.
///
/// A waiter's claim is here only the first time that it is sent. The names, owners and notes of a
/// batch have about 32 KiB at most.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// What [`LeaseStore::claim`](crate::backend::LeaseStore::claim) would be given.
    pub claims: Vec<&'a Claim>,
    /// What [`LeaseStore::release`](crate::backend::LeaseStore::release) would be given.
    pub releases: Vec<&'a Grant>,
}

impl<'a> Batch<'a> {
    /// Returns a batch of these operations.
    pub fn new(claims: Vec<&'a Claim>, releases: Vec<&'a Grant>) -> Self {
        Self { claims, releases }
    }
}

/// A store's answers to a [`Batch`], in its order. An error here concerns one lease alone.
#[derive(Debug)]
#[non_exhaustive]
pub struct Applied {
    /// One for each claim.
    pub claims: Vec<Result<Claimed>>,
    /// One for each release.
    pub releases: Vec<Result<bool>>,
}

impl Applied {
    /// Returns these answers.
    pub fn new(claims: Vec<Result<Claimed>>, releases: Vec<Result<bool>>) -> Self {
        Self { claims, releases }
    }
}
