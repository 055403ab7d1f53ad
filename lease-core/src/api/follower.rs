//! Streams of holders.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use tokio::time::{Instant, sleep_until, timeout};

use crate::backend::hints::{Subscription, Topic};
use crate::runtime::driver::Driver;
use crate::runtime::wait::{has_hints, poll_interval, until_next_look};
use crate::types::backoff::Backoff;
use crate::types::error::Result;
use crate::types::grant::GrantId;
use crate::types::holder::Holder;

/// A stream of lists pauses after each listing for twice as long as that took, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Without hints, a client polls no more lists than this in one poll interval. If it follows more, each
/// is polled less often, down to once in a heartbeat interval.
const LISTS_PER_POLL: usize = 8;

/// Asks the store for the holders of a topic, sorted by name and then by token.
pub(super) async fn look_up(driver: &Driver, topic: &Topic) -> Result<Vec<Holder>> {
    let result = match topic {
        Topic::Name(name) => driver.client.lookup(name).await,
        Topic::Prefix(prefix) => driver.client.list(prefix).await,
    };
    sorted(driver, result)
}

/// Does the same for a prefix that has been listed before, at less cost.
pub(super) async fn list_again(driver: &Driver, prefix: &str) -> Result<Vec<Holder>> {
    sorted(driver, driver.client.list_again(prefix).await)
}

fn sorted(driver: &Driver, result: Result<Vec<Holder>>) -> Result<Vec<Holder>> {
    driver.context.note_answer(&result);
    let mut holders = result?;
    holders.sort_unstable_by(|a, b| (&a.name, a.token).cmp(&(&b.name, b.token)));
    Ok(holders)
}

/// Returns the holders of a topic, and again after each change, until a shutdown.
pub(super) fn follow(
    driver: &Arc<Driver>,
    topic: Topic,
) -> BoxStream<'static, Result<Vec<Holder>>> {
    let follower = Follower {
        hints: driver.watcher.hints.subscribe(topic.clone()),
        backoff: driver.context.backoff(),
        driver: Arc::clone(driver),
        topic,
        reported: None,
        delay: None,
        paused_until: Instant::now(),
    };
    Box::pin(stream::unfold(follower, |mut follower| async {
        let closing = follower.driver.context.closing.clone();
        let item = closing.run_until_cancelled(follower.next_change()).await?;
        Some((item, follower))
    }))
}

struct Follower {
    driver: Arc<Driver>,
    topic: Topic,
    hints: Subscription,
    backoff: Backoff,
    /// The grants in the last item, once there has been one, and whether each looked abandoned.
    reported: Option<Vec<(GrantId, bool)>>,
    /// The wait before the next look. There is none before the first.
    delay: Option<Duration>,
    /// No hint causes a listing before this, so a burst of them cannot keep the store busy.
    paused_until: Instant,
}

impl Follower {
    async fn next_change(&mut self) -> Result<Vec<Holder>> {
        loop {
            let mut is_hinted = false;
            if let Some(delay) = self.delay {
                self.driver.watcher.start();
                is_hinted = timeout(delay, self.hints.changed()).await.is_ok();
            }
            let holders = match self.look(is_hinted).await {
                Ok(holders) => holders,
                Err(error) => {
                    self.delay = Some(self.backoff.next_delay());
                    return Err(error);
                }
            };
            self.backoff.reset();
            let next_to_expire =
                holders.iter().min_by_key(|it| it.expires_in.unwrap_or(Duration::MAX));
            self.delay = Some(until_next_look(self.poll_interval(), next_to_expire));

            let is_list = self.is_list();
            let grants =
                holders.iter().map(|it| (it.grant, is_list && it.looks_abandoned)).collect();
            if self.reported.as_ref() != Some(&grants) {
                self.reported = Some(grants);
                return Ok(holders);
            }
        }
    }

    async fn look(&mut self, is_hinted: bool) -> Result<Vec<Holder>> {
        if self.paused_until > Instant::now() {
            sleep_until(self.paused_until).await;
        }
        self.hints.catch_up();
        let start = Instant::now();
        // The polls are for what the watch does not report, such as other programs' records.
        let trusts_the_watch = is_hinted || self.driver.context.is_for_cluster;
        let mut holders = match &self.topic {
            Topic::Prefix(prefix) if trusts_the_watch => list_again(&self.driver, prefix).await?,
            topic => look_up(&self.driver, topic).await?,
        };
        if self.is_list() {
            self.paused_until = Instant::now() + (start.elapsed() * 2).min(LONGEST_PAUSE);
        } else {
            // The stream of one name shows its earliest holder.
            holders.truncate(1);
        }
        Ok(holders)
    }

    fn poll_interval(&self) -> Duration {
        let context = &self.driver.context;
        let interval = poll_interval(context, has_hints(&self.driver, &self.topic));
        if !self.is_list() {
            return interval;
        }
        let turns = self.driver.watcher.hints.count_prefixes().div_ceil(LISTS_PER_POLL);
        let longest = context.timeouts.heartbeat_interval();
        interval.saturating_mul(turns.try_into().unwrap_or(u32::MAX)).min(longest)
    }

    fn is_list(&self) -> bool {
        matches!(self.topic, Topic::Prefix(_))
    }
}
