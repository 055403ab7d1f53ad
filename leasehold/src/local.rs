//! Where the programs keep the files of their flag `--local`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use lease_core::{Error, Result};

/// Returns the path of the file `name` in the user's own folder, which is made if need be.
pub fn local_file(name: &str) -> Result<String> {
    let refuse = |problem: String| Error::Config(problem.into());
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = state.filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let state = state.ok_or_else(|| refuse("--local needs HOME or XDG_STATE_HOME".to_owned()))?;
    let folder = state.join("leasehold");
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.map_err(|error| refuse(format!("cannot create {folder:?}: {error}")))?;
    let file = folder.join(name).into_os_string().into_string();
    file.map_err(|path| refuse(format!("{path:?} is not UTF-8")))
}
