//! Timers, reminders and idleness.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use lease_testkit::servers::Scratch;
use lease_testkit::{eventually, soon};
use nix::sys::signal::Signal::SIGKILL;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::app::{App, Incoming};
use crate::sidecar::{Sidecar, send, upsert};

#[tokio::test]
async fn callbacks_have_the_bodies_that_the_sdks_read() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    let reminder = r#"{"dueTime": "1ms", "period": "R1/PT1H", "data": {"a": 1}}"#;
    sidecar.send("PUT ~a/reminders/r%201", reminder).await.assert(204, "");
    let run = app.expect_first("PUT ~a/method/remind/r%201").await;
    assert_eq!(run.json(), json!({"data": {"a": 1}, "dueTime": "", "period": ""}));
    run.answer(());

    sidecar.send("PUT ~a/reminders/r", "{}").await.assert(204, "");
    let run = app.expect("PUT ~a/method/remind/r").await;
    assert_eq!(run.json(), json!({"dueTime": "", "period": ""}));
    run.answer(());

    let timer = json!({"dueTime": "0h0m0s1ms", "period": "", "callback": "c", "data": null});
    sidecar.send("PUT ~a/timers/t", timer.to_string()).await.assert(204, "");
    assert_eq!(app.expect("PUT ~a/method/timer/t").await.json(), timer);
    sidecar.send("GET ~a/reminders", "").await.assert(200, "[]");
}

#[tokio::test]
async fn reminder_that_its_own_run_deletes_or_sets_stays_so() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    sidecar.send("PUT ~a/reminders/r", r#"{"period": "1ms"}"#).await.assert(204, "");
    let run = app.expect_first("PUT ~a/method/remind/r").await;
    sidecar.send("PUT ~a/reminders/r", r#"{"period": "2ms", "data": 2}"#).await.assert(204, "");
    run.answer(());
    let run = app.expect("PUT ~a/method/remind/r").await;
    assert_eq!(run.json()["data"], 2);
    sidecar.send("DELETE ~a/reminders/r", "").await.assert(204, "");
    run.answer(());
    app.expect_nothing().await;
    sidecar.send("GET ~a/reminders/r", "").await.assert(404, "");
}

#[tokio::test]
async fn failing_reminder_is_tried_four_times() {
    let (mut app, sidecar) = App::with_sidecar(json!({}), &[]).await;
    sidecar.send("PUT ~a/reminders/r", "{}").await.assert(204, "");
    app.expect_first("PUT ~a/method/remind/r").await.answer([("x-daprerrorresponseheader", "1")]);
    for _ in 0..3 {
        app.expect("PUT ~a/method/remind/r").await.fail();
    }
    sidecar.until_answers("GET ~a/reminders/r", 404).await;
    app.expect_nothing().await;
}

#[tokio::test]
async fn idle_actor_is_deactivated_in_spite_of_its_timer_and_may_save_then() {
    let (mut app, sidecar) = App::with_sidecar(json!({"actorIdleTimeout": "1s"}), &[]).await;
    sidecar.send("GET /v1.0/metadata", "").await.assert(200, r#"{"count":0,"type":"Cart"}"#);
    let set = sidecar.begin("PUT ~a/timers/t", r#"{"period": "50ms"}"#);
    app.expect("DELETE ~a").await.fail();
    set.await.unwrap().assert(204, "");
    let deactivation = soon("the actor is deactivated", async {
        loop {
            let request = app.requests.recv().await.unwrap();
            if request.line == "DELETE ~a" {
                return request;
            }
            request.answer(());
        }
    });
    let deactivation = deactivation.await;
    sidecar.send("GET /v1.0/metadata", "").await.assert(200, r#"{"count":1,"type":"Cart"}"#);
    sidecar.save(1).await.assert(204, "");
    deactivation.answer(());
    app.expect_nothing().await;
    sidecar.send("GET ~a/state/n", "").await.assert(200, "1");
}

/// What the runs of one reminder have done, in all applications.
#[derive(Default)]
struct Runs {
    /// The sidecar whose application is in a run.
    running_on: Mutex<Option<u16>>,
    overlaps: AtomicU64,
    /// The values whose writes were acknowledged.
    saved: Mutex<Vec<u64>>,
}

impl Runs {
    /// Adds one to the actor's value, slowly. It ends at once if its sidecar dies.
    async fn run(&self, mut request: Incoming, sidecar: std::net::SocketAddr) {
        if self.running_on.lock().replace(sidecar.port()).is_some() {
            self.overlaps.fetch_add(1, SeqCst);
        }
        let increment = async {
            let value = send(sidecar, "GET ~a/state/n", "").await.filter(|it| it.status < 300)?;
            let value = value.text().parse().unwrap_or(0) + 1;
            sleep(Duration::from_millis(30)).await;
            send(sidecar, "PUT ~a/state", upsert(value)).await.filter(|it| it.status == 204)?;
            self.saved.lock().push(value);
            Some(())
        };
        tokio::select! {
            _ = increment => {}
            () = request.reply.closed() => {}
        }
        *self.running_on.lock() = None;
        request.answer(());
    }
}

#[tokio::test]
async fn reminder_has_one_activation_while_sidecars_are_killed_and_added() {
    let folder = Arc::new(Scratch::new());
    let runs = Arc::new(Runs::default());
    let add_sidecar = async || {
        let mut app = App::start(json!({"drainOngoingCallTimeout": "1m"})).await;
        let sidecar = Sidecar::start(&folder, app.address(), &["--ttl", "5s"]).await;
        let address = sidecar.http.address();
        let runs = Arc::clone(&runs);
        tokio::spawn(async move {
            while let Some(request) = app.requests.recv().await {
                let runs = Arc::clone(&runs);
                if request.line.contains("remind") {
                    tokio::spawn(async move { runs.run(request, address).await });
                }
            }
        });
        sidecar
    };
    let goes_on = async || {
        let before = runs.saved.lock().len();
        eventually("the reminder runs on", async || runs.saved.lock().len() > before + 10).await;
    };

    let mut sidecars = vec![add_sidecar().await, add_sidecar().await];
    sidecars[0].send("PUT ~a/reminders/r", r#"{"period": "20ms"}"#).await.assert(204, "");
    for _ in 0..2 {
        goes_on().await;
        sidecars.push(add_sidecar().await);
        let is_host =
            |sidecar: &Sidecar| *runs.running_on.lock() == Some(sidecar.http.address().port());
        let mut host = None;
        eventually("a run is under way", async || {
            host = sidecars.iter().position(is_host);
            host.is_some()
        })
        .await;
        sidecars.remove(host.unwrap()).process.end(SIGKILL).await;
    }
    goes_on().await;
    assert_eq!(runs.overlaps.load(SeqCst), 0);
    assert!(runs.saved.lock().is_sorted_by(|earlier, later| earlier < later));
}
