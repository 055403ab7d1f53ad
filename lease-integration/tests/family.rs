//! What is true of the backends together.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::Command;

use lease_testkit::servers::{
    Certificates, Etcd, Host, Kubernetes, Redis, Scratch, Topology, ZooKeeper,
};
use leasehold::{Config, Error};

fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// The crates that implement a store, by the end of their names.
fn backends() -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let stores = folders.filter(|folder| {
        folder.join("src/store.rs").exists() && folder.join("src/record.rs").exists()
    });
    stores
        .map(|folder| folder.file_name().unwrap().to_str().unwrap().replace("lease-", ""))
        .collect()
}

#[test]
fn every_backend_has_the_suite_a_feature_a_class_and_a_page() {
    assert!(backends().len() >= 5);
    for backend in backends() {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../lease-{backend}/tests"));
        let main = [tests.join(format!("{backend}.rs")), tests.join(format!("{backend}/main.rs"))];
        let suite = read(main.iter().find(|file| file.exists()).expect(&backend));
        assert!(suite.contains("\nconformance!("), "{backend} does not run the suite");
        assert!(backend == "sqlite" || !suite.contains("lacks:"), "{backend} leaves cases out");

        assert!(
            read("lease-cli/Cargo.toml").contains(&format!("\"leasehold/{backend}\"")),
            "{backend}"
        );
        assert!(
            read(".ci/run").contains(&backend)
                && read("README.md").contains(&format!("docs/{backend}.md"))
        );
        let opened =
            leasehold::provider(Config::from_url("jobs", format!("{backend}:"))).inspect("jobs");
        assert!(
            !opened.is_err_and(|error| error.to_string().contains("unknown lease-class")),
            "{backend}"
        );
    }
}

#[test]
fn every_configuration_in_the_manual_opens() {
    let mut count = 0;
    for page in backends().into_iter().chain(["configuration".to_owned()]) {
        for snippet in read(format!("docs/{page}.md")).split("```toml\n").skip(1) {
            let text = snippet.split_once("```").unwrap().0;
            let block = text
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix('[')?.strip_suffix(']'))
                .unwrap();
            leasehold::provider(Config::from_toml(text).unwrap()).inspect(block).unwrap();
            count += 1;
        }
    }
    assert!(count > backends().len());
}

/// Both of rustls's providers are linked here, and nobody has chosen one.
#[tokio::test]
async fn one_program_holds_a_lease_in_every_store_at_once() {
    let (certificates, folder) = (Certificates::new(), Scratch::new());
    let (etcd, redis, zookeeper, kubernetes) = tokio::join!(
        Etcd::builder().mutual_tls(&certificates).start(),
        Redis::builder(Topology::Standalone).mutual_tls(&certificates).start(),
        ZooKeeper::start(1),
        Kubernetes::start(1, &[]),
    );
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| certificates.file(name));
    let tls = format!("tls-ca-file = {ca:?}\ntls-cert-file = {cert:?}\ntls-key-file = {key:?}");
    let text = format!(
        "[sqlite]\nlease-class = 'sqlite'\npath = {:?}\n\
         [etcd]\nurl = 'etcd://{}'\n{tls}\n\
         [redis]\nurl = 'rediss://{}?restart-wait=off'\n{tls}\n\
         [zookeeper]\nurl = 'zookeeper://{}'\n\
         [kubernetes]\nurl = 'kubernetes://default'\nkubeconfig = {:?}",
        folder.join("leases.db"),
        etcd.addresses()[0],
        redis.addresses()[0],
        zookeeper.addresses()[0],
        kubernetes.admin_kubeconfig(),
    );
    let provider = leasehold::provider(Config::from_toml(&text).unwrap());
    let mut guards = Vec::new();
    for block in backends() {
        guards.push(provider.get_lease("job", &block, "a").unwrap().hold().await.unwrap());
        assert!(!provider.get_lease("job", &block, "b").unwrap().acquire().await.unwrap());
    }
    assert!(guards.iter().all(|guard| guard.check_lease()));
    drop(guards);
    provider.shutdown().await.unwrap();
    assert!(matches!(provider.inspect("etcd"), Err(Error::ShutDown)));
}

#[tokio::test]
async fn servers_listen_on_loopback_only() {
    let host = Host::new(2, 1).await;
    match host.container_name() {
        None => assert!(host.listen_address(0).ip().is_loopback()),
        Some(name) => {
            let published = String::from_utf8(
                Command::new("docker").args(["port", name]).output().unwrap().stdout,
            )
            .unwrap();
            assert!(
                published.lines().count() == 2
                    && published.lines().all(|it| it.contains("-> 127.0.0.1:")),
                "{published}"
            );
        }
    }
}
