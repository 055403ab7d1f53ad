//! `--min-hold`: the lease counts as held for a while, even if its holder is stopped or dies.
//!
//! `lease` stays and holds it. For the case that it cannot, it also stores when the hold is to end, which
//! the next `--min-hold` compares with its wall clock.

use std::time::{Duration, SystemTime};

use leasehold::{Inspector, LeaseName, LeaseSetGuard};
use tokio::time::{Instant, sleep_until};

use super::acquire::taken;
use super::signals::Signals;
use crate::args::RunArgs;
use crate::exit::Failure;
use crate::output::{printable, timestamp};
use crate::store::if_permitted;

/// By how much two wall clocks may differ without a word.
const USUAL_OFFSET: Duration = Duration::from_secs(60);

pub(super) struct MinHold<'a> {
    inspector: &'a Inspector,
    names: &'a [LeaseName],
    end: Instant,
    /// That end as it is stored.
    until: SystemTime,
}

impl<'a> MinHold<'a> {
    /// Begins the hold that `args` ask for, on leases that have just been granted. It fails if an earlier
    /// hold is not over.
    pub(super) async fn begin(
        inspector: &'a Inspector,
        args: &'a RunArgs,
    ) -> Result<Option<Self>, Failure> {
        let Some(length) = args.min_hold else { return Ok(None) };
        let end = Instant::now() + length;
        let now = SystemTime::now();
        let until = now + length;
        for name in &args.names {
            let earlier = if_permitted(inspector.min_hold(name).await)?.flatten();
            if let Some(earlier) = earlier.filter(|earlier| *earlier > now) {
                return Err(refusal(name, earlier, until, args));
            }
        }
        for name in &args.names {
            if_permitted(inspector.set_min_hold(name, until).await)?;
        }
        Ok(Some(Self { inspector, names: &args.names, end, until }))
    }

    /// Keeps the leases until the end of the hold, unless they are lost or `lease` is told to end.
    pub(super) async fn stay(self, guard: &LeaseSetGuard, signals: &mut Signals) {
        tokio::select! {
            biased;
            _ = guard.lost() => return,
            _ = signals.request_to_end() => return,
            () = sleep_until(self.end) => {}
        }
        for name in self.names {
            // A time that stays has passed, and a sweep removes it.
            let _ = self.inspector.end_min_hold(name, self.until).await;
        }
    }
}

/// Returns the failure for a lease that counts as held until `earlier`. This run's hold would have ended
/// at `own`.
fn refusal(name: &LeaseName, earlier: SystemTime, own: SystemTime, args: &RunArgs) -> Failure {
    let message = format!(
        "{} counts as held until {}, for the --min-hold of an earlier run; `lease evict` ends that",
        printable(name),
        timestamp(earlier)
    );
    match earlier > own + USUAL_OFFSET {
        true => Failure::new(args.taken_code(), message).and("is a host's clock wrong?"),
        false => taken(args, message),
    }
}
