//! The delays between failed tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Gives delays that double, up to a limit.
#[derive(Debug)]
pub struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// Makes delays from `first` up to `longest`. Each is cut by up to a half at random, so that
    /// clients do not try again together.
    pub fn new(first: Duration, longest: Duration) -> Self {
        // The library's jitter adds up to as much again.
        Self::from_builder(builder(first / 2, longest / 2).with_jitter())
    }

    /// Makes exact delays, for schedules that are documented or must replay.
    pub fn without_jitter(first: Duration, longest: Duration) -> Self {
        Self::from_builder(builder(first, longest))
    }

    fn from_builder(builder: ExponentialBuilder) -> Self {
        Self { builder, delays: builder.build() }
    }

    /// Returns the delay before the next try.
    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().expect("the number of tries has no limit")
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }
}

fn builder(first: Duration, longest: Duration) -> ExponentialBuilder {
    let unlimited = ExponentialBuilder::new().without_max_times();
    unlimited.with_min_delay(first.min(longest)).with_max_delay(longest)
}
