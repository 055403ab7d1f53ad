//! Deliberately broken leases. Each must fail a case of the rule that it breaks, for that reason.

use std::time::Duration;

use lease_core::backend::{
    Backend, Block, Claim, Claimed, Grant, Hints, LeaseStore, Pace, QueueSupport, Renewal,
    Revocation,
};
use lease_core::{
    Clock, FencingToken, GrantId, HeartbeatTimeout, Holder, LeaseName, MemoryStore, Moment, Result,
    Waiter, async_trait,
};
use lease_testkit::{Access, Fixture, Link};

use crate::hand_written::{Flaw, OwnLease};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bug {
    IgnoresCase,
    Keeps63Bytes,
    IgnoresTheHolder,
    ReleasesWhateverIsThere,
    RefusesTheRestartedOwner,
    NeverExpires,
    ExpiresEarly,
    RepeatsTheToken,
    CleansUpByReading,
    SendsNoHints,
    LetsTheReleaserRaceAhead,
    RenewsBlindly,
    EvictsAtOnce,
    PassesOverTheFirstWaiter,
    KeepsAWaiterThatGaveUp,
    KeepsDeadWaitersLonger,
    ForgetsAWaitersPlace,
}

#[derive(Clone)]
struct Buggy {
    defect: Option<Bug>,
    store: MemoryStore,
}

impl Buggy {
    fn has(&self, bug: Bug) -> bool {
        self.defect == Some(bug)
    }
}

#[async_trait]
impl LeaseStore for Buggy {
    fn describe(&self) -> String {
        "a store with a bug".to_owned()
    }

    async fn claim(&self, claim: &Claim) -> Result<Claimed> {
        let mut claim = claim.clone();
        match self.defect {
            Some(Bug::IgnoresCase) => claim.name = claim.name.as_str().to_lowercase().parse()?,
            Some(Bug::Keeps63Bytes) => claim.name = format!("{:.63}", claim.name).parse()?,
            Some(Bug::IgnoresTheHolder) => {
                self.store.lose(claim.name.as_str());
            }
            Some(Bug::RefusesTheRestartedOwner) if claim.replaces.is_some() => {
                let mut holder = self.store.lookup(&claim.name).await?.unwrap();
                holder.owner = "someone else".parse()?;
                return Ok(Claimed::Taken(Box::new(holder)));
            }
            Some(Bug::PassesOverTheFirstWaiter)
                if claim.owner.as_str() == "waiter-0"
                    && self.store.lookup(&claim.name).await?.is_none() =>
            {
                self.store.leave(&claim.name, claim.id).await?;
            }
            Some(Bug::KeepsDeadWaitersLonger) => {
                claim.entry_timeout = claim.entry_timeout.map(|it| it * 5)
            }
            Some(Bug::ForgetsAWaitersPlace) if claim.owner.as_str() == "b" => {
                self.store.leave(&claim.name, claim.id).await?;
            }
            Some(Bug::NeverExpires) => claim.timeout = HeartbeatTimeout::Infinite,
            Some(Bug::ExpiresEarly) => {
                claim.timeout = claim.timeout.finite().map(|ttl| ttl / 2).into()
            }
            _ => {}
        }
        Ok(match self.store.claim(&claim).await? {
            Claimed::Granted { counted_from, .. } if self.has(Bug::RepeatsTheToken) => {
                Claimed::Granted { token: FencingToken::new(1), counted_from }
            }
            claimed => claimed,
        })
    }

    async fn renew(&self, grants: &[Grant], sent_at: Moment) -> Result<Vec<Renewal>> {
        let mut renewals = self.store.renew(grants, sent_at).await?;
        if self.has(Bug::RenewsBlindly) {
            renewals.fill(Renewal::Renewed { counted_from: sent_at });
        }
        Ok(renewals)
    }

    async fn release(&self, grant: &Grant) -> Result<bool> {
        if self.has(Bug::ReleasesWhateverIsThere) {
            return Ok(self.store.lose(grant.name.as_str()));
        }
        self.store.release(grant).await
    }

    async fn revoke(&self, revocation: &Revocation) -> Result<bool> {
        if self.has(Bug::EvictsAtOnce) {
            return self.store.release(&revocation.grant).await;
        }
        self.store.revoke(revocation).await
    }

    async fn abandon(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if self.has(Bug::CleansUpByReading) && self.store.lookup(name).await?.is_none() {
            return Ok(());
        }
        self.store.abandon(name, id).await
    }

    fn queue_support(&self) -> QueueSupport {
        match self.defect {
            Some(Bug::LetsTheReleaserRaceAhead) => QueueSupport::None,
            _ => QueueSupport::Ordered,
        }
    }

    async fn leave(&self, name: &LeaseName, id: GrantId) -> Result<()> {
        if self.has(Bug::KeepsAWaiterThatGaveUp) {
            return Ok(());
        }
        self.store.leave(name, id).await
    }

    async fn waiters(&self, name: &LeaseName) -> Result<Vec<Waiter>> {
        self.store.waiters(name).await
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        self.store.lookup(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.store.list(prefix).await
    }

    async fn watch(&self, hints: &Hints) -> Result<()> {
        if self.has(Bug::SendsNoHints) || self.has(Bug::LetsTheReleaserRaceAhead) {
            hints.anything_changed();
            return std::future::pending().await;
        }
        self.store.watch(hints).await
    }

    fn clock(&self) -> Clock {
        self.store.clock()
    }

    fn pace(&self) -> Pace {
        match self.defect {
            Some(Bug::LetsTheReleaserRaceAhead) => {
                Pace { handover: Duration::ZERO, ..Pace::default() }
            }
            _ => Pace::default(),
        }
    }
}

#[async_trait]
impl Fixture for Buggy {
    async fn access(&self, link: &Link) -> Access {
        let store = self.clone();
        Access::new(link.wrap(move |_: &Block| Ok(Backend::store(store.clone()))))
    }

    fn follows_paused_clock(&self) -> bool {
        true
    }

    async fn delete_record(&self, name: &str) {
        self.store.lose(name);
    }
}

/// Each test runs the case twice: it must pass without the defect, and fail with it.
macro_rules! caught {
    ($fixture:ident: $($test:ident: $defect:expr => $rule:ident::$case:ident, $message:literal;)*) => {$(
        #[test]
        fn $test() {
            let run = |defect| {
                let fixture = async move { $fixture { defect, store: MemoryStore::new() } };
                lease_testkit::run(fixture, lease_testkit::cases::$rule::$case);
            };
            run(None);
            assert_fails_with($message, || run(Some($defect)));
        }
    )*};
}

fn assert_fails_with(expected: &str, case: impl FnOnce() + std::panic::UnwindSafe) {
    let panic = std::panic::catch_unwind(case).expect_err("the suite passed a broken lease");
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(message.contains(expected), "it failed for another reason: {message}");
}

caught! { Buggy:
    names_that_collide_in_case: Bug::IgnoresCase =>
        rule_01_identity::similar_names_are_separate_leases, "\"Jobs\" collides";
    names_that_collide_after_63_bytes: Bug::Keeps63Bytes =>
        rule_01_identity::similar_names_are_separate_leases, "xb\" collides";
    claim_that_ignores_the_holder: Bug::IgnoresTheHolder =>
        rule_02_exclusion::one_of_many_racers_wins, "exactly one winner";
    expiry_before_the_holders_deadline: Bug::ExpiresEarly =>
        rule_02_exclusion::holder_cut_off_never_overlaps_its_successor, "two owners hold";
    unconditional_release: Bug::ReleasesWhateverIsThere =>
        rule_04_release::release_after_being_superseded_leaves_the_successor_alone, "a stale release";
    unconditional_release_that_comes_late: Bug::ReleasesWhateverIsThere =>
        rule_04_release::late_release_leaves_the_next_grant_alone, "the holder keeps its grant";
    no_takeover_after_a_restart: Bug::RefusesTheRestartedOwner =>
        rule_06_owner_names::reclaim_takes_the_owners_lease_at_once, "new process was refused";
    no_expiry: Bug::NeverExpires =>
        rule_11_expiry::crashed_holders_lease_goes_to_a_waiter_after_its_timeout, "the waiter takes over";
    early_expiry: Bug::ExpiresEarly =>
        rule_11_expiry::crashed_holders_lease_goes_to_a_waiter_after_its_timeout, "expired early";
    token_that_repeats: Bug::RepeatsTheToken =>
        rule_12_tokens::tokens_grow_across_releases, "the token did not grow";
    clean_up_that_trusts_a_read: Bug::CleansUpByReading =>
        rule_13_orphans::late_claim_leaves_nothing_with_an_infinite_timeout, "the orphan is freed";
    hints_that_never_come: Bug::SendsNoHints =>
        rule_14_waiting::waiter_is_woken_by_the_store, "the waiter is woken";
    releaser_that_starves_a_waiter: Bug::LetsTheReleaserRaceAhead =>
        rule_14_waiting::releaser_lets_a_waiter_go_first, "the waiter gets a turn";
    queue_that_is_served_out_of_order: Bug::PassesOverTheFirstWaiter =>
        rule_14_waiting::processes_are_served_in_their_order, "served out of order";
    queue_with_no_hints: Bug::SendsNoHints =>
        rule_14_waiting::each_release_wakes_the_next_waiter, "eight turns took";
    entry_that_outlasts_its_wait: Bug::KeepsAWaiterThatGaveUp =>
        rule_14_waiting::waiter_that_gives_up_leaves_at_once, "leaves the queue";
    entry_that_outlasts_a_wait_given_up_at_its_turn: Bug::KeepsAWaiterThatGaveUp =>
        rule_14_waiting::wait_that_ends_as_it_is_granted_leaves_nothing, "blocks nobody";
    dead_waiters_that_cost_more: Bug::KeepsDeadWaitersLonger =>
        rule_14_waiting::dead_waiters_cost_one_delay_together, "the dead cost";
    renewal_that_goes_to_the_end_of_the_queue: Bug::ForgetsAWaitersPlace =>
        rule_14_waiting::waiter_keeps_its_place_for_many_timeouts, "lost its place";
    eviction_of_whatever_is_there: Bug::ReleasesWhateverIsThere =>
        rule_15_eviction::eviction_spares_a_later_grant, "freed a later grant";
    eviction_that_does_not_wait: Bug::EvictsAtOnce =>
        rule_15_eviction::evicted_holder_that_is_cut_off_is_outlasted, "two owners hold";
    heartbeat_that_does_not_look: Bug::RenewsBlindly =>
        rule_15_eviction::holder_of_a_deleted_record_is_told_within_a_heartbeat, "told at a heartbeat";
    set_beside_a_holder: Bug::IgnoresTheHolder =>
        rule_17_several_names::set_holds_every_name_or_none, "beside one name's holder";
    set_that_misses_the_loss_of_a_name: Bug::RenewsBlindly =>
        rule_17_several_names::losing_one_name_loses_all, "the set is lost";
}

caught! { OwnLease:
    error_reported_as_a_refusal: Flaw::ErrorAsRefusal =>
        rule_03_acquire::unreachable_store_is_an_error_not_a_refusal, "no store, but Ok(false)";
    counted_reentry: Flaw::CountedReentry =>
        rule_05_reentry::reentry_is_not_counted, "one release did not free";
    takeover_by_a_shared_owner_name: Flaw::AlwaysReclaims =>
        rule_06_owner_names::process_with_the_holders_name_waits_like_any_other, "one owner name";
    superseded_process_that_fights_back: Flaw::FightsBack =>
        rule_06_owner_names::superseded_process_is_told_and_does_not_fight_back, "does not fight back";
    flag_for_a_check: Flaw::FlagForACheck =>
        rule_07_check::first_check_after_a_pause_is_false, "first check after a pause is true";
    deadline_counted_from_the_reply: Flaw::DeadlineFromTheReply =>
        rule_08_deadline::deadline_counts_from_the_request, "more than 0.9 TTL";
    grant_from_a_late_reply: Flaw::DeadlineFromTheReply =>
        rule_08_deadline::reply_after_the_deadline_grants_nothing, "after the deadline gave Ok(true)";
    no_safety_margin: Flaw::NoSafetyMargin =>
        rule_08_deadline::deadline_counts_from_the_request, "more than 0.9 TTL";
    missing_callback: Flaw::MissingCallback =>
        rule_09_loss::loss_is_reported_once_and_before_a_rival_acquires, "was not told";
    loss_at_the_first_failed_heartbeat: Flaw::GivesUpAtOnce =>
        rule_10_patience::failed_heartbeats_lose_nothing, "an outage that ended in time";
    no_orphan_clean_up: Flaw::NoCleanUp =>
        rule_13_orphans::acquire_whose_reply_is_lost_leaves_nothing, "the orphan is freed";
}
