//! The list of cases, and the macro that makes tests of them.

use std::sync::Arc;

use crate::{Fixture, Scene};

/// Runs one case on a new fixture, on a runtime of its own.
pub fn run<F: Fixture>(fixture: impl Future<Output = F>, case: impl AsyncFnOnce(&Scene)) {
    // One thread, so that a case can pause every task by blocking it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let fixture = fixture.await;
        if fixture.follows_paused_clock() {
            tokio::time::pause();
        }
        case(&Scene::new(Arc::new(fixture))).await;
    });
}

/// Defines a module with the whole suite as separately named tests.
///
/// The second argument makes a new [`Fixture`] for each test, and may `.await`. A case that needs a
/// [`Capability`](crate::Capability) from the `lacks` list is an ignored test with the given reason.
///
/// If the fixtures share a server, add `alone: FIXTURE` before `lacks`. That one is used by the cases
/// that restart or wipe the store. If the store keeps a queue, side records or both, add
/// `has: [Queue, SideRecords]` between the two.
#[macro_export]
macro_rules! conformance {
    ($suite:ident, $fixture:expr $(, alone: $alone:expr)? $(, lacks: [$($lack:ident = $why:literal),* $(,)?])? $(,)?) => {
        $crate::conformance!(
            $suite, $fixture $(, alone: $alone)?, has: [Queue],
            lacks: [Queue = "the store keeps no queue" $($(, $lack = $why)*)?]
        );
    };
    ($suite:ident, $fixture:expr $(, alone: $alone:expr)?, has: [Queue] $(, lacks: [$($lack:ident = $why:literal),* $(,)?])? $(,)?) => {
        $crate::conformance!(
            $suite, $fixture $(, alone: $alone)?, has: [Queue, SideRecords],
            lacks: [SideRecords = "the store keeps no side records" $($(, $lack = $why)*)?]
        );
    };
    ($suite:ident, $fixture:expr $(, alone: $alone:expr)?, has: [SideRecords] $(, lacks: [$($lack:ident = $why:literal),* $(,)?])? $(,)?) => {
        $crate::conformance!(
            $suite, $fixture $(, alone: $alone)?, has: [Queue, SideRecords],
            lacks: [Queue = "the store keeps no queue" $($(, $lack = $why)*)?]
        );
    };
    ($suite:ident, $fixture:expr $(, alone: $alone:expr)?, has: [Queue, SideRecords] $(, lacks: [$($lack:ident = $why:literal),* $(,)?])? $(,)?) => {
        mod $suite {
            #[allow(unused_imports)]
            use super::*;

            const _: &[$crate::Capability] = &[$($($crate::Capability::$lack),*)?];

            $crate::__rules! { ($fixture $(, $alone)?) [$($($lack $why)*)?]
                rule_01_identity {
                    one_name_is_one_lease_on_every_node []
                    similar_names_are_separate_leases []
                    owners_and_names_are_any_text []
                    names_outside_the_limits_are_refused_at_once []
                }
                rule_02_exclusion {
                    one_of_many_racers_wins []
                    owners_on_one_node_exclude_each_other []
                    contenders_never_overlap []
                    holder_cut_off_never_overlaps_its_successor [Faults]
                    holder_that_hears_no_replies_never_overlaps_its_successor [Faults]
                    store_restart_gives_no_second_holder [Restart]
                    damaged_record_is_not_taken_for_a_free_one [Damage]
                }
                rule_03_acquire {
                    refusal_is_false_and_harms_nobody []
                    unreachable_store_is_an_error_not_a_refusal [Faults]
                    silent_store_ends_acquire_and_release_in_time [Faults]
                    calls_at_one_time_each_get_their_own_answer []
                    damaged_record_fails_no_other_call [Damage]
                }
                rule_04_release {
                    release_frees_the_lease_once []
                    release_by_a_non_holder_frees_nothing []
                    check_is_false_as_soon_as_release_starts [Faults]
                    release_after_a_loss_leaves_the_successor_alone [Faults]
                    release_after_being_superseded_leaves_the_successor_alone []
                    late_release_leaves_the_next_grant_alone [Faults]
                }
                rule_05_reentry {
                    reentry_is_not_counted []
                    reentry_keeps_the_token [Tokens]
                    reentry_replaces_the_callback_only_if_it_brings_one [Faults]
                    second_guard_waits_for_the_first []
                    one_release_frees_after_lost_acquire_replies [Faults]
                }
                rule_06_owner_names {
                    process_with_the_holders_name_waits_like_any_other []
                    name_clash_on_an_infinite_lease_is_an_error [Infinite]
                    reclaim_takes_the_owners_lease_at_once []
                    reclaim_gives_a_higher_token [Tokens]
                    superseded_process_is_told_and_does_not_fight_back []
                    instance_that_has_held_supersedes_nobody []
                }
                rule_07_check {
                    check_is_false_until_acquire_completes [Faults]
                    first_check_after_a_pause_is_false [Faults]
                    late_heartbeat_reply_does_not_revive_the_grant [Faults]
                }
                rule_08_deadline {
                    reply_after_the_deadline_grants_nothing [Faults]
                    deadline_counts_from_the_request [Faults]
                    guard_winds_down_before_its_deadline [Faults Inspection]
                }
                rule_09_loss {
                    loss_is_reported_once_and_before_a_rival_acquires [Faults]
                    release_is_not_a_loss []
                    bad_callbacks_harm_no_other_lease []
                }
                rule_10_retries {
                    lease_outlives_its_timeout_while_heartbeats_go_on []
                    failed_heartbeats_lose_nothing [Faults]
                    silent_connection_is_replaced_in_time [Faults]
                    lost_heartbeat_replies_lose_nothing [Faults]
                    instance_acquires_again_after_a_loss [Faults]
                    flood_of_acquires_starves_no_heartbeat []
                    store_restart_loses_nothing [Restart]
                    contenders_settle_on_one_holder_after_a_wipe [Wipe]
                }
                rule_11_expiry {
                    crashed_holders_lease_goes_to_a_waiter_after_its_timeout [Faults]
                    plain_acquires_take_over_from_a_crashed_holder [Faults]
                    holders_timeout_counts_not_the_contenders [Faults]
                    infinite_lease_outlives_its_holder [Faults Infinite]
                    one_shot_caller_gets_an_abandoned_lease [Faults]
                    stream_reports_the_end_of_an_uncontended_holder [Faults Inspection]
                }
                rule_12_tokens {
                    tokens_grow_across_releases [Tokens]
                    tokens_grow_across_expiry [Tokens Faults]
                    tokens_grow_across_eviction [Tokens Inspection]
                    tokens_grow_across_a_deleted_record [Tokens Deletion]
                    tokens_grow_across_a_store_restart [Tokens Restart]
                    offset_is_added_to_every_token [Tokens Inspection]
                }
                rule_13_orphans {
                    dropped_acquire_leaves_nothing []
                    acquire_whose_reply_is_lost_leaves_nothing [Faults]
                    claim_that_arrives_after_its_clean_up_leaves_nothing [Faults Reordering]
                    late_claim_leaves_nothing_with_an_infinite_timeout [Faults Reordering Infinite]
                    failed_release_completes_by_itself [Faults]
                    dropped_guard_and_shutdown_free_their_leases []
                }
                rule_14_waiting {
                    waiter_gets_the_lease_after_a_release []
                    waiter_is_woken_by_the_store [Hints]
                    waiter_rides_out_an_outage [Faults]
                    releaser_lets_a_waiter_go_first []
                    abandoned_waits_leave_nothing_running []
                    stream_follows_the_holder [Inspection]
                    processes_are_served_in_their_order [Queue]
                    tasks_are_served_in_their_order [Queue]
                    each_release_wakes_the_next_waiter [Queue Hints]
                    tight_loop_starves_no_waiter [Queue]
                    waiter_that_gives_up_leaves_at_once [Queue]
                    wait_that_ends_as_it_is_granted_leaves_nothing [Queue]
                    paused_waiter_needs_a_fresh_grant [Queue]
                    dead_waiters_cost_one_delay_together [Queue Faults]
                    waiter_keeps_its_place_for_many_timeouts [Queue]
                    waiter_queues_again_after_an_outage [Queue Faults]
                    waiter_that_was_served_gets_its_whole_timeout [Queue]
                    claim_that_is_sent_again_finds_its_own_grant [Queue]
                    block_without_the_queue_waits_outside_it [Queue]
                }
                rule_15_eviction {
                    lookup_and_list_show_the_holders [Inspection]
                    evicted_holder_is_told_within_a_heartbeat [Inspection]
                    evicted_guard_gets_its_grace_and_frees_the_lease_when_dropped [Inspection]
                    evicted_guard_that_ignores_its_grace_is_lost_and_still_waited_for [Inspection]
                    release_before_the_next_heartbeat_frees_an_evicted_lease [Inspection]
                    evicted_holder_that_is_cut_off_is_outlasted [Inspection Faults]
                    evicted_infinite_lease_of_a_dead_holder_needs_force [Inspection Faults Infinite]
                    forced_eviction_frees_the_lease_at_once [Inspection]
                    eviction_spares_a_later_grant [Inspection]
                    holder_of_a_deleted_record_is_told_within_a_heartbeat [Deletion]
                    health_check_passes_and_leaves_no_lease [Inspection]
                }
                rule_16_modes {
                    name_is_held_in_one_mode_at_a_time [SideRecords]
                    semaphore_has_exactly_its_permits [SideRecords]
                    large_semaphore_has_exactly_its_permits [SideRecords]
                    permits_that_were_free_at_the_last_count_may_be_gone [SideRecords]
                    contenders_of_all_modes_never_clash [SideRecords]
                    exclusive_token_is_above_all_earlier_ones [SideRecords]
                    another_limit_is_refused_while_permits_are_held [SideRecords]
                    holders_outlive_their_timeout_and_each_other [SideRecords]
                    writer_is_not_starved_by_readers [SideRecords Queue]
                    newcomer_passes_a_waiter_only_if_there_is_a_permit_for_each [SideRecords Queue Faults]
                    permits_are_served_in_order [SideRecords Queue]
                    release_wakes_the_waiters_who_may_join [SideRecords Queue Hints]
                    wait_that_ends_as_a_permit_is_freed_leaves_nothing [SideRecords Queue]
                    dead_reader_expires_while_another_renews [SideRecords Faults]
                    dead_holders_permit_goes_to_a_one_shot_caller [SideRecords Faults]
                    one_shot_writer_outlasts_many_dead_readers [SideRecords Faults]
                    longest_timeout_of_the_holders_counts [SideRecords Faults]
                    join_whose_reply_is_lost_leaves_nothing [SideRecords Faults]
                    eviction_ends_one_holder [SideRecords]
                    holders_are_told_of_a_deleted_record [SideRecords Deletion]
                }
                rule_17_several_names {
                    set_holds_every_name_or_none []
                    callers_with_opposite_orders_do_not_deadlock []
                    losing_one_name_loses_all [Inspection]
                    names_of_a_crashed_set_expire_together [Inspection Faults]
                }
                rule_18_ticks {
                    each_tick_starts_once_among_hosts [SideRecords]
                    present_tick_starts_once_whoever_comes_later [SideRecords]
                    first_start_runs_no_past_tick [SideRecords]
                    missed_ticks_become_one_late_run [SideRecords]
                    run_waits_for_the_lease_of_its_name [SideRecords]
                    run_that_is_cut_short_starts_again_only_if_asked [SideRecords Faults]
                    start_whose_reply_is_lost_still_runs [SideRecords Faults]
                    removal_that_arrives_late_spares_a_later_tick [SideRecords Faults]
                    removal_of_a_damaged_tick_that_arrives_late_spares_a_later_one [SideRecords Faults Damage]
                    earlier_min_hold_spares_a_later_one [SideRecords]
                    last_tick_outlasts_a_sweep [SideRecords]
                    last_tick_outlasts_a_restart_of_the_store [SideRecords Restart]
                }
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __rules {
    ($fixture:tt $lacks:tt $($rule:ident { $($case:ident $needs:tt)* })*) => {$(
        mod $rule {
            #[allow(unused_imports)]
            use super::*;

            $($crate::__case! { ($rule $case $needs $fixture) $needs $lacks $lacks })*
        }
    )*};
}

/// Compares each need with each lack. A macro can only tell that two names are equal by having an
/// arm for each name.
#[doc(hidden)]
#[macro_export]
macro_rules! __case {
    (@define $(#[$ignore:meta])? ($rule:ident $case:ident [$($need:ident)*] ($fixture:expr $(, $alone:expr)?))) => {
        #[test]
        $(#[$ignore])?
        fn $case() {
            let _needs: &[$crate::Capability] = &[$($crate::Capability::$need),*];
            $(if _needs.iter().any(|need| matches!(need, $crate::Capability::Restart | $crate::Capability::Wipe)) {
                return $crate::run(async { $alone }, $crate::cases::$rule::$case);
            })?
            $crate::run(async { $fixture }, $crate::cases::$rule::$case);
        }
    };
    (@ignore $test:tt $why:literal) => { $crate::__case! { @define #[ignore = $why] $test } };

    ($test:tt [] $left:tt $all:tt) => { $crate::__case! { @define $test } };
    ($test:tt [$need:ident $($needs:ident)*] [] $all:tt) => { $crate::__case! { $test [$($needs)*] $all $all } };

    ($test:tt [Faults $($n:ident)*] [Faults $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Reordering $($n:ident)*] [Reordering $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Tokens $($n:ident)*] [Tokens $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Inspection $($n:ident)*] [Inspection $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Hints $($n:ident)*] [Hints $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Queue $($n:ident)*] [Queue $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [SideRecords $($n:ident)*] [SideRecords $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Infinite $($n:ident)*] [Infinite $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Restart $($n:ident)*] [Restart $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Wipe $($n:ident)*] [Wipe $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Deletion $($n:ident)*] [Deletion $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };
    ($test:tt [Damage $($n:ident)*] [Damage $why:literal $($l:tt)*] $all:tt) => { $crate::__case! { @ignore $test $why } };

    ($test:tt $needs:tt [$other:ident $why:literal $($left:tt)*] $all:tt) => { $crate::__case! { $test $needs [$($left)*] $all } };
}
