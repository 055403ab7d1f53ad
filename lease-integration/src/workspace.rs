//! The crates of this workspace, as Cargo describes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

/// One crate of the workspace.
#[derive(Debug, Deserialize)]
pub struct Package {
    /// Its name, such as `lease-core`.
    pub name: String,
    /// Each feature, and what it turns on.
    pub features: BTreeMap<String, Vec<String>>,
    /// Its library, programs and test programs.
    pub targets: Vec<Target>,
    /// The crates that it depends on.
    pub dependencies: Vec<Dependency>,
    /// The registries that it may be published to. `None` allows all.
    publish: Option<Vec<String>>,
}

/// Something that a crate builds.
#[derive(Debug, Deserialize)]
pub struct Target {
    /// Its name.
    pub name: String,
    /// Its kinds, such as `lib`, `bin` or `test`.
    pub kind: Vec<String>,
    /// Its root file.
    pub src_path: PathBuf,
}

/// A crate that another depends on.
#[derive(Debug, Deserialize)]
pub struct Dependency {
    /// Its name.
    pub name: String,
    /// `dev` or `build`, or `None` for an ordinary dependency.
    pub kind: Option<String>,
}

impl Package {
    /// Lists the crates of the workspace that are published.
    pub fn published() -> Vec<Self> {
        #[derive(Deserialize)]
        struct Metadata {
            packages: Vec<Package>,
        }

        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
        let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("Cargo runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let metadata: Metadata = serde_json::from_slice(&output.stdout).expect("Cargo prints JSON");
        metadata.packages.into_iter().filter(|package| package.publish.is_none()).collect()
    }
}
