//! Commits and deletions.

use std::sync::Arc;

use lease_core::{Error, Result};
use lease_postgres::client::{Parameter, Pool, PooledConnection, convert, is_rolled_back};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::statements;
use crate::state::batch::{BatchWriter, Write};
use crate::state::sql::nothing_written;
use crate::state::store::{Actor, Commit};

impl BatchWriter for Pool {
    /// Half of the default pool is left for reads.
    const CONCURRENCY: usize = 4;

    type Connection = PooledConnection;

    async fn connect(&self) -> Result<PooledConnection> {
        self.get().await
    }

    async fn write(
        &self,
        connection: PooledConnection,
        batch: Vec<Arc<Write>>,
    ) -> Result<Vec<Commit>> {
        let mut columns = Columns::default();
        for write in &batch {
            columns.push(write);
        }
        let has_deletions = columns.values.contains(&None);
        let statement =
            if has_deletions { statements::COMMIT_WITH_DELETIONS } else { statements::COMMIT };
        run(connection, &statements::qualify(self, statement), &columns.parameters()).await
    }
}

/// A batch, with an array for each column of its commits and of their changes.
#[derive(Default)]
struct Columns<'a> {
    clusters: Vec<&'a str>,
    types: Vec<&'a str>,
    ids: Vec<&'a str>,
    layouts: Vec<&'a str>,
    shards: Vec<i64>,
    tokens: Vec<i64>,
    versions: Vec<i64>,
    hashes: Vec<i64>,
    /// For each change, the number of its commit, from one.
    numbers: Vec<i64>,
    kinds: Vec<&'a str>,
    keys: Vec<&'a str>,
    values: Vec<Option<&'a str>>,
    dues: Vec<Option<i64>>,
}

impl<'a> Columns<'a> {
    fn push(&mut self, write: &'a Write) {
        let actor = write.actor();
        self.clusters.push(&actor.fence.cluster);
        self.types.push(actor.actor_type);
        self.ids.push(actor.id);
        self.layouts.push(&actor.fence.layout);
        self.shards.push(actor.fence.shard.id().into());
        self.tokens.push(write.token);
        self.versions.push(write.version.cast_signed());
        self.hashes.push(actor.hash().into());
        for entry in &write.entries {
            let (kind, due) = entry.kind.columns();
            self.numbers.push(self.ids.len() as i64);
            self.kinds.push(kind);
            self.keys.push(&entry.key);
            self.values.push(entry.value.as_deref());
            self.dues.push(due);
        }
    }

    fn parameters(&self) -> [Parameter<'_>; 13] {
        [
            (&self.clusters, Type::TEXT_ARRAY),
            (&self.types, Type::TEXT_ARRAY),
            (&self.ids, Type::TEXT_ARRAY),
            (&self.layouts, Type::TEXT_ARRAY),
            (&self.shards, Type::INT8_ARRAY),
            (&self.tokens, Type::INT8_ARRAY),
            (&self.versions, Type::INT8_ARRAY),
            (&self.hashes, Type::INT8_ARRAY),
            (&self.numbers, Type::INT8_ARRAY),
            (&self.kinds, Type::TEXT_ARRAY),
            (&self.keys, Type::TEXT_ARRAY),
            (&self.values, Type::TEXT_ARRAY),
            (&self.dues, Type::INT8_ARRAY),
        ]
    }
}

pub(super) async fn delete(pool: &Pool, actor: Actor<'_>, version: u64) -> Result<Commit> {
    let parameters: [Parameter; _] = [
        (&actor.fence.cluster, Type::TEXT),
        (&actor.actor_type, Type::TEXT),
        (&actor.id, Type::TEXT),
        (&actor.fence.layout, Type::TEXT),
        (&i64::from(actor.fence.shard.id()), Type::INT8),
        (&actor.fence.signed_token()?, Type::INT8),
        (&version.cast_signed(), Type::INT8),
    ];
    let connection = pool.get().await.map_err(nothing_written)?;
    let statement = statements::qualify(pool, statements::DELETE);
    let outcome = run(connection, &statement, &parameters).await?.pop();
    outcome.ok_or_else(|| Error::Unavailable("PostgreSQL answered a deletion with no row".into()))
}

/// Runs a statement that gives a row for each of its writes.
async fn run(
    connection: PooledConnection,
    statement: &str,
    parameters: &[Parameter<'_>],
) -> Result<Vec<Commit>> {
    match connection.query(statement, parameters).await {
        Ok(rows) => rows.iter().map(outcome).collect(),
        Err(error) if is_rolled_back(&error) => Err(nothing_written(convert(error))),
        Err(error) => Err(convert(error)),
    }
}

fn outcome(row: &Row) -> Result<Commit> {
    let fence_stands = row.try_get(0).map_err(convert)?;
    let version_matched = row.try_get(1).map_err(convert)?;
    Ok(match (fence_stands, version_matched) {
        (true, true) => Commit::Done,
        (true, false) => Commit::Stale,
        (false, _) => Commit::Fenced,
    })
}
