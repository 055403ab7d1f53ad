//! Users and passwords.

use lease_core::Error;
use lease_testkit::soon;

use crate::{LOGIN, OnZooKeeper, RARE_POLLS};

#[tokio::test]
async fn only_the_user_may_change_its_nodes() {
    let zookeeper = OnZooKeeper::shared().await;
    let scene = zookeeper.scene();
    let a = scene.lasting_node_with("a", &[LOGIN, RARE_POLLS].concat()).await;
    a.inspector().check_health().await.unwrap();
    a.acquire().await;
    for command in [&["set", &zookeeper.path("job"), "x"][..], &["delete", &zookeeper.path("job")]]
    {
        assert!(
            zookeeper.server.cli(command).await.unwrap_err().contains("Insufficient permission")
        );
    }

    for name in ["job", "unused"] {
        let refusal = async |keys| {
            soon("it gives up", scene.lasting_node_with("b", keys).await.get(name, "b").hold())
                .await
                .unwrap_err()
        };
        assert!(matches!(refusal(&[]).await, Error::Unauthenticated(_)));
        let wrong = refusal(&[("user", "app"), ("password", "hunter2")]).await;
        assert!(
            matches!(wrong, Error::Unauthenticated(_)) && !format!("{wrong:?}").contains("hunter2")
        );
        assert!(matches!(
            refusal(&[("user", "other"), ("password", "x")]).await,
            Error::NotPermitted(_)
        ));
    }
}
