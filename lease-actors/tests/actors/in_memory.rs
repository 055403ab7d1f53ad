//! Actors with no port and no file, on a paused clock.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lease_actors::{ActorError, ActorType, Actors, Method, MethodError, Schedule};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{missing} are missing")]
struct Overdrawn {
    missing: i64,
}

const ADD: Method<i64, i64, Overdrawn> = Method::new("account", "add");
/// It adds to the account with the given id.
const ADD_TO: Method<(String, i64), i64, Overdrawn> = Method::new("account", "add-to");
const HANG: Method<(), ()> = Method::new("account", "hang");
/// It calls `hang` of another account, for a second at most, and says whether that timed out.
const TRY_HANG: Method<(), bool> = Method::new("account", "try-hang");
/// How many calls of `hang` this activation has had.
const HANGS: Method<(), u32> = Method::new("account", "hangs");

async fn accounts() -> Actors {
    let account = ActorType::new("account", |_| AtomicU32::new(0))
        .method(ADD, async |_, turn, amount| {
            let balance = turn.get("balance")?.unwrap_or(0) + amount;
            turn.set("balance", &balance)?;
            if balance < 0 { Err(Overdrawn { missing: -balance }.into()) } else { Ok(balance) }
        })
        .method(ADD_TO, async |_, turn, (id, amount)| Ok(turn.call(ADD, &id, &amount).await?))
        .method(HANG, async |hangs, turn, ()| {
            hangs.fetch_add(1, SeqCst);
            turn.set("balance", &1000)?;
            pending().await
        })
        .method(TRY_HANG, async |_, turn, ()| {
            let result = turn.with_timeout(SECOND).call(HANG, "other", &()).await;
            Ok(matches!(result, Err(ActorError::Timeout(_))))
        })
        .method(HANGS, async |hangs, _, ()| Ok(hangs.load(SeqCst)))
        .on_reminder(async |_, turn, reminder| {
            if reminder.name == "hang" {
                pending::<()>().await;
            }
            Ok(turn.set("balance", &(turn.get("balance")?.unwrap_or(0) + 1))?)
        });
    Actors::in_memory([account.into()]).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn reminders_follow_the_paused_clock() {
    let actors = accounts().await;
    let client = actors.client();
    let daily = Schedule::due("24h").period("24h");
    client.set_reminder("account", "a", "interest", daily, &()).await.unwrap();
    sleep(DAY * 7 + SECOND).await;
    assert_eq!(client.call(ADD, "a", &0).await, Ok(7));

    let reminders = client.reminders("account", "a").await.unwrap();
    let next_run = reminders["interest"].as_ref().unwrap().next_run();
    let days_ahead = next_run.duration_since(SystemTime::now()).unwrap().div_duration_f64(DAY);
    assert_eq!(days_ahead.round(), 8.0);
    assert_eq!(client.keys("account", "a").await.unwrap(), ["balance"]);
}

#[tokio::test(start_paused = true)]
async fn application_error_rolls_back_and_keeps_its_type() {
    let actors = accounts().await;
    let client = actors.client();
    client.call(ADD, "a", &3).await.unwrap();
    let overdrawn = Err(MethodError::Application(Overdrawn { missing: 2 }));
    assert_eq!(client.call(ADD, "a", &-5).await, overdrawn);
    assert_eq!(client.call(ADD_TO, "b", &("a".to_owned(), -5)).await, overdrawn);
    assert_eq!(client.call(ADD, "a", &0).await, Ok(3));

    let untyped =
        client.call(Method::<i64, i64>::new("account", "add"), "a", &-5).await.unwrap_err();
    assert_eq!(untyped.to_string(), "2 are missing");
    assert!(!untyped.may_have_committed());
}

#[tokio::test(start_paused = true)]
async fn hung_turn_is_rolled_back_and_its_activation_discarded() {
    let actors = accounts().await;
    let client = actors.client();
    let error = client.with_timeout(Duration::MAX).call(HANG, "a", &()).await.unwrap_err();
    assert!(matches!(&error, ActorError::Failed(why) if why.contains("`turn-timeout`")), "{error}");
    assert_eq!(client.call(HANGS, "a", &()).await, Ok(0));
    assert_eq!(client.call(ADD, "a", &1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn hung_reminders_do_not_stop_the_others() {
    let actors = accounts().await;
    let client = actors.client();
    let hang = async |id: u32| {
        client
            .set_reminder("account", &id.to_string(), "hang", Schedule::default(), &())
            .await
            .unwrap();
    };
    join_all((0..300).map(hang)).await;
    client.set_reminder("account", "a", "once", Schedule::due("1s"), &()).await.unwrap();
    sleep(SECOND * 70).await;
    assert_eq!(client.call(ADD, "a", &0).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn one_call_can_have_its_own_timeout() {
    let actors = accounts().await;
    let started = Instant::now();
    let result = actors.client().with_timeout(SECOND * 2).call(HANG, "a", &()).await;
    assert!(matches!(result, Err(ActorError::Timeout(_))));
    assert_eq!(actors.client().call(TRY_HANG, "b", &()).await, Ok(true));
    assert_eq!(started.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn call_with_a_long_timeout_waits_that_long_in_the_mailbox() {
    let actors = accounts().await;
    let patient = actors.client().with_timeout(SECOND * 120);
    let behind_it = async {
        sleep(SECOND).await;
        patient.call(ADD, "a", &1).await
    };
    assert_eq!(tokio::join!(patient.call(HANG, "a", &()), behind_it).1, Ok(1));
}
