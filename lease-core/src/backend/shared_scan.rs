//! Listings in a store that must read all of its leases to find those under a prefix.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::types::error::Result;
use crate::types::names::LeaseName;

/// How long a scan waits for the one before, whose connection may have gone silent.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Found<V> = BTreeMap<LeaseName, V>;
type Scan<V> = BoxFuture<'static, Result<Arc<Found<V>>>>;

/// Lets the listings that are asked for during one scan of a store share the next. Without that, a node
/// with many groups of shards would do little else.
///
/// Each caller drives the scan that it waits for, so one that is no longer polled holds up nobody.
pub struct SharedScan<V> {
    start: Arc<dyn Fn(Vec<String>) -> Scan<V> + Send + Sync>,
    latest: Mutex<Option<Round<V>>>,
}

struct Round<V> {
    /// The callers' prefixes, until the scan starts.
    prefixes: Arc<Mutex<Option<Vec<String>>>>,
    scan: WeakShared<Scan<V>>,
}

impl<V: Clone + Send + Sync + 'static> SharedScan<V> {
    /// Takes a function that returns the leases under any of the given prefixes. It may return more.
    pub fn new<F>(scan: impl Fn(Vec<String>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Found<V>>> + Send + 'static,
    {
        let start = move |prefixes| scan(prefixes).map(|found| found.map(Arc::new)).boxed();
        Self { start: Arc::new(start), latest: Mutex::default() }
    }

    /// Returns the leases under `prefix`, from a scan that starts after this call.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(LeaseName, V)>> {
        let found = self.join(prefix).await?;
        Ok(under_prefix(&found, prefix))
    }

    fn join(&self, prefix: &str) -> Shared<Scan<V>> {
        let mut latest = self.latest.lock();
        let earlier = latest.as_ref().and_then(|round| round.scan.upgrade());
        if let (Some(round), Some(scan)) = (&*latest, &earlier)
            && let Some(prefixes) = &mut *round.prefixes.lock()
        {
            prefixes.push(prefix.to_owned());
            return scan.clone();
        }

        let prefixes = Arc::new(Mutex::new(Some(vec![prefix.to_owned()])));
        let gathered = Arc::clone(&prefixes);
        let start = Arc::clone(&self.start);
        let scan = async move {
            if let Some(earlier) = earlier {
                let _ = timeout(LONGEST_WAIT, earlier).await;
            }
            let prefixes = gathered.lock().take().unwrap_or_default();
            start(prefixes).await
        };
        let scan = scan.boxed().shared();
        *latest = scan.downgrade().map(|scan| Round { prefixes, scan });
        scan
    }
}

/// Returns the entries of a map whose lease names start with `prefix`.
pub fn under_prefix<V: Clone>(leases: &Found<V>, prefix: &str) -> Vec<(LeaseName, V)> {
    let from_prefix = leases.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    let matching = from_prefix.take_while(|(name, _)| name.as_str().starts_with(prefix));
    matching.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl<V> std::fmt::Debug for SharedScan<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SharedScan").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Each scan finds a lease named as each prefix, with the scan's number.
    fn numbered_scans(time_of: fn(u32) -> Duration) -> SharedScan<u32> {
        let count = AtomicU32::new(0);
        SharedScan::new(move |prefixes| {
            let number = count.fetch_add(1, SeqCst);
            async move {
                sleep(time_of(number)).await;
                Ok(prefixes.iter().map(|prefix| (prefix.parse().unwrap(), number)).collect())
            }
        })
    }

    #[tokio::test(start_paused = true)]
    async fn listings_during_a_scan_share_the_next_and_get_only_their_own_leases() {
        let scans = numbered_scans(|_| LONGEST_WAIT / 2);
        let listings = join_all(["a", "b", "c"].map(|prefix| scans.list(prefix))).await;
        let expected = [("a", 0), ("b", 1), ("c", 1)];
        for (listing, (name, number)) in listings.into_iter().zip(expected) {
            assert_eq!(listing.unwrap(), [(name.parse().unwrap(), number)]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn silent_scan_holds_up_only_the_next_and_only_briefly() {
        let scans = numbered_scans(|number| Duration::from_secs(if number == 0 { 99 } else { 0 }));
        let mut parked = pin!(scans.list("a"));
        assert!(parked.as_mut().now_or_never().is_none());
        let start = Instant::now();
        scans.list("b").await.unwrap();
        scans.list("c").await.unwrap();
        assert_eq!(start.elapsed(), LONGEST_WAIT);
    }
}
