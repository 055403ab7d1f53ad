//! A consumer that processes each message once, even if it pauses for longer than its lease lasts.
//!
//! `cargo run --bin fencing`
//!
//! No lease can stop a process that pauses between its check and its write. The database can: it
//! keeps the newest holder's fencing token, and refuses a write with any other.

use std::error::Error;

use leasehold::{LeaseGuard, MemoryStore};
use rusqlite::{Connection, OptionalExtension};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SCHEMA: &str = "
    CREATE TABLE consumer (token INTEGER NOT NULL, last_message INTEGER NOT NULL);
    CREATE TABLE processed (message INTEGER NOT NULL, worker TEXT NOT NULL);
    INSERT INTO consumer VALUES (0, 0);
";

struct Consumer {
    name: &'static str,
    token: i64,
    next_message: i64,
}

impl Consumer {
    /// Raises the token, and only then reads where to go on.
    ///
    /// If it read first, the old holder could still process that message, and so both would.
    fn take_over(db: &Connection, name: &'static str, guard: &LeaseGuard) -> Result<Self> {
        let token = i64::try_from(guard.token()?.get())?;
        let raise = "UPDATE consumer SET token = ?1 WHERE token <= ?1 RETURNING last_message";
        let last_message: Option<i64> =
            db.query_one(raise, [token], |row| row.get(0)).optional()?;
        let next_message = last_message.ok_or("a later holder has taken over")? + 1;
        println!("{name} takes over with token {token}, at message {next_message}");
        Ok(Self { name, token, next_message })
    }

    /// Processes one message, unless a later holder has raised the token.
    fn process_next(&mut self, db: &mut Connection) -> Result<()> {
        let message = self.next_message;
        let transaction = db.transaction()?;
        // The comparison is part of the write. As a read of its own, it would leave the same gap.
        let advance = "UPDATE consumer SET last_message = ?2 WHERE token = ?1";
        if transaction.execute(advance, (self.token, message))? == 0 {
            println!("{} writes message {message}: rejected", self.name);
            return Ok(());
        }
        transaction.execute("INSERT INTO processed VALUES (?1, ?2)", (message, self.name))?;
        transaction.commit()?;
        println!("{} writes message {message}: accepted", self.name);
        self.next_message += 1;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut db = Connection::open_in_memory()?;
    db.execute_batch(SCHEMA)?;
    let store = MemoryStore::new();

    let guard_of_a = store.leases().lease("consumer")?.hold().await?;
    let mut a = Consumer::take_over(&db, "a", &guard_of_a)?;
    a.process_next(&mut db)?;

    // Here `a` pauses, for so long that its lease goes to `b`.
    store.lose("consumer");
    let guard_of_b = store.leases().lease("consumer")?.hold().await?;
    let mut b = Consumer::take_over(&db, "b", &guard_of_b)?;

    // `a` wakes at the worst moment: `b` has read its position, and has processed nothing yet.
    a.process_next(&mut db)?;
    b.process_next(&mut db)?;
    b.process_next(&mut db)?;

    let summary =
        "SELECT group_concat(message || ' by ' || worker, ', ' ORDER BY rowid) FROM processed";
    let processed: String = db.query_one(summary, [], |row| row.get(0))?;
    println!("processed: {processed}");
    Ok(())
}
