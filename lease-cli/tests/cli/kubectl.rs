//! `lease` and `kubectl` on the same kubeconfig and variables. These need what `scripts/test` installs.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use lease_testkit::Link;
use lease_testkit::servers::{Certificates, Kubernetes, Tenant};

use crate::harness::{Ended, Harness, UNTIL_END, until};
use crate::http_mocks::{BusyServer, ConnectProxy};

const ROLE: &str = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");

/// Prints a credential with the token of the file `token`, which expires at `$EXPIRY` if that is set.
const PRINT_TOKEN: &str = r#"printf '{"apiVersion": "client.authentication.k8s.io/v1beta1",
    "kind": "ExecCredential", "status": {"token": "%s"%s}}' \
    "$(cat token)" "${EXPIRY:+, \"expirationTimestamp\": \"$EXPIRY\"}""#;

const KUBECTL: &str = "kubectl get leases";
const LEASE_LIST: &str = r#""$LEASE" list"#;

/// A service account, and a folder with its `token` and a kubeconfig for it, `config`.
struct Account {
    tenant: Tenant,
    harness: Harness,
}

impl Account {
    async fn new() -> Self {
        Self::in_cluster(Kubernetes::shared().await).await
    }

    async fn in_cluster(cluster: Arc<Kubernetes>) -> Self {
        let tenant = Tenant::new(cluster, ROLE).await;
        let mut harness = Harness::new();
        harness.store = "kubernetes:".to_owned();
        std::fs::copy(tenant.token_file(), harness.path("token")).unwrap();
        let account = Self { tenant, harness };
        account.write("config", &account.kubeconfig());
        account
    }

    fn kubeconfig(&self) -> String {
        let server = self.tenant.cluster.addresses()[0];
        std::fs::read_to_string(self.tenant.kubeconfig(server)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.harness.path(name), text).unwrap();
    }

    /// Makes `script` the credential plugin of `config`, with these further keys.
    fn use_plugin(&self, script: &str, keys: &str) {
        self.write("plugin", script);
        let version = "apiVersion: client.authentication.k8s.io/v1beta1";
        let exec = format!("exec: {{{version}, command: sh, args: [plugin], {keys}}}");
        self.use_login(&exec);
    }

    /// Gives the user of `config` these keys.
    fn use_login(&self, keys: &str) {
        let token_file = format!("tokenFile: '{}'", self.tenant.token_file());
        self.write("config", &self.kubeconfig().replace(&token_file, keys));
    }

    /// Changes the server's address in `config`.
    fn use_server(&self, server: impl std::fmt::Display) {
        let config = std::fs::read_to_string(self.harness.path("config")).unwrap();
        let direct = self.tenant.cluster.addresses()[0].to_string();
        self.write("config", &config.replace(&direct, &server.to_string()));
    }

    fn run(&self, script: &str) -> Ended {
        self.harness.finish(&mut self.shell(script))
    }

    /// Asserts that both programs succeed, or that both fail, after these shell words.
    #[track_caller]
    fn assert_both(&self, prefix: &str, succeed: bool) -> Ended {
        let kubectl = self.run(&format!("{prefix} {KUBECTL}"));
        assert_eq!(kubectl.code == Some(0), succeed, "{prefix} kubectl: {}", kubectl.err);
        let lease = self.run(&format!("{prefix} {LEASE_LIST}"));
        assert_eq!(lease.code == Some(0), succeed, "{prefix} lease: {}", lease.err);
        lease
    }

    /// Waits until the lease `job` has had a heartbeat since this call.
    fn await_heartbeat(&self) {
        let admin = self.tenant.cluster.admin_kubeconfig();
        let namespace = &self.tenant.namespace;
        let get = format!("kubectl --kubeconfig {admin} -n {namespace} get lease job");
        let renewed = || self.run(&format!("{get} -o jsonpath={{.spec.renewTime}}")).expect(0).out;
        let before = renewed();
        until("a heartbeat arrives", || renewed() != before);
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.harness.program("bash");
        command.args(["-c", script]).env("KUBECONFIG", "config");
        command
    }
}

#[tokio::test]
async fn credential_plugin_leaves_the_input_to_the_command() {
    let account = Account::new().await;
    for keys in ["", "interactiveMode: IfAvailable", "interactiveMode: Never"] {
        account.use_plugin(&format!("cat > /dev/null; {PRINT_TOKEN}"), keys);
        for reader in ["{ kubectl get leases >&2 && cat; }", r#""$LEASE" run job -- cat"#] {
            let mut pipeline = account.shell(&format!(r"printf 'a\nb\n' | {reader}"));
            assert_eq!(account.harness.finish(&mut pipeline).expect(0).out, "a\nb\n", "{reader}");
        }
    }
}

#[tokio::test]
async fn slow_plugin_runs_once() {
    let account = Account::new().await;
    account.use_plugin(&format!("echo ran >> runs; sleep 2; {PRINT_TOKEN}"), "");
    account.run(KUBECTL).expect(0);
    std::fs::remove_file(account.harness.path("runs")).unwrap();
    account.run(r#""$LEASE" run job -- true"#).expect(0);
    assert_eq!(account.harness.lines("runs").len(), 1);
}

#[tokio::test]
async fn plugin_that_outlasts_a_call_is_named_and_waited_for() {
    let account = Account::new().await;
    account.use_plugin(&format!("echo ran >> runs; {UNTIL_END}; {PRINT_TOKEN}"), "");
    let job = account.harness.start(&mut account.shell(r#"exec "$LEASE" run job -n -- echo ran"#));
    job.await_saying(r#"the credential plugin "sh" is still running"#);
    account.harness.touch("end");
    assert_eq!(job.end().expect(0).out, "ran\n");
    assert_eq!(account.harness.lines("runs").len(), 1);
}

#[tokio::test]
async fn plugin_that_fails_is_named_and_its_output_is_not_shown() {
    let account = Account::new().await;
    for (script, keys, named) in [
        ("echo hunter2; echo log in first >&2; exit 3", "", "exit status: 3"),
        ("echo hunter2", "", "ExecCredential"),
        (r#"echo '{"status": {}}'"#, "", "neither a token nor"),
        (PRINT_TOKEN, "interactiveMode: Always", "needs a terminal"),
    ] {
        account.use_plugin(script, keys);
        let ended = account.assert_both("", false).expect(78);
        let ended = ended.saying(r#"the credential plugin "sh""#).saying(named);
        assert!(!ended.err.contains("hunter2"), "{}", ended.err);
    }
    let version = "apiVersion: client.authentication.k8s.io/v1beta1";
    account.use_login(&format!("exec: {{{version}, command: no-such, installHint: try apt}}"));
    account.assert_both("", false).saying(r#""no-such""#).saying("try apt");
}

#[tokio::test]
async fn plugin_gets_its_variables_and_the_clusters_address() {
    let account = Account::new().await;
    let script = format!(r#"echo "$GREETING" "$KUBERNETES_EXEC_INFO" > seen; {PRINT_TOKEN}"#);
    account.use_plugin(&script, "provideClusterInfo: true, env: [{name: GREETING, value: hi}]");
    let seen_by = |program| {
        account.run(program).expect(0);
        let line = account.harness.lines("seen").remove(0);
        serde_json::from_str::<serde_json::Value>(line.strip_prefix("hi ").unwrap()).unwrap()
    };
    assert_eq!(seen_by(LEASE_LIST), seen_by(KUBECTL));
}

#[tokio::test(flavor = "multi_thread")]
async fn plugin_runs_again_for_a_refused_token_and_not_for_a_new_connection() {
    let account = Account::new().await;
    let link = Link::new();
    account.use_plugin(&format!("echo ran >> runs; {PRINT_TOKEN}"), "");
    account.use_server(link.proxy(account.tenant.cluster.addresses()[0]).await);
    let script = format!("echo up > up; {UNTIL_END}");
    let mut job = account.harness.job("--store kubernetes:?heartbeat-interval=1s", &script);
    let job = account.harness.start(job.env("KUBECONFIG", "config"));
    account.harness.await_lines("up", 1);
    link.cut();
    job.await_saying("heartbeat");
    link.mend();
    account.await_heartbeat();
    assert_eq!(account.harness.lines("runs").len(), 1);

    // A new account of the same name makes the old token worthless, once the server's cache is over.
    account.tenant.kubectl(&["delete", "serviceaccount", "leasehold"]).await;
    account.tenant.kubectl(&["create", "serviceaccount", "leasehold"]).await;
    account.tenant.issue_token().await;
    std::fs::copy(account.tenant.token_file(), account.harness.path("token")).unwrap();
    account.harness.await_lines("runs", 2);
    account.await_heartbeat();
    account.harness.touch("end");
    job.end().expect(0);
}

#[tokio::test]
async fn heartbeats_go_on_while_the_next_token_is_fetched() {
    let account = Account::new().await;
    // The second run ends only with the test.
    let script = format!(
        "echo ran >> runs; [ $(wc -l < runs) = 1 ] || {{ {UNTIL_END}; }}
        EXPIRY=$(date -u -d '30 seconds' +%FT%TZ); {PRINT_TOKEN}"
    );
    account.use_plugin(&script, "");
    let script = format!("echo up > up; {UNTIL_END}");
    let mut job = account.harness.job("--store kubernetes:?heartbeat-interval=1s", &script);
    let job = account.harness.start(job.env("KUBECONFIG", "config"));
    account.harness.await_lines("up", 1);
    account.harness.await_lines("runs", 2);
    account.await_heartbeat();
    assert_eq!(account.harness.lines("runs").len(), 2);
    account.harness.touch("end");
    job.end().expect(0);
}

#[tokio::test]
async fn client_certificate_comes_from_files_or_from_a_plugin() {
    let cluster = Arc::new(Kubernetes::start(1, &["--client-ca-file=ca.pem"]).await);
    let account = Account::in_cluster(Arc::clone(&cluster)).await;
    let binding = ["create", "rolebinding", "client", "--role=leasehold", "--user=client"];
    account.tenant.kubectl(&binding).await;
    let certificate = cluster.host.path("client.pem");
    let key = cluster.host.path("client.key");
    account.use_login(&format!("client-certificate: '{certificate}', client-key: '{key}'"));
    until("the binding is in force", || account.run(KUBECTL).code == Some(0));
    account.run(LEASE_LIST).expect(0);

    let credential = serde_json::json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "kind": "ExecCredential",
        "status": {
            "clientCertificateData": std::fs::read_to_string(certificate).unwrap(),
            "clientKeyData": std::fs::read_to_string(key).unwrap(),
        },
    });
    account.write("credential", &credential.to_string());
    account.use_plugin("cat credential", "");
    account.assert_both("", true);

    let use_files = |certificate, key| {
        let [certificate, key] = [certificate, key].map(|name| cluster.host.path(name));
        account.use_login(&format!("client-certificate: '{certificate}', client-key: '{key}'"));
    };
    use_files("client-v1.pem", "client.key");
    account.assert_both("", true);
    use_files("client.pem", "server.key");
    assert!(account.assert_both("", false).err.contains("is not the key of"));
}

#[tokio::test]
async fn untrusted_server_is_explained_unless_checks_are_skipped() {
    let account = Account::new().await;
    let authority =
        format!("certificate-authority: '{}'", account.tenant.cluster.host.path("ca.pem"));
    let use_trust = |keys| account.write("config", &account.kubeconfig().replace(&authority, keys));
    account.write("other.pem", &Certificates::new().read("ca.pem"));
    use_trust("certificate-authority: other.pem");
    let refusal = account.assert_both("", false).err;
    assert!(refusal.contains("set the kubeconfig's `certificate-authority`"), "{refusal}");
    use_trust("insecure-skip-tls-verify: true");
    account.assert_both("", true);
}

#[tokio::test]
async fn kubeconfig_list_is_merged_as_kubectl_merges_it() {
    let account = Account::new().await;
    account.write("empty", "");
    account.write("fresh", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    account.write("broken", "users: [");
    for list in ["missing:config", "config:missing:", "empty:config", "fresh:config:config"] {
        account.assert_both(&format!("KUBECONFIG={list}"), true);
    }
    account.assert_both("KUBECONFIG=broken:config", false).saying("broken");
    // With no kubeconfig at all, kubectl would try a server on localhost that is not this test's.
    for list in ["missing", "missing:absent"] {
        account.run(&format!("KUBECONFIG={list} {LEASE_LIST}")).expect(78).saying("missing");
    }
}

#[tokio::test]
async fn empty_keys_of_a_kubeconfig_count_as_not_set() {
    let account = Account::new().await;
    let token_file = account.tenant.token_file();
    account.use_login(&format!("token: '', client-key: '', tokenFile: '{token_file}'"));
    account.assert_both("", true);
}

#[tokio::test]
async fn proxy_is_chosen_as_kubectl_chooses_it() {
    let account = Account::new().await;
    let server = account.tenant.cluster.addresses()[0];
    let port = server.port();
    let proxy = ConnectProxy::start(server);
    let uses_proxy = |variables: &str, program: &str| {
        let before = proxy.tunnels();
        account.run(&format!("HTTPS_PROXY={} {variables} {program}", proxy.address)).expect(0);
        proxy.tunnels() > before
    };
    // The first two reach the loopback server, and kubectl does not take them for loopback.
    for (host, variables, expected) in [
        ("0.0.0.0", "NO_PROXY=localhost,api.example,".to_owned(), true),
        ("0.0.0.0", "NO_PROXY=' , not a host,0.0.0.0/8,'".to_owned(), false),
        ("0.0.0.0", format!("no_proxy=0.0.0.0:{port}"), false),
        ("0.0.0.0", "NO_PROXY=0.0.0.0:1".to_owned(), true),
        ("LOCALHOST", "NO_PROXY=localhost,api.example,".to_owned(), false),
        ("LOCALHOST", "NO_PROXY=.localhost".to_owned(), true),
        ("LOCALHOST", "NO_PROXY='api.example,*'".to_owned(), false),
        ("127.0.0.1", String::new(), false),
    ] {
        account.write("config", &account.kubeconfig());
        account.use_server(format!("{host}:{port}"));
        for program in [KUBECTL, LEASE_LIST] {
            assert_eq!(uses_proxy(&variables, program), expected, "{host} {variables} {program}");
        }
    }
    let own = format!("proxy-url: 'http://{}', server:", proxy.address);
    account.write("config", &account.kubeconfig().replacen("server:", &own, 1));
    assert!(uses_proxy("NO_PROXY='*'", KUBECTL) && uses_proxy("NO_PROXY='*'", LEASE_LIST));
}

#[tokio::test(flavor = "multi_thread")]
async fn kubeconfig_and_token_from_pipes_outlast_a_reconnection() {
    let account = Account::new().await;
    let link = Link::new();
    account.use_login("tokenFile: /dev/fd/5");
    account.use_server(link.proxy(account.tenant.cluster.addresses()[0]).await);
    let script = format!(
        r#"KUBECONFIG=<(cat config) "$LEASE" run job --store kubernetes:?heartbeat-interval=1s \
            -- sh -c 'echo up > up; {UNTIL_END}' 5< <(cat token)"#
    );
    let job = account.harness.start(&mut account.shell(&script));
    account.harness.await_lines("up", 1);
    link.cut();
    job.await_saying("heartbeat");
    link.mend();
    account.await_heartbeat();
    account.harness.touch("end");
    job.end().expect(0);
}

fn harness_for(server: &BusyServer) -> Harness {
    let mut harness = Harness::new();
    harness.store = "kubernetes:?kubeconfig=config&lease-operation-timeout=20s".to_owned();
    let config = format!(
        "current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\n\
         clusters: [{{name: a, cluster: {{server: 'http://{}'}}}}]",
        server.address
    );
    std::fs::write(harness.path("config"), config).unwrap();
    harness
}

#[test]
fn refused_request_is_sent_again_when_the_server_says() {
    let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    let kubectl = format!("kubectl --kubeconfig config get --raw {leases}");
    // `lease list` goes on to list the last ticks.
    for (script, count) in [(&*kubectl, 2), (LEASE_LIST, 3)] {
        let server = BusyServer::start(2);
        let harness = harness_for(&server);
        harness.finish(harness.program("sh").args(["-c", script])).expect(0);
        let requests = server.requests();
        assert_eq!(requests.len(), count, "{script}");
        assert!(requests[1] - requests[0] >= Duration::from_secs(2), "{script}");
    }
}

#[test]
fn no_request_is_sent_during_a_long_pause() {
    let server = BusyServer::start(50);
    let harness = harness_for(&server);
    harness.finish(&mut harness.job("-w 2s", "true")).expect(69).saying("Retry-After");
    assert_eq!(server.requests().len(), 1);
}
