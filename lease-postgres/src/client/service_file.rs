//! Named sets of parameters, in `pg_service.conf`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lease_core::Result;

use super::error::invalid;
use super::parameters::{Parameters, in_home, is_keyword, variable};

/// Where Debian's psql looks for the system's file.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// Finds a service in the user's file, or else in the system's.
pub(super) fn look_up(service: &str) -> Result<Parameters> {
    let own_file = variable("PGSERVICEFILE")?.map(PathBuf::from);
    let own_file = own_file.or_else(|| in_home(".pg_service.conf"));
    let system_folder = variable("PGSYSCONFDIR")?.unwrap_or_else(|| SYSTEM_FOLDER.to_owned());
    let system_file = Path::new(&system_folder).join("pg_service.conf");

    let files: Vec<_> = own_file.into_iter().chain([system_file]).collect();
    for file in &files {
        if let Some(parameters) = read_section(file, service)? {
            return Ok(parameters);
        }
    }
    Err(invalid(format_args!("the service {service:?} is in none of {files:?}")))
}

fn read_section(file: &Path, service: &str) -> Result<Option<Parameters>> {
    let text = match std::fs::read_to_string(file) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(invalid(format_args!("cannot read {file:?}: {error}"))),
    };
    let mut lines = text.lines().map(str::trim).zip(1..);
    let heading = format!("[{service}]");
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }

    let mut parameters = Parameters::default();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let malformed = || invalid(format_args!("line {number} of {file:?} is not KEYWORD=VALUE"));
        let pair = line.split_once('=').filter(|(keyword, _)| is_keyword(keyword));
        let (keyword, value) = pair.ok_or_else(malformed)?;
        // psql refuses it too, and leases look for their schema only in their block.
        if keyword == "schema" {
            let advice = "put it in the URL or the block";
            return Err(invalid(format_args!("line {number} of {file:?} sets `schema`; {advice}")));
        }
        // As in libpq, the first of two lines counts.
        if parameters.get(keyword).is_none() {
            parameters.set(keyword, value.to_owned())?;
        }
    }
    Ok(Some(parameters))
}
