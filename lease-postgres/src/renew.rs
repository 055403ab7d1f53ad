//! Heartbeats. One statement renews many grants.

use std::collections::HashMap;

use lease_core::backend::{Grant, Occupant, Renewal};
use lease_core::{GrantId, Moment, OwnerName, Result};
use tokio_postgres::types::{Json, Type};

use crate::client::Parameter;
use crate::database::Database;
use crate::record::{bytes, to_uuid};

const RENEW: &str = "CALL {schema}leasehold_commit({schema}leasehold_renew($1, $2))";

pub(crate) async fn renew(
    database: &Database,
    grants: &[Grant],
    sent_at: Moment,
) -> Result<Vec<Renewal>> {
    let mut sorted: Vec<_> = grants.iter().map(|it| (bytes(&it.name), to_uuid(it.id))).collect();
    // Every statement locks its rows in this order.
    sorted.sort_unstable();
    let (names, ids): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
    let values: [Parameter; _] = [(&names, Type::BYTEA_ARRAY), (&ids, Type::UUID_ARRAY)];

    let Json::<Vec<(String, Option<String>)>>(answers) = database.call(RENEW, &values).await?;
    let mut gone = HashMap::new();
    for (id, occupant_hex) in answers {
        let id: GrantId = id.parse().map_err(|_| database.unexpected())?;
        gone.insert(id, occupant_hex.as_deref().and_then(owner_in));
    }
    let renewal = |grant: &Grant| match gone.remove(&grant.id) {
        Some(successor) => Renewal::Gone { successor },
        None => Renewal::Renewed { counted_from: sent_at },
    };
    Ok(grants.iter().map(renewal).collect())
}

fn owner_in(occupant_hex: &str) -> Option<OwnerName> {
    Some(Occupant::from_json(&hex::decode(occupant_hex).ok()?).ok()?.owner)
}
