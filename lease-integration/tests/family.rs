//! What is true of the backends together.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::Command;

use lease_integration::Package;
use lease_testkit::servers::{
    Certificates, Etcd, Host, Kubernetes, Postgres, Redis, Scratch, Topology, ZooKeeper,
};
use leasehold::{Config, Error};

fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

fn package(name: &str) -> Package {
    let found = Package::published().into_iter().find(|package| package.name == name);
    found.unwrap_or_else(|| panic!("{name} is not a published crate"))
}

/// Returns the stores by the end of their crates' names. A store is any published crate that builds
/// on `lease-core` alone, other than the cluster and the testkit.
fn backends() -> Vec<String> {
    let mut backends = Vec::new();
    for package in Package::published() {
        let ordinary = package.dependencies.iter().filter(|dependency| dependency.kind.is_none());
        let names = ordinary.map(|dependency| dependency.name.as_str());
        let in_family: Vec<_> = names.filter(|name| name.starts_with("lease")).collect();
        let is_exempt = ["lease-cluster", "lease-testkit"].contains(&package.name.as_str());
        if in_family == ["lease-core"] && !is_exempt {
            backends.push(package.name.replace("lease-", ""));
        }
    }
    assert!(backends.len() >= 6, "{backends:?}");
    backends
}

/// `scripts/test` finds the backends among these features, and checks that each runs the suite.
#[test]
fn every_backend_is_a_feature_of_the_facade_and_of_the_command() {
    let facade = package("leasehold");
    let command = package("lease-cli");
    for backend in backends() {
        let turns_on = |package: &Package, value: String| {
            package.features.get(&backend).is_some_and(|values| values.contains(&value))
        };
        assert!(turns_on(&facade, format!("dep:lease-{backend}")), "{backend}");
        assert!(turns_on(&command, format!("leasehold/{backend}")), "{backend}");
    }
}

#[test]
fn every_backend_is_a_lease_class_of_the_facade() {
    let is_unknown = |class: &str| {
        let config = Config::new().with("jobs", "lease-class", class).with("jobs", "typo", "1");
        // A key that no class knows ends the opening before it looks for a store.
        let error = leasehold::provider(config).inspect("jobs").unwrap_err();
        error.to_string().contains("unknown lease-class")
    };
    assert!(is_unknown("no-such-store"));
    for backend in backends() {
        assert!(!is_unknown(&backend), "{backend}");
    }
}

#[test]
fn readme_links_to_the_page_of_every_backend() {
    for backend in backends() {
        assert!(read("README.md").contains(&format!("docs/{backend}.md")), "{backend}");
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
    let certificates = Certificates::new();
    let folder = Scratch::new();
    let (etcd, redis, zookeeper, kubernetes, postgres) = tokio::join!(
        Etcd::builder().mutual_tls(&certificates).start(),
        Redis::builder(Topology::Standalone).mutual_tls(&certificates).start(),
        ZooKeeper::start(1),
        Kubernetes::start(1, &[]),
        Postgres::start(),
    );
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|name| certificates.file(name));
    let tls = format!("tls-ca-file = {ca:?}\ntls-cert-file = {cert:?}\ntls-key-file = {key:?}");
    let text = format!(
        "[sqlite]\nlease-class = 'sqlite'\npath = {:?}\n\
         [etcd]\nurl = 'etcd://{}'\n{tls}\n\
         [redis]\nurl = 'rediss://{}?restart-wait=off'\n{tls}\n\
         [zookeeper]\nurl = 'zookeeper://{}'\n\
         [postgres]\nurl = '{}'\n\
         [kubernetes]\nurl = 'kubernetes://default'\nkubeconfig = {:?}",
        folder.join("leases.db"),
        etcd.addresses()[0],
        redis.addresses()[0],
        zookeeper.addresses()[0],
        Postgres::url(postgres.host.address(0), "postgres"),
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
async fn sample_deployment_of_the_sidecar_is_accepted() {
    let kubernetes = Kubernetes::shared().await;
    let file = kubernetes.host.write("sidecar.yaml", read("lease-sidecar/deploy/deployment.yaml"));
    let create = ["create", "--validate=strict", "--dry-run=server", "--filename", &file];
    assert!(kubernetes.kubectl(&create).await.unwrap().contains("created"));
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
