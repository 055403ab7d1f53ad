//! Deliberately broken leases. Each must fail a case of the rule that it breaks, for that reason.

use std::time::Duration;

use lease_core::backend::{
    Backend, Block, Claim, Claimed, Grant, Hints, LeaseStore, Occupant, Pace, QueueSupport,
    Renewal, Revocation, SideKey, SideStore,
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
    ListsNoHolders,
    HidesTheWaiters,
    KeepsDeadHolders,
    KeepsTheFirstTimeout,
    CountsItsOwnTokens,
    ForgetsTheTickAtARelease,
    ForgetsWhoWroteTheTick,
    RemovesAnyVersion,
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
        if self.has(Bug::ForgetsTheTickAtARelease) {
            self.store.remove(&SideKey::new(grant.name.clone(), "tick").unwrap(), None).await?;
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

    fn side_store(&self) -> Option<&dyn SideStore> {
        Some(self)
    }

    async fn lookup(&self, name: &LeaseName) -> Result<Option<Holder>> {
        self.store.lookup(name).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        LeaseStore::list(&self.store, prefix).await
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
impl SideStore for Buggy {
    async fn replace_grant(
        &self,
        name: &LeaseName,
        id: GrantId,
        successor: &Occupant,
    ) -> Result<bool> {
        let mut successor = successor.clone();
        if let Some(holder) = self.store.lookup(name).await?
            && self.has(Bug::KeepsTheFirstTimeout)
        {
            successor.timeout = holder.timeout;
        }
        self.store.replace_grant(name, id, &successor).await
    }

    async fn first_waiters(&self, name: &LeaseName, most: usize) -> Result<Vec<GrantId>> {
        let waiters = self.store.first_waiters(name, most).await?;
        Ok(if self.has(Bug::HidesTheWaiters) { Vec::new() } else { waiters })
    }

    async fn read(&self, key: &SideKey) -> Result<Option<Occupant>> {
        self.store.read(key).await
    }

    async fn write(
        &self,
        key: &SideKey,
        expected: Option<GrantId>,
        occupant: &Occupant,
    ) -> Result<Option<FencingToken>> {
        let mut occupant = occupant.clone();
        match self.defect {
            Some(Bug::KeepsDeadHolders) => occupant.timeout = HeartbeatTimeout::Infinite,
            Some(Bug::CountsItsOwnTokens) => occupant.token = Some(FencingToken::new(1000)),
            Some(Bug::ForgetsWhoWroteTheTick) => occupant.grant = GrantId::random(),
            _ => {}
        }
        self.store.write(key, expected, &occupant).await
    }

    async fn remove(&self, key: &SideKey, expected: Option<GrantId>) -> Result<bool> {
        self.store.remove(key, expected.filter(|_| !self.has(Bug::RemovesAnyVersion))).await
    }

    async fn list(&self, name: Option<&LeaseName>) -> Result<Vec<SideKey>> {
        let keys = SideStore::list(&self.store, name).await?;
        Ok(if self.has(Bug::ListsNoHolders) { Vec::new() } else { keys })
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
    marker_that_goes_under_its_holders: Bug::ListsNoHolders =>
        rule_16_modes::holders_outlive_their_timeout_and_each_other, "keeps a writer out";
    semaphore_that_counts_nobody: Bug::ListsNoHolders =>
        rule_16_modes::semaphore_has_exactly_its_permits, "exactly the free permits";
    reader_beside_a_writer: Bug::IgnoresTheHolder =>
        rule_16_modes::contenders_of_all_modes_never_clash, "two modes at once";
    reader_that_passes_a_waiting_writer: Bug::HidesTheWaiters =>
        rule_16_modes::writer_is_not_starved_by_readers, "ahead of a waiting writer";
    permit_that_wakes_nobody: Bug::HidesTheWaiters =>
        rule_16_modes::release_wakes_the_waiters_who_may_join, "ten turns took";
    dead_reader_that_never_expires: Bug::KeepsDeadHolders =>
        rule_16_modes::dead_reader_expires_while_another_renews, "the dead reader expires";
    marker_with_a_shorter_timeout_than_a_holder: Bug::KeepsTheFirstTimeout =>
        rule_16_modes::longest_timeout_of_the_holders_counts, "a writer is beside a reader";
    readers_token_above_a_later_writers: Bug::CountsItsOwnTokens =>
        rule_16_modes::exclusive_token_is_above_all_earlier_ones, "a token did not grow";
    last_tick_that_goes_with_the_lease: Bug::ForgetsTheTickAtARelease =>
        rule_18_ticks::last_tick_outlasts_a_sweep, "a tick has started twice";
    run_beside_another: Bug::IgnoresTheHolder =>
        rule_18_ticks::each_tick_starts_once_among_hosts, "two runs overlap";
    tick_that_a_lost_reply_uses_up: Bug::ForgetsWhoWroteTheTick =>
        rule_18_ticks::start_whose_reply_is_lost_still_runs, "its own write for another's";
    removal_that_ignores_the_version: Bug::RemovesAnyVersion =>
        rule_18_ticks::removal_that_arrives_late_spares_a_later_tick, "let a tick start twice";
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
        rule_10_retries::failed_heartbeats_lose_nothing, "an outage that ended in time";
    no_orphan_clean_up: Flaw::NoCleanUp =>
        rule_13_orphans::acquire_whose_reply_is_lost_leaves_nothing, "the orphan is freed";
}
