//! Who is notified, and what a notification saves.

use std::future::poll_fn;

use futures_util::StreamExt;
use lease_testkit::servers::Postgres;
use lease_testkit::{assert_release_hands_over, soon};
use tokio::time::sleep;
use tokio_postgres::{AsyncMessage, NoTls};

use crate::OnPostgres;

#[tokio::test]
async fn release_hands_over() {
    let scene = OnPostgres::shared().await.scene();
    let (a, b, c) =
        tokio::join!(scene.lasting_node("a"), scene.lasting_node("b"), scene.lasting_node("c"));
    assert_release_hands_over([a, b, c]).await;
}

#[tokio::test]
async fn only_names_that_somebody_follows_are_notified() {
    let postgres = OnPostgres::shared().await;
    let url = Postgres::url(postgres.address, "postgres");
    let (client, mut socket) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    let first_notification = tokio::spawn(async move {
        loop {
            let message = poll_fn(|context| socket.poll_message(context)).await;
            if let AsyncMessage::Notification(notification) = message.unwrap().unwrap() {
                return notification.payload().to_owned();
            }
        }
    });
    client.batch_execute(&format!("LISTEN leasehold_{}", postgres.schema)).await.unwrap();

    let scene = postgres.scene();
    let a = scene.lasting_node("a").await;
    a.lease.run(async |_| ()).await.unwrap();
    // It would look again by itself only after 100 s.
    let rarely = [("heartbeat-timeout", "600s"), ("heartbeat-interval", "200s")];
    let onlooker = scene.node_with("onlooker", &rarely).await;
    let mut lists = onlooker.inspector().watch_all("members/");
    assert!(lists.next().await.unwrap().unwrap().is_empty());
    let changes = async {
        let watches = "SELECT count(*) FROM leasehold_watches";
        lease_testkit::eventually("it asks", async || postgres.number(watches).await == 1).await;
        sleep(scene.ttl / 2).await;
        a.lease.run(async |_| ()).await.unwrap();
        a.get("members/a", "a").hold().await.unwrap()
    };
    let (list, _guard) = tokio::join!(soon("the onlooker is told", lists.next()), changes);
    assert_eq!(list.unwrap().unwrap().len(), 1);
    assert_eq!(first_notification.await.unwrap(), format!("{} taken", hex::encode("members/a")));
}
