//! Tokens, Roles and kubeconfigs.

use std::time::Duration;

use lease_core::{Config, Error, LeaseProvider};
use lease_kubernetes::KubernetesFactory;
use lease_testkit::servers::Kubernetes;
use lease_testkit::{eventually, soon};

use crate::{OnKubernetes, ROLE};

#[tokio::test]
async fn rotated_token_loses_no_lease() {
    let kubernetes = OnKubernetes::shared().await;
    let tenant = &kubernetes.0;
    let scene = kubernetes.scene();
    let a = scene.node_with("a", &[("heartbeat-timeout", "15s")]).await;
    let losses = a.acquire().await;
    // A new account of the same name makes the old token worthless, once the server's cache is over.
    tenant.kubectl(&["delete", "serviceaccount", "leasehold"]).await;
    tenant.kubectl(&["create", "serviceaccount", "leasehold"]).await;
    tenant.issue_token().await;
    let connections = a.link.connections();
    eventually("the old token is refused", async || a.link.connections() > connections).await;
    scene.throughout(Duration::from_secs(15), "it is held", async || a.lease.check_lease()).await;
    assert_eq!(losses.so_far(), []);
}

#[tokio::test]
async fn every_verb_of_the_role_is_needed_and_a_missing_one_is_named() {
    const VERBS: &str = "get, list, watch, create, update, delete";
    let kubernetes = OnKubernetes::shared().await;
    for missing in VERBS.split(", ") {
        let others: Vec<_> = VERBS.split(", ").filter(|verb| *verb != missing).collect();
        let patch =
            format!(r#"[{{"op": "replace", "path": "/rules/0/verbs", "value": {others:?}}}]"#);
        kubernetes
            .0
            .kubectl(&["patch", "role", "leasehold", "--type=json", "--patch", &patch])
            .await;
        eventually(missing, async || {
            let a = kubernetes.scene().node_with("a", &[("lease-operation-timeout", "3s")]).await;
            let health = a.inspector().check_health().await;
            matches!(health, Err(Error::NotPermitted(why)) if why.to_string().contains(&format!("`{missing}`")))
        })
        .await;
    }
    assert!(ROLE.contains(VERBS));
}

#[tokio::test]
async fn wrong_token_and_broken_kubeconfig_are_named_and_not_shown() {
    let kubernetes = OnKubernetes::shared().await;
    let host = &kubernetes.0.cluster.host;
    let scene = kubernetes.scene();
    std::fs::write(kubernetes.0.token_file(), "hunter2").unwrap();
    let error = soon("it gives up", scene.node("a").await.lease.hold()).await.unwrap_err();
    assert!(
        matches!(error, Error::Unauthenticated(_)) && !format!("{error:?}").contains("hunter2"),
        "{error}"
    );

    let broken = host.write("broken", "users: [{name: a, user: {token: hunter2}\n");
    for (file, named) in [(broken, "not valid"), (host.path("missing"), "missing")] {
        let error =
            scene.node_with("a", &[("kubeconfig", &file)]).await.lease.hold().await.unwrap_err();
        let message = format!("{error:?}");
        assert!(
            matches!(error, Error::Config(_))
                && message.contains(named)
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn namespace_is_a_setting_and_a_missing_one_is_named() {
    let kubernetes = OnKubernetes::shared().await;
    let admin = Kubernetes::shared().await.admin_kubeconfig();
    let lease = |namespace: &str| {
        let config = Config::from_url("jobs", format!("kubernetes://{namespace}")).with(
            "jobs",
            "kubeconfig",
            &admin,
        );
        LeaseProvider::new(config)
            .register("kubernetes", KubernetesFactory::new())
            .get_lease("job", "jobs", "a")
    };
    assert!(lease(&kubernetes.0.namespace).unwrap().acquire().await.unwrap());
    assert!(kubernetes.scene().node("b").await.is_refused().await);
    let error = lease("no-such-namespace").unwrap().hold().await.unwrap_err();
    assert!(
        matches!(error, Error::Config(_)) && error.to_string().contains("not found"),
        "{error}"
    );
    assert!(matches!(lease("../secrets"), Err(Error::Config(_))));
}

#[tokio::test]
async fn provider_can_use_the_applications_own_client() {
    let kubernetes = OnKubernetes::shared().await;
    let b = kubernetes.scene().node("b").await;
    assert_eq!(b.lease.holder().await.unwrap(), None);
    let file = kube::config::Kubeconfig::read_from(
        kubernetes.0.kubeconfig(kubernetes.0.cluster.addresses()[0]),
    );
    let client = kube::Client::try_from(file.unwrap()).unwrap();
    let provider = LeaseProvider::new(Config::from_url("jobs", "kubernetes:"))
        .register("kubernetes", KubernetesFactory::with_client(client));
    assert!(provider.get_lease("job", "jobs", "a").unwrap().acquire().await.unwrap());
    assert!(b.is_refused().await);
}

#[tokio::test]
async fn token_saved_with_a_line_end_works() {
    let kubernetes = OnKubernetes::shared().await;
    let file = kubernetes.0.token_file();
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + "\r\n").unwrap();
    kubernetes.scene().node("a").await.acquire().await;
}

#[tokio::test]
async fn proxys_password_is_not_shown() {
    let kubernetes = OnKubernetes::shared().await;
    let host = &kubernetes.0.cluster.host;
    let unused = lease_testkit::servers::Port::reserve();
    let usual = std::fs::read_to_string(kubernetes.0.kubeconfig(unused.address())).unwrap();
    let proxied = format!("proxy-url: 'socks5://bob:hunter2@{}', server:", unused.address());
    let file = host.write("proxied", usual.replacen("server:", &proxied, 1));
    let a = kubernetes.scene().node_with("a", &[("kubeconfig", &file)]).await;
    let message = format!("{:?}", a.lease.acquire().await.unwrap_err());
    assert!(message.contains("proxy") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn shipped_flow_schema_gives_leases_a_priority_level_of_their_own() {
    let kubernetes = OnKubernetes::shared().await;
    let tenant = &kubernetes.0;
    let manifest = include_str!("../../deploy/flowschema.yaml");
    let namespace = format!("namespace: {}", tenant.namespace);
    tenant.create(&manifest.replace("namespace: default", &namespace)).await;
    let a = kubernetes.scene().node("a").await;
    eventually("a request is dispatched at that level", async || {
        a.lease.holder().await.unwrap();
        let metrics = tenant.kubectl(&["get", "--raw=/metrics"]).await;
        let labels = r#"{flow_schema="leasehold",priority_level="leasehold"}"#;
        metrics.contains(&format!("apiserver_flowcontrol_dispatched_requests_total{labels}"))
    })
    .await;
}

#[tokio::test]
async fn role_without_a_right_that_only_the_queue_needs_waits_in_no_order() {
    let rule = |rest: &str| {
        format!(r#"{{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], {rest}}}"#)
    };
    let one_lease =
        [r#""verbs": ["create"]"#, r#""resourceNames": ["job"], "verbs": ["get", "update"]"#];
    let all_but_delete = [r#""verbs": ["get", "list", "watch", "create", "update"]"#];
    for rules in [&one_lease[..], &all_but_delete] {
        let kubernetes = OnKubernetes::shared().await;
        let rules = Vec::from_iter(rules.iter().copied().map(rule)).join(", ");
        kubernetes
            .0
            .kubectl(&[
                "patch",
                "role",
                "leasehold",
                "--patch",
                &format!(r#"{{"rules": [{rules}]}}"#),
            ])
            .await;
        eventually("the server has the new Role", async || {
            let probe = kubernetes.scene().node("probe").await;
            matches!(probe.inspector().check_health().await, Err(Error::NotPermitted(_)))
        })
        .await;
        kubernetes.0.kubectl(&["delete", "leases", "--all"]).await;

        let scene = kubernetes.scene();
        let a = scene.lasting_node("a").await;
        let b = scene.lasting_node("b").await;
        let guard = a.lease.hold().await.unwrap();
        let release = async {
            tokio::time::sleep(scene.ttl / 5).await;
            guard.release().await.unwrap();
        };
        let (guard, ()) = tokio::join!(soon("the waiter is served", b.lease.hold()), release);
        assert!(guard.unwrap().release().await.unwrap());
        let error = a.leases("a").shared("job").unwrap().hold().await.unwrap_err();
        assert!(matches!(error, Error::NotPermitted(_)), "{error}");
        assert!(error.to_string().contains("does not allow the verb"), "{error}");
        assert!(b.lease.acquire().await.unwrap(), "the refused reader has left the lease held");
        let objects =
            kubernetes.0.kubectl(&["get", "leases", "-o=jsonpath={.items[*].metadata.name}"]).await;
        assert_eq!(objects, "job");
    }
}
