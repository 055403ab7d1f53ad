//! One run of a credential plugin. No message quotes its arguments or its output.

use std::fmt;
use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::credential::{Certificate, Credential};

/// Long enough to log in through a browser. A plugin that hangs must not keep a new run from starting.
const LONGEST_RUN: Duration = Duration::from_secs(120);

/// The `exec` section of a kubeconfig's user.
#[derive(Clone, PartialEq)]
pub(crate) struct PluginCommand {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    api_version: Option<String>,
    /// What `provideClusterInfo` tells the plugin.
    cluster: Option<Value>,
    mode: ExecInteractiveMode,
    install_hint: Option<String>,
}

/// What a plugin prints.
#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl PluginCommand {
    pub(crate) fn new(exec: ExecConfig) -> Self {
        let variables = exec.env.unwrap_or_default().into_iter().filter_map(|mut variable| {
            Some((variable.remove("name")?, variable.remove("value").unwrap_or_default()))
        });
        let cluster = exec.cluster.map(|cluster| {
            let mut keys = json!(cluster);
            // kubectl writes this key even if it is not set.
            keys["config"] = json!(cluster.config);
            keys
        });
        Self {
            program: exec.command.unwrap_or_default(),
            arguments: exec.args.unwrap_or_default(),
            variables: variables.collect(),
            api_version: exec.api_version,
            cluster,
            mode: exec.interactive_mode.unwrap_or(ExecInteractiveMode::IfAvailable),
            install_hint: exec.install_hint,
        }
    }

    /// Says whether the plugin may ask the user. Input that is not a terminal is the program's own.
    pub(super) fn can_prompt(&self) -> bool {
        self.mode != ExecInteractiveMode::Never && std::io::stdin().is_terminal()
    }

    pub(super) fn must_prompt(&self) -> bool {
        self.mode == ExecInteractiveMode::Always
    }

    /// Runs the plugin. An error is the rest of a sentence about it.
    pub(super) async fn run(self, is_interactive: bool) -> Result<Credential, String> {
        let mut spec = json!({ "interactive": is_interactive });
        if let Some(cluster) = &self.cluster {
            spec["cluster"] = cluster.clone();
        }
        let info =
            json!({ "kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec });
        let child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .envs(self.variables.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            // There it tells the user how to log in.
            .stderr(Stdio::inherit())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| self.explain_no_start(&error))?;
        let output = tokio::time::timeout(LONGEST_RUN, child.wait_with_output())
            .await
            .map_err(|_| format!("did not end within {}s", LONGEST_RUN.as_secs()))?
            .map_err(|error| format!("cannot be waited for: {error}"))?;
        if !output.status.success() {
            return Err(format!("failed with {}", output.status));
        }
        parse(&output.stdout)
    }

    fn explain_no_start(&self, error: &std::io::Error) -> String {
        match (error.kind(), &self.install_hint) {
            (ErrorKind::NotFound, Some(hint)) => format!("was not found: {}", hint.trim()),
            (ErrorKind::NotFound, None) => "was not found".to_owned(),
            _ => format!("cannot be run: {error}"),
        }
    }
}

impl fmt::Display for PluginCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the credential plugin {:?}", self.program)
    }
}

fn parse(output: &[u8]) -> Result<Credential, String> {
    // kubectl takes YAML as well as JSON.
    let ExecCredential { status } =
        serde_saphyr::from_slice(output).map_err(|_| "printed no valid ExecCredential")?;
    let nonempty = |text: Option<String>| text.filter(|text| !text.trim().is_empty());

    let token = nonempty(status.token).map(|token| token.trim().to_owned());
    if token.iter().flat_map(|token| token.bytes()).any(|byte| !byte.is_ascii_graphic()) {
        return Err("gave a token that is not one line of ASCII".to_owned());
    }
    let certificate = nonempty(status.client_certificate_data)
        .zip(nonempty(status.client_key_data))
        .map(|(chain, key)| Certificate { chain, key: key.into() });
    if token.is_none() && certificate.is_none() {
        return Err("gave neither a token nor a certificate with its key".to_owned());
    }
    let expiry = nonempty(status.expiration_timestamp)
        .map(|text| text.parse::<Timestamp>().map(SystemTime::from))
        .transpose()
        .map_err(|_| "gave an `expirationTimestamp` that is not an RFC 3339 time")?;
    Ok(Credential::new(token.map(Into::into), certificate, expiry))
}
