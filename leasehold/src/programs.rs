//! What the programs `lease` and `lease-sidecar` share. It is no part of the API.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use lease_core::backend::{Backend, Block};
use lease_core::{Config, Error, Result};

/// Reads an environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    let text = value.map(|value| value.into_string()).transpose();
    text.map_err(|_| invalid(format!("{name} is not UTF-8")))
}

/// Refuses a block. A program registers this as the class `memory`.
pub fn refuse_memory(block: &Block) -> Result<Backend> {
    Err(block.error("`memory` would guard nothing outside this process; for one host, use --local"))
}

/// Returns the configuration for the flag `--local`, whose one block has the name `block`.
pub fn local_config(block: &str) -> Result<Config> {
    let path = local_file("leases.db")?;
    Ok(Config::from_url(block, "sqlite:").with(block, "path", path))
}

/// Returns the path of the file `name` in the user's own folder, which is made if need be.
pub fn local_file(name: &str) -> Result<String> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = state.filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let state = state.ok_or_else(|| invalid("--local needs HOME or XDG_STATE_HOME".to_owned()))?;
    let folder = state.join("leasehold");
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.map_err(|error| invalid(format!("cannot create {folder:?}: {error}")))?;
    let file = folder.join(name).into_os_string().into_string();
    file.map_err(|path| invalid(format!("{path:?} is not UTF-8")))
}

fn invalid(problem: String) -> Error {
    Error::Config(problem.into())
}
