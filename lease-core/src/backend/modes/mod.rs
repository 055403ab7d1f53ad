//! Shared locks and semaphores, on top of any store that keeps side records.
//!
//! While a name has such holders, its own record holds a **marker**. To everybody else that is an
//! ordinary holder, so the record alone still decides who is kept out. The first of those holders gets
//! the lease as an exclusive grant, and replaces that by the marker. The time from then until the marker
//! goes is an **epoch**, with a random id. Each holder has a side record, its **entry**, whose key names
//! the epoch. The last holder to go removes the marker, unless the first waiter is about to join it.
//!
//! Why the marker outlasts every holder:
//!
//! - *It does not expire under one.* A holder's deadline counts from a write of the marker, and no write
//!   shortens the marker's timeout.
//! - *It is not removed under one.* A joiner writes its entry, and then makes sure that the marker is not
//!   **flagged**. A remover makes sure that it is, then lists the entries, and then frees that very
//!   version. So either the remover sees the entry, or the joiner sees the flag. It then writes another
//!   version, and one of the two fails.
//!
//! Why a semaphore has no more holders than permits: a joiner writes its entry, lists the entries, and
//! counts those with lower tokens. They were all written before its own, so it misses none that is left.
//! For a large semaphore, an [earlier count](counts) may prove the same.
//! An entry goes only when its holder has stopped, or once it has been seen unchanged for its TTL.

mod busy;
mod counts;
mod entries;
mod holding;
mod joining;
mod marker;
mod markers;
mod own_entries;
pub(crate) mod protocol;

/// How often one call starts again because the marker has changed under it.
const MAX_ROUNDS: usize = 16;
