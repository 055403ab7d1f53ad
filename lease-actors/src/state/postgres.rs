//! Every step is one statement. So no lock is held while the server waits for a client, and a host
//! that is stopped cannot keep its successor waiting.

use std::fmt;
use std::sync::Arc;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use lease_core::{Detail, Error, GrantId, Result, async_trait};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, NoTls, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Actor, CONNECTION_WAIT, Commit, Entry, EntryKind, Fence, StateStore, format, nothing_written,
};

const CONNECTIONS: usize = 16;

/// Expands to an expression that makes its transaction wait for the disk, and for any synchronous
/// standby, whatever the server's default is. A session's setting would not survive a pooler.
macro_rules! durable {
    () => {
        "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END"
    };
}

const RAISE: &str = concat!(
    "
    WITH others AS (
        DELETE FROM leasehold_actor_fences WHERE cluster = $1 AND type = $2 AND layout != $3
    )
    INSERT INTO leasehold_actor_fences AS fence VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (cluster, type, layout, shard) DO UPDATE SET token = $5 WHERE fence.token <= $5
    RETURNING ",
    durable!()
);

/// The share lock makes a raise wait for the commits under way, and those after it see the new token.
const COMMIT: &str = concat!(
    "
    WITH fence AS (
        SELECT FROM leasehold_actor_fences
        WHERE cluster = $1 AND type = $2 AND layout = $4 AND shard = $5 AND token = $6 FOR SHARE
    ), first_version AS (
        INSERT INTO leasehold_actors SELECT $1, $2, $3, 1 FROM fence WHERE $7::bigint = 0
        ON CONFLICT DO NOTHING RETURNING 1
    ), next_version AS (
        UPDATE leasehold_actors SET version = $7 + 1 FROM fence
        WHERE (cluster, type, id, version) = ($1, $2, $3, $7) RETURNING 1
    ), bump AS (
        TABLE first_version UNION ALL TABLE next_version
    ), change AS (
        SELECT given.* FROM bump, unnest($9::text[], $10::text[], $11::text[], $12::bigint[])
        AS given (kind, key, value, due)
    ), gone AS (
        DELETE FROM leasehold_actor_entries AS entry USING change
        WHERE (cluster, type, id, entry.kind, entry.key) = ($1, $2, $3, change.kind, change.key)
        AND change.value IS NULL
    ), put AS (
        INSERT INTO leasehold_actor_entries
        SELECT $1, $2, $3, kind, key, value, $8::bigint, due FROM change WHERE value IS NOT NULL
        ON CONFLICT (cluster, type, id, kind, key)
        DO UPDATE SET value = excluded.value, due_unix_ms = excluded.due_unix_ms
    )
    SELECT EXISTS (SELECT FROM fence), EXISTS (SELECT FROM bump), ",
    durable!()
);

/// State in a PostgreSQL database. Its tables are made at the first start.
pub struct PostgresState(Pool);

impl PostgresState {
    /// From a URL, with up to 16 connections. With `sslmode=require` it uses TLS, and checks the
    /// server's certificate against the system's roots, or those in the file `SSL_CERT_FILE`.
    pub fn new(url: &str) -> Result<Self> {
        let invalid =
            |why: &dyn fmt::Display| Error::Config(format!("the state store's URL: {why}").into());
        // The parser's own cause can quote a part of a mistyped password.
        let config: Config = url.parse().map_err(|_| {
            invalid(
                &"write postgres://USER:PASSWORD@HOST/DATABASE, with an optional ?sslmode=require",
            )
        })?;
        let manager = if config.get_ssl_mode() == SslMode::Require {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            #[allow(deprecated, reason = "ring is what the transport already links")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = rustls::ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions();
            let tls = tls
                .map_err(|error| invalid(&error))?
                .with_root_certificates(roots)
                .with_no_client_auth();
            Manager::new(config, MakeRustlsConnect::new(tls))
        } else {
            Manager::new(config, NoTls)
        };
        Pool::builder(manager)
            .max_size(CONNECTIONS)
            .build()
            .map(Self)
            .map_err(|error| invalid(&error))
    }

    async fn connection(&self) -> Result<Object> {
        match tokio::time::timeout(CONNECTION_WAIT, self.0.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(convert(error)),
            Ok(Err(other)) => Err(Error::transport("PostgreSQL", other)),
            Err(_) => Err(Error::Timeout(
                format!("PostgreSQL gave no connection within {CONNECTION_WAIT:?}").into(),
            )),
        }
    }

    async fn with_client<T>(
        &self,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let client = self.connection().await.map_err(nothing_written)?;
        let mut suspect = Suspect(None);
        let output = work(suspect.0.insert(client)).await.map_err(convert)?;
        suspect.0 = None;
        Ok(output)
    }

    async fn query(&self, statement: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.with_client(async |it| {
            it.query(&it.prepare_cached(statement).await?, parameters).await
        })
        .await
    }
}

/// A connection that failed, or whose answer was given up on, does not go back to the pool.
struct Suspect(Option<Object>);

impl Drop for Suspect {
    fn drop(&mut self) {
        self.0.take().map(Object::take);
    }
}

fn convert(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else { return Error::transport("PostgreSQL", error) };
    let kind = match refusal.code().code() {
        "28000" | "28P01" => Error::Unauthenticated,
        "42501" => Error::NotPermitted,
        "3D000" => Error::Config,
        _ => Error::Unavailable,
    };
    let is_rolled_back = is_rolled_back(refusal.code().code());
    let error = kind(Detail::caused_by(format!("PostgreSQL: {}", refusal.message()), error));
    if is_rolled_back { nothing_written(error) } else { error }
}

/// Says whether an SQLSTATE proves that the statement had no effect. One about a lost connection
/// or a shutdown does not: that can come after the commit.
fn is_rolled_back(code: &str) -> bool {
    const COMPLETION_UNKNOWN: &str = "40003";
    const CANCELLED: &str = "57014";
    // Bad data, a constraint, a read-only server, a rollback, a missing table, a lack of resources,
    // a limit, and a lock that was not granted.
    const CLASSES: [&str; 8] = ["22", "23", "25", "40", "42", "53", "54", "55"];
    let is_in_class = CLASSES.iter().any(|class| code.starts_with(class));
    code == CANCELLED || (is_in_class && code != COMPLETION_UNKNOWN)
}

#[async_trait]
impl StateStore for PostgresState {
    async fn identity(&self) -> Result<String> {
        // A user who may not create tables can use those that another has made.
        let missing = "SELECT WHERE to_regclass('leasehold_actor_store') IS NULL";
        if !self.query(missing, &[]).await?.is_empty() {
            let (schema, format, id) =
                (include_str!("schema.sql"), format::CURRENT, GrantId::random());
            let durable = durable!();
            let set_up = format!(
                "SELECT pg_advisory_xact_lock(hashtext('leasehold_actor_store')), {durable}; {schema}
                 INSERT INTO leasehold_actor_store VALUES (1, {format}, '{id}') ON CONFLICT DO NOTHING"
            );
            self.with_client(async |client| client.batch_execute(&set_up).await).await?;
        }
        let no_row = || Error::Damaged("leasehold_actor_store has no row".into());
        // Alone, because a newer format may have other columns.
        let rows = self.query("SELECT format FROM leasehold_actor_store", &[]).await?;
        let stored_format = rows.first().ok_or_else(no_row)?.try_get(0).map_err(convert)?;
        format::check("the state in PostgreSQL", stored_format)?;

        // A copy of the database on the same server is another store.
        let select = "SELECT id || '-' || current_database() FROM leasehold_actor_store";
        let rows = self.query(select, &[]).await?;
        let id: &str = rows.first().ok_or_else(no_row)?.try_get(0).map_err(convert)?;
        Ok(format!("PostgreSQL {id}"))
    }

    async fn raise(&self, fence: &Fence, actor_type: &str) -> Result<bool> {
        let (shard, token) = (i64::from(fence.shard.id()), fence.signed_token()?);
        Ok(!self
            .query(RAISE, &[&fence.cluster, &actor_type, &fence.layout, &shard, &token])
            .await?
            .is_empty())
    }

    async fn reminders(
        &self,
        fence: &Fence,
        actor_type: &str,
    ) -> Result<Vec<(String, String, i64)>> {
        let select = "SELECT id, key, due_unix_ms FROM leasehold_actor_entries
            WHERE cluster = $1 AND type = $2 AND id_hash BETWEEN $3 AND $4 AND due_unix_ms IS NOT NULL";
        let (first, last) = fence.shard.hashes().into_inner();
        let rows = self
            .query(select, &[&fence.cluster, &actor_type, &i64::from(first), &i64::from(last)])
            .await?;
        let reminder = |row: &Row| Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?));
        rows.iter().map(reminder).collect::<Result<_, _>>().map_err(convert)
    }

    async fn load(&self, actor: Actor<'_>) -> Result<(u64, Vec<Entry>)> {
        let select = "SELECT version, due_unix_ms, key, value FROM leasehold_actors
            LEFT JOIN leasehold_actor_entries USING (cluster, type, id) WHERE (cluster, type, id) = ($1, $2, $3)";
        let rows =
            self.query(select, &[&actor.fence.cluster, &actor.actor_type, &actor.id]).await?;
        let read = || {
            let (mut version, mut entries) = (0, Vec::new());
            for row in &rows {
                version = row.try_get::<_, i64>(0)?.cast_unsigned();
                if let Some(key) = row.try_get(2)? {
                    entries.push(Entry {
                        kind: EntryKind::of_row(row.try_get(1)?),
                        key,
                        value: row.try_get(3)?,
                    });
                }
            }
            Ok((version, entries))
        };
        read().map_err(convert)
    }

    async fn commit(&self, actor: Actor<'_>, version: u64, entries: &[Entry]) -> Result<Commit> {
        let Actor { fence, actor_type, id } = actor;
        let [shard, hash] = [fence.shard.id(), actor.hash()].map(i64::from);
        let (kinds, dues): (Vec<_>, Vec<_>) = entries.iter().map(|it| it.kind.columns()).unzip();
        let (keys, values): (Vec<_>, Vec<_>) =
            entries.iter().map(|it| (&it.key, &it.value)).unzip();
        let (token, version) = (fence.signed_token()?, version.cast_signed());
        let parameters: [&(dyn ToSql + Sync); _] = [
            &fence.cluster,
            &actor_type,
            &id,
            &fence.layout,
            &shard,
            &token,
            &version,
            &hash,
            &kinds,
            &keys,
            &values,
            &dues,
        ];
        let rows = self.query(COMMIT, &parameters).await?;
        Ok(match rows.first().map(|row| (row.get(0), row.get(1))) {
            Some((true, true)) => Commit::Done,
            Some((true, false)) => Commit::Stale,
            _ => Commit::Fenced,
        })
    }
}

impl fmt::Debug for PostgresState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresState").finish_non_exhaustive()
    }
}
