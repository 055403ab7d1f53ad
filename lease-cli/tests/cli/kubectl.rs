//! `lease` and `kubectl` on the same kubeconfig and variables. These need what `scripts/test` installs.

use std::process::Command;

use lease_testkit::servers::{Kubernetes, Tenant};

use crate::rig::Rig;

const ROLE: &str = include_str!("../../../lease-kubernetes/deploy/rbac.yaml");

/// Prints a credential with the token of the file `token`.
const PRINT_TOKEN: &str = r#"printf '{"apiVersion": "client.authentication.k8s.io/v1beta1",
    "kind": "ExecCredential", "status": {"token": "%s"}}' "$(cat token)""#;

/// A service account, and a folder with its `token` and a kubeconfig for it, `config`.
struct Account {
    tenant: Tenant,
    rig: Rig,
}

impl Account {
    async fn new() -> Self {
        let tenant = Tenant::new(Kubernetes::shared().await, ROLE).await;
        let mut rig = Rig::new();
        rig.store = "kubernetes:".to_owned();
        std::fs::copy(tenant.token_file(), rig.path("token")).unwrap();
        let account = Self { tenant, rig };
        account.write("config", &account.kubeconfig());
        account
    }

    fn kubeconfig(&self) -> String {
        let server = self.tenant.cluster.addresses()[0];
        std::fs::read_to_string(self.tenant.kubeconfig(server)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.rig.path(name), text).unwrap();
    }

    /// Makes `script` the credential plugin of `config`, with these further keys.
    fn use_plugin(&self, script: &str, keys: &str) {
        self.write("plugin", script);
        let token_file = format!("tokenFile: '{}'", self.tenant.token_file());
        let version = "apiVersion: client.authentication.k8s.io/v1beta1";
        let exec = format!("exec: {{{version}, command: sh, args: [plugin], {keys}}}");
        self.write("config", &self.kubeconfig().replace(&token_file, &exec));
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.rig.program("bash");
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
            assert_eq!(account.rig.finish(&mut pipeline).expect(0).out, "a\nb\n", "{reader}");
        }
    }
}
