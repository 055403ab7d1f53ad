//! Replacing a grant by its placeholder, which then expires as a grant does.

use lease_core::Result;
use lease_core::backend::Revocation;

use crate::runner::{ScriptRunner, has_changed};
use crate::scripts;

/// Writes the placeholder, and says whether it found the grant.
pub(crate) async fn write_placeholder(
    runner: &ScriptRunner,
    revocation: &Revocation,
) -> Result<bool> {
    let Revocation { grant, placeholder, .. } = revocation;
    let arguments = [
        grant.name.as_str(),
        &grant.id.to_string(),
        &placeholder.grant.to_string(),
        placeholder.owner.as_str(),
    ];
    let reply = runner.call(&scripts::REVOKE, &arguments.map(str::as_bytes)).await?;
    Ok(has_changed(&reply))
}
