//! URLs and blocks.

use lease_core::{Config, Error, LeaseProvider, Leases, Result};
use lease_postgres::PostgresFactory;
use lease_testkit::servers::{Certificates, Postgres, Scratch};

use crate::OnPostgres;

fn provider(config: Config) -> LeaseProvider {
    LeaseProvider::new(config).register("postgres", PostgresFactory::new())
}

pub(crate) fn open(url: &str) -> Result<Leases> {
    provider(Config::from_url("jobs", url)).leases("jobs")
}

#[test]
fn urls_are_read_as_psql_reads_them() {
    for (url, place) in [
        ("postgres://app:a/b@db:6432/shop", "db:6432/shop"),
        ("postgresql://app@[::1]:1,db:2/shop?heartbeat-timeout=15s", "[::1]:1,db:2/shop"),
        ("postgres://%2Frun%2Fpg:1/a%2Fb?user=me@corp", "/run/pg:1/a/b"),
        ("POSTGRES:///shop?host=/tmp&port=1&sslmode=", "/tmp:1/shop"),
    ] {
        let described = open(url).unwrap().inspect().unwrap().to_string();
        assert_eq!(described, format!("PostgreSQL at {place}"));
    }
}

#[test]
fn mistakes_are_named_and_show_no_password() {
    for (url, cause) in [
        ("postgres://app:hunter2@db/shop?shema=x", "did you mean `schema`"),
        ("postgres://app:hunter2@db/shop?sslmode=always", "`sslmode`"),
        ("postgres://app:hunter2@db:port/shop", "port"),
        ("postgres://app:1/hunter2@db/shop", "%2F"),
        ("postgres://app:/hunter2@db/shop", "%2F"),
        ("postgres://db/shop?schema=", "63 bytes"),
        ("postgres://db/shop?max-connections=0", "1 to 65535"),
        ("postgres://app:hun@hunter2@db/shop", "%40"),
        ("postgres://app:hunter2@db/shop?schema=pg_temp", "pg_"),
        ("postgres://app:hunter2@db/shop?schema=$user", "$user"),
        (&format!("postgres://db/shop?schema={}", "s".repeat(64)), "63 bytes"),
        ("postgres:app:hunter2@db", "postgres://USER"),
    ] {
        let Err(Error::Config(detail)) = open(url) else { panic!("{url} was not refused") };
        let message = detail.to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn password_file_is_read_again_for_each_connection() {
    let postgres = OnPostgres::shared().await;
    let folder = Scratch::new();
    let file = folder.join("password");
    let url = format!("postgres://test@{}/postgres?schema={}", postgres.address, postgres.schema);
    std::fs::write(&file, "stale\n").unwrap();
    let config =
        Config::from_url("jobs", url).with("jobs", "password-file", file.to_str().unwrap());
    let lease = provider(config).leases("jobs").unwrap().lease("job").unwrap();
    assert!(matches!(lease.acquire().await, Err(Error::Unauthenticated(_))));
    std::fs::write(&file, Postgres::PASSWORD).unwrap();
    lease_testkit::eventually("it logs in", async || lease.acquire().await.unwrap_or(false)).await;
}

#[tokio::test]
async fn certificate_is_checked_against_a_file_beside_the_configuration() {
    let certificates = Certificates::new();
    let certificate = certificates.read("server.pem");
    let key = certificates.read("server.key");
    let settings = ["ssl=on", "ssl_cert_file=../server.pem", "ssl_key_file=../server.key"];
    let files = [("server.pem", &*certificate), ("server.key", &*key)];
    let server = Postgres::start_with(&settings, &files).await;
    let url = Postgres::url(server.host.address(0), "postgres");

    let acquire_trusting = async |root: &str| {
        let file = certificates.file(&format!("{root}.toml"));
        let text =
            format!("[jobs]\nurl = '{url}'\nsslmode = 'verify-full'\nsslrootcert = '{root}'");
        std::fs::write(&file, text).unwrap();
        provider(Config::from_file(file)?).leases("jobs")?.lease("job")?.acquire().await
    };
    assert!(matches!(acquire_trusting("self-signed-ca.pem").await, Err(Error::Unauthenticated(_))));
    assert!(acquire_trusting("ca.pem").await.unwrap());
}
