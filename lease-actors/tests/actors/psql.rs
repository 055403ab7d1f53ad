//! Connecting to PostgreSQL, with psql as the oracle: both get the same URL, variables and files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use lease_actors::state::{PostgresState, StateStore};
use lease_testkit::servers::{Port, Postgres, Scratch};
use lease_testkit::{Link, eventually};

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Each of the first users may connect in one way only.
const HOST_RULES: &str = "
    hostssl   all encrypted all scram-sha-256
    hostnossl all plain     all scram-sha-256
    hostssl   all certified all cert
    host      all test,odd  all scram-sha-256
    local     all test          scram-sha-256
";

/// The view makes the store's identity describe the connection that has asked for it.
const SET_UP: &str = "
    CREATE ROLE encrypted SUPERUSER LOGIN PASSWORD 'hunter2';
    CREATE ROLE plain SUPERUSER LOGIN PASSWORD 'hunter2';
    CREATE ROLE certified SUPERUSER LOGIN;
    CREATE ROLE odd SUPERUSER LOGIN PASSWORD 'hunter2 @:/?&\\''é';
    CREATE VIEW leasehold_actor_store AS
    SELECT 1 AS format, concat_ws(' ', current_user, coalesce(version, 'clear'),
        current_setting('work_mem')) AS id
    FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

const IDENTITY: &str =
    "SELECT 'PostgreSQL ' || id || '-' || current_database() FROM leasehold_actor_store";

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

/// A home folder, in which `openssl` makes certificates.
struct Home(Scratch);

impl Home {
    /// It has two authorities: `ca.crt` and `other.crt`.
    fn new() -> Self {
        let home = Self(Scratch::new());
        home.self_sign("ca", "authority");
        home.self_sign("other", "unrelated");
        home
    }

    fn path(&self, name: &str) -> String {
        self.0.join(name).into_os_string().into_string().unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    }

    fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        command.current_dir(self.path("")).args(arguments.split_whitespace());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn self_sign(&self, file: &str, name: &str) {
        let files = format!("-keyout {file}.key -out {file}.crt");
        self.openssl(&format!("req -x509 {NEW_KEY} -subj /CN={name} {files}"));
    }

    /// Has `ca.crt` sign a certificate. With no extension it is of version 1, before OpenSSL 3.2.
    fn issue(&self, file: &str, name: &str, extension: Option<&str>) {
        self.openssl(&format!("req {NEW_KEY} -subj /CN={name} -keyout {file}.key -out request"));
        let mut sign = format!("x509 -req -in request -CA ca.crt -CAkey ca.key -out {file}.crt");
        if let Some(extension) = extension {
            self.write("extensions", extension);
            sign += " -extfile extensions";
        }
        self.openssl(&sign);
    }
}

/// A server, and the home folder of its clients.
struct Setup {
    server: Postgres,
    home: Home,
}

impl Setup {
    /// Starts a server, with TLS if the home has a `server.crt`.
    async fn start(home: Home, more_settings: &[&str]) -> Self {
        let mut settings = [&["hba_file=host.rules"], more_settings].concat();
        let mut files = vec![("host.rules", HOST_RULES.to_owned())];
        if home.0.join("server.crt").exists() {
            settings.extend([
                "ssl=on",
                "ssl_cert_file=../server.crt",
                "ssl_key_file=../server.key",
                "ssl_ca_file=../ca.crt",
            ]);
            files.extend(["server.crt", "server.key", "ca.crt"].map(|it| (it, home.read(it))));
        }
        let files: Vec<_> = files.iter().map(|(name, content)| (*name, &**content)).collect();
        let server = Postgres::start_with(&settings, &files).await;
        server.sql("template1", SET_UP).await.unwrap();
        server.sql("template1", "CREATE DATABASE test").await.unwrap();
        server.sql("template1", "CREATE DATABASE \"a b\"").await.unwrap();
        Self { server, home }
    }

    /// Starts a server whose certificate is signed by `ca.crt`, and is for `localhost` alone.
    async fn with_tls() -> Self {
        let home = Home::new();
        home.issue("server", "server", Some("subjectAltName = DNS:localhost"));
        Self::start(home, &[]).await
    }

    /// Fills in `$PORT` and `$HOME`.
    fn expand(&self, text: &str) -> String {
        let port = self.server.host.address(0).port().to_string();
        text.replace("$PORT", &port).replace("$HOME/", &self.home.path(""))
    }

    /// Connects with psql and with the store, and returns what each has found or why it failed.
    async fn connect(&self, url: &str, variables: Variables<'_>) -> [Result<String, String>; 2] {
        let url = self.expand(url);
        let variables = [&[("HOME", "$HOME/")], variables].concat();
        let values: Vec<_> = variables.iter().map(|(_, value)| self.expand(value)).collect();
        let variables: Vec<_> =
            variables.iter().zip(&values).map(|((name, _), value)| (*name, &**value)).collect();
        let psql = self.server.psql(&url, &variables, IDENTITY).await;
        [psql.map(|it| it.trim().to_owned()), connect_in_a_child(&url, &variables)]
    }

    /// Asserts that both connect in the same way, and that `expected` is part of its description.
    async fn both_connect(&self, url: &str, variables: Variables<'_>, expected: &str) {
        let [psql, ours] = self.connect(url, variables).await;
        assert!(psql.as_ref().is_ok_and(|it| it.contains(expected)), "{url}: psql: {psql:?}");
        assert_eq!(ours, psql, "{url} {variables:?}");
    }

    /// Asserts that both fail, and that our message has `cause` and no password.
    async fn both_fail(&self, url: &str, variables: Variables<'_>, cause: &str) {
        let [psql, ours] = self.connect(url, variables).await;
        assert!(psql.is_err(), "{url}: psql: {psql:?}");
        assert_fails(&ours, cause);
    }

    /// Asserts that only psql connects, and that our message has `cause`.
    async fn only_psql_connects(&self, url: &str, variables: Variables<'_>, cause: &str) {
        let [psql, ours] = self.connect(url, variables).await;
        assert!(psql.is_ok(), "{url}: psql: {psql:?}");
        assert_fails(&ours, cause);
    }
}

fn assert_fails(result: &Result<String, String>, cause: &str) {
    let is_right = |message: &String| message.contains(cause) && !message.contains("hunter");
    assert!(result.as_ref().is_err_and(is_right), "expected {cause:?}: {result:?}");
}

/// Runs the store in a process of its own, since the threads of this one share their environment.
fn connect_in_a_child(url: &str, variables: Variables) -> Result<String, String> {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "psql::urls_are_read_as_by_psql", "--nocapture"]);
    child.env_clear().env("LEASE_TEST_CONNECT_TO", url).envs(variables.iter().copied());
    serde_json::from_slice(&child.output().unwrap().stderr).unwrap()
}

#[tokio::test]
async fn urls_are_read_as_by_psql() {
    // This is the child of `connect_in_a_child`.
    if let Ok(url) = std::env::var("LEASE_TEST_CONNECT_TO") {
        let identity = async { PostgresState::new(&url)?.identity().await }.await;
        eprint!("{}", serde_json::json!(identity.map_err(|error| error.to_string())));
        return;
    }

    let sockets = Scratch::new();
    let sockets = sockets.join("").into_os_string().into_string().unwrap();
    fs::set_permissions(&sockets, PermissionsExt::from_mode(0o777)).unwrap();
    let setup = Setup::start(Home::new(), &[&format!("unix_socket_directories={sockets}")]).await;
    let closed = Port::reserve();
    let closed = closed.address();
    let user = "postgres://test:hunter2";
    let url = format!("{user}@127.0.0.1:$PORT");
    let good = [
        (url.clone(), "test clear 4MB-test"),
        (format!("{url}/a%20b?"), "-a b"),
        (format!("{url}/missing?dbname=a%20b&application_name=me@work&"), "-a b"),
        (format!("{url}?options=-c%20work_mem%3D7MB"), "7MB"),
        (format!("{url}?keepalives_count=3&keepalives_idle=9&connect_timeout=10"), "test"),
        (format!("{url}?gssencmode=disable&client_encoding=UTF8&sslcompression=0"), "test"),
        (format!("{url}?target_session_attrs=primary&fallback_application_name=x"), "test"),
        (format!("{user}@{closed},127.0.0.1:$PORT"), "test"),
        (format!("{user}@{closed}?port=$PORT"), "test"),
        (format!("{user}@:$PORT?hostaddr=127.0.0.1"), "test"),
        (format!("{user}@{}:$PORT?sslmode=require", sockets.replace('/', "%2F")), "clear"),
        (format!("{user}@?host={sockets}&port=$PORT"), "clear"),
        ("postgresql:///?host=127.0.0.1&port=$PORT&user=test&password=hunter2".into(), "test"),
        ("postgres://odd:hunter2%20%40:%2F?&%5C'%C3%A9@127.0.0.1:$PORT/test".into(), "odd"),
        (
            r"host=127.0.0.1 port = $PORT user=odd dbname='a b' password='hunter2 @:/?&\\\'é'"
                .into(),
            "odd",
        ),
    ];
    for (url, expected) in good {
        setup.both_connect(&url, &[], expected).await;
    }
    let bad = [
        (format!("{url}?sslmode=verify_full"), "verify-full"),
        (format!("{url}?ssl_mode=require"), "ssl_mode"),
        (format!("{url}?hunter2"), "NAME=VALUE"),
        (format!("{url}?sslmode=require"), "does not offer TLS"),
        (format!("{url}?ssl=true"), "does not offer TLS"),
        (format!("{url}?connect_timeout=soon"), "connect_timeout"),
        (format!("{url}?gssencmode=require"), "gssencmode"),
        (format!("{url}?port=1,2"), "port"),
        (format!("{url}/missing"), "\"missing\" does not exist"),
        (format!("{url}/a%00"), "NUL"),
        (format!("{user}@127.0.0.1:70000"), "port"),
        (format!("{user}@{closed}"), &closed.to_string()),
        ("postgres://test@127.0.0.1:$PORT".into(), "PGPASSWORD"),
    ];
    for (url, cause) in bad {
        setup.both_fail(&url, &[], cause).await;
    }
}

#[test]
fn password_with_a_stray_at_sign_is_refused_unseen() {
    for rest in ["hunter2@127.0.0.1/db", "hunter2/x@127.0.0.1/db", "x?hunter=x@127.0.0.1/db"] {
        let store = PostgresState::new(&format!("postgres://test:a@{rest}"));
        assert_fails(&store.map(|_| String::new()).map_err(|it| it.to_string()), "%40");
    }
}

#[tokio::test]
async fn variables_and_files_are_read_as_by_psql() {
    let setup = Setup::start(Home::new(), &[]).await;
    let all = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", "$PORT"),
        ("PGUSER", "plain"),
        ("PGPASSWORD", "hunter2"),
        ("PGDATABASE", "a b"),
        ("PGOPTIONS", "-c work_mem=7MB"),
    ];
    setup.both_connect("postgres://", &all, "plain clear 7MB-a b").await;
    setup.both_connect("postgres://test@127.0.0.1/test", &all, "test clear 7MB-test").await;
    let url = "postgres://test:hunter2@127.0.0.1:$PORT";
    setup.both_fail(url, &[("PGSSLMODE", "require")], "does not offer TLS").await;
    setup.both_fail(url, &[("PGREQUIRESSL", "1")], "does not offer TLS").await;
    setup.both_fail(url, &[("PGSSLMODE", "sure")], "PGSSLMODE").await;
    setup.both_connect(&format!("{url}?sslmode=disable"), &[("PGSSLMODE", "require")], "").await;

    let passwords = "# a comment\n127.0.0.1:1:*:odd:wrong\n\
        127.0.0.1:$PORT:test:odd:hunter2 @\\:/?&\\\\'é\r\n*:*:*:odd:wrong\n*:*:*:*:hunter2\n";
    setup.home.write("passwords", &setup.expand(passwords));
    let odd = "postgres://odd@127.0.0.1:$PORT/test";
    setup.both_connect(odd, &[("PGPASSFILE", "$HOME/passwords")], "odd").await;
    setup.home.write(".pgpass", &setup.expand(passwords));
    setup.both_connect(odd, &[], "odd").await;
    setup.both_connect("postgres://test@127.0.0.1:$PORT", &[], "test").await;
    setup.both_fail(odd, &[("PGPASSWORD", "hunter3")], "password authentication failed").await;
    fs::set_permissions(setup.home.path(".pgpass"), PermissionsExt::from_mode(0o644)).unwrap();
    setup.both_fail(odd, &[], "0600").await;

    let services = "[other]\nuser=odd\n\n# a comment\n[shop]\nhost=127.0.0.1\nport=$PORT\n\
        user=test\npassword=hunter2\ndbname=test\n[last]\ndbname=missing\nschema=shop\n";
    setup.home.write(".pg_service.conf", &setup.expand(services));
    setup.both_connect("postgres://?service=shop", &all, "test clear 7MB-test").await;
    setup.both_connect("postgres://plain@", &[("PGSERVICE", "shop")], "plain").await;
    setup.both_fail(&format!("{url}?service=bank"), &[], "bank").await;
    setup.both_fail(&format!("{url}/test?service=last"), &[], "sets `schema`").await;
}

#[tokio::test]
async fn tls_is_chosen_as_by_psql() {
    let setup = Setup::with_tls().await;
    let url = |user, query| format!("postgres://{user}:hunter2@127.0.0.1:$PORT/test?{query}");
    let good = [
        ("test", "", "TLS"),
        ("test", "sslmode=prefer", "TLS"),
        ("test", "sslmode=allow", "clear"),
        ("test", "sslmode=disable", "clear"),
        ("test", "channel_binding=require", "TLS"),
        ("test", "ssl_max_protocol_version=TLSv1.2", "TLSv1.2"),
        ("encrypted", "", "TLS"),
        ("encrypted", "sslmode=allow", "TLS"),
        ("plain", "", "clear"),
    ];
    for (user, query, expected) in good {
        setup.both_connect(&url(user, query), &[], expected).await;
    }
    setup.both_fail(&url("encrypted", "sslmode=disable"), &[], "pg_hba.conf").await;
    setup.both_fail(&url("plain", "sslmode=require&sslrootcert=$HOME/ca.crt"), &[], "pg_hba").await;
}

#[tokio::test]
async fn servers_certificate_is_checked_as_by_psql() {
    let setup = Setup::with_tls().await;
    let url =
        |host, query| format!("postgres://test:hunter2@{host}:$PORT?hostaddr=127.0.0.1&{query}");
    let trusted = [("PGSSLROOTCERT", "$HOME/ca.crt")];
    let untrusted = [("PGSSLROOTCERT", "$HOME/other.crt")];
    for mode in ["sslmode=require", "sslmode=verify-ca", "sslmode=verify-full"] {
        setup.both_connect(&url("localhost", mode), &trusted, "TLS").await;
        setup.both_fail(&url("localhost", mode), &untrusted, "sslrootcert").await;
    }
    setup.both_connect(&url("127.0.0.1", "sslmode=verify-ca"), &trusted, "TLS").await;
    setup.both_fail(&url("127.0.0.1", "sslmode=verify-full"), &trusted, "not for").await;
    // Its common name does not count, because it has an alternative name.
    setup.both_fail(&url("server", "sslmode=verify-full"), &trusted, "not for").await;
    let verified = url("localhost", "sslmode=verify-full");
    setup.both_fail(&verified, &[], "sslrootcert").await;
    setup.both_fail(&verified, &[("PGSSLROOTCERT", "$HOME/missing.crt")], "missing.crt").await;

    // With no authority named, `require` is stricter than psql: it asks the system's.
    let required = url("localhost", "sslmode=require");
    let system = [("SSL_CERT_FILE", "$HOME/ca.crt")];
    setup.only_psql_connects(&required, &[], "sslrootcert").await;
    setup.both_connect(&required, &system, "TLS").await;
    setup.only_psql_connects(&url("127.0.0.1", "sslmode=require"), &system, "not for").await;

    setup.home.write(".postgresql/root.crt", &setup.home.read("ca.crt"));
    setup.both_connect(&verified, &[], "TLS").await;

    setup.home.write("index", "");
    setup.home.write("number", "01");
    let authority = "[ca]\ndefault_ca=ca\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n\
        certificate=ca.crt\nprivate_key=ca.key\ndefault_crl_days=1";
    setup.home.write("ca.conf", authority);
    let revocations = [("PGSSLCRL", "$HOME/ca.crl")];
    setup.home.openssl("ca -config ca.conf -gencrl -out ca.crl");
    setup.both_connect(&verified, &revocations, "TLS").await;
    setup.home.openssl("ca -config ca.conf -revoke server.crt");
    setup.home.openssl("ca -config ca.conf -gencrl -out ca.crl");
    setup.both_fail(&verified, &revocations, "revoked").await;
}

#[tokio::test]
async fn clients_certificate_is_sent_as_by_psql() {
    let setup = Setup::with_tls().await;
    let url = "postgres://certified@127.0.0.1:$PORT/test";
    setup.home.issue("client", "certified", None);
    setup.both_fail(url, &[], "certificate").await;
    let named = format!("{url}?sslcert=$HOME/client.crt&sslkey=$HOME/client.key");
    setup.both_connect(&named, &[], "certified TLS").await;

    setup.home.write(".postgresql/postgresql.crt", &setup.home.read("client.crt"));
    setup.both_fail(url, &[], "postgresql.key").await;
    setup.home.write(".postgresql/postgresql.key", &setup.home.read("client.key"));
    setup.both_connect(url, &[], "certified TLS").await;

    setup.home.openssl("pkey -in client.key -aes256 -passout pass:hunter2 -out locked.key");
    let locked = format!("{url}?sslkey=$HOME/locked.key&sslpassword=hunter2");
    setup.only_psql_connects(&locked, &[], "openssl pkey").await;
}

#[tokio::test]
async fn self_signed_server_is_trusted_as_by_psql() {
    let home = Home::new();
    home.self_sign("server", "localhost");
    home.self_sign("impostor", "localhost");
    let setup = Setup::start(home, &[]).await;
    let url = |host| format!("postgres://test:hunter2@{host}:$PORT?hostaddr=127.0.0.1");
    let verified = |root| [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", root)];
    setup.both_connect(&url("localhost"), &[], "TLS").await;
    setup.both_connect(&url("localhost"), &verified("$HOME/server.crt"), "TLS").await;
    setup.both_fail(&url("elsewhere"), &verified("$HOME/server.crt"), "not for").await;
    setup.both_fail(&url("localhost"), &verified("$HOME/impostor.crt"), "sslrootcert").await;
}

#[tokio::test]
async fn server_certificate_without_extensions_encrypts_and_is_verified_or_explained() {
    let home = Home::new();
    home.issue("server", "localhost", None);
    let setup = Setup::start(home, &[]).await;
    let url = "postgres://test:hunter2@localhost:$PORT?hostaddr=127.0.0.1";
    setup.both_connect(url, &[], "TLSv1.3").await;
    setup.both_connect(url, &[("PGSSLMAXPROTOCOLVERSION", "TLSv1.2")], "TLSv1.2").await;

    let verified = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "$HOME/ca.crt")];
    match setup.connect(url, &verified).await {
        [psql, Ok(ours)] => assert_eq!(psql, Ok(ours)),
        [_, ours] => assert_fails(&ours, "version 1"),
    }
    setup.home.write("both.crt", &(setup.home.read("ca.crt") + &setup.home.read("server.crt")));
    let listed = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "$HOME/both.crt")];
    setup.both_connect(url, &listed, "TLS").await;
}

#[tokio::test]
async fn certificates_that_can_no_longer_be_read_still_serve() {
    let setup = Setup::with_tls().await;
    let url = "postgres://test:hunter2@127.0.0.1:$PORT?sslmode=verify-ca&sslrootcert=$HOME/ca.crt";
    let store = PostgresState::new(&setup.expand(url)).unwrap();
    store.identity().await.unwrap();
    // What a pipe gives when it is read again.
    setup.home.write("ca.crt", "");
    setup.server.crash_and_recover().await;
    eventually("it reconnects", async || store.identity().await.is_ok()).await;
}

#[tokio::test]
async fn silent_server_hides_no_other() {
    let setup = Setup::start(Home::new(), &[]).await;
    let link = Link::new();
    let silent = link.proxy(setup.server.host.address(0)).await;
    link.black_hole();
    let store = PostgresState::new(
        &setup.expand(&format!("postgres://test:hunter2@{silent},127.0.0.1:$PORT")),
    );
    store.unwrap().identity().await.unwrap();
    assert_eq!(link.connections(), 1);
}
