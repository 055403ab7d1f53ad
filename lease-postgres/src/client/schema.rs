//! The setting `schema`.

use std::fmt;

use lease_core::Result;

use super::parameters::bad_value;

/// The server would cut a longer name short.
const MAX_BYTES: usize = 63;

/// The name of a schema. It is displayed in quotes, as SQL takes it.
#[derive(Clone, Debug)]
pub struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        if !(1..=MAX_BYTES).contains(&name.len()) {
            return Err(bad_value("schema", &format!("must have 1 to {MAX_BYTES} bytes")));
        }
        // These would give each user, or each connection, a store of its own.
        if name == "$user" || name.starts_with("pg_") {
            return Err(bad_value("schema", "cannot be $user, or start with pg_"));
        }
        Ok(Self(name.to_owned()))
    }

    /// Puts the schema, and a dot, in place of each `{schema}` in a statement.
    pub fn qualify(&self, statement: &str) -> String {
        statement.replace("{schema}", &format!("{self}."))
    }

    /// Returns statements after which the rest of their transaction creates its objects in this schema,
    /// while others that do so wait. They make the schema only if it is missing, since that takes a further right.
    pub fn enter(&self) -> String {
        // In hexadecimal, the name needs no quoting inside the block.
        let name = hex::encode(&self.0);
        format!(
            "SELECT pg_advisory_xact_lock(hashtext('leasehold'));
            SET LOCAL search_path = {self}, pg_temp;
            DO $$ DECLARE wanted text := convert_from(decode('{name}', 'hex'), 'UTF8'); BEGIN
                IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = wanted) THEN
                    EXECUTE format('CREATE SCHEMA %I', wanted);
                END IF;
            END $$;"
        )
    }

    /// Returns the channel of this schema's notifications, in quotes.
    pub(crate) fn channel(&self) -> String {
        Self(format!("leasehold_{}", self.0)).to_string()
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}
