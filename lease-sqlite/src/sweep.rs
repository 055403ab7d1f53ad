//! Removing the rows of dead holders and waiters. A release leaves nothing.

use lease_core::LeaseName;
use lease_core::backend::Unused;

use crate::connection::{Connection, Durability};
use crate::error::Failure;
use crate::{queue, record};

/// Removes the expired entries, and returns the leases under `prefix` whose rows have expired.
pub(crate) fn find_unused(db: &mut Connection, prefix: &str) -> Result<Unused, Failure> {
    remove_expired_entries(db)?;
    let mut unused = Unused::default();
    let expired = record::expired(&db.sql, &db.host, prefix)?;
    unused.names.extend(expired.into_iter().map(|holder| holder.name));
    Ok(unused)
}

/// Deletes those of these rows that are still unused, and returns how many.
pub(crate) fn remove_unused(db: &mut Connection, names: &[LeaseName]) -> Result<usize, Failure> {
    db.write(Durability::Unsynced, |sql, host| {
        let mut removed = 0;
        for name in names {
            if record::delete_expired(sql, host, name)? {
                removed += 1;
            }
        }
        Ok(removed)
    })
}

fn remove_expired_entries(db: &mut Connection) -> Result<(), Failure> {
    // Most sweeps find nothing, and then take no write lock.
    if queue::expired(&db.sql, &db.host)?.is_empty() {
        return Ok(());
    }
    db.write(Durability::Unsynced, |sql, host| {
        for id in queue::expired(sql, host)? {
            queue::remove_entry(sql, id)?;
        }
        Ok(())
    })
}
