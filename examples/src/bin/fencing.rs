//! A resource that rejects a stale fencing token.
//!
//! `cargo run --bin fencing`
//!
//! No lease can stop a process that pauses between its check and its write. The resource can.

use leasehold::{FencingToken, MemoryStore};
use rusqlite::Connection;

/// The comparison and the write are one statement. As two, they would have the same gap again.
fn write(
    db: &Connection,
    token: FencingToken,
    text: &str,
) -> Result<(), Box<dyn std::error::Error>> {
    let fenced = "UPDATE report SET text = ?2, token = ?1 WHERE token <= ?1";
    let changed = db.execute(fenced, (i64::try_from(token.get())?, text))?;
    println!(
        "token {token} writes {text:?}: {}",
        if changed == 1 { "accepted" } else { "rejected" }
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = Connection::open_in_memory()?;
    db.execute_batch("CREATE TABLE report (text, token); INSERT INTO report VALUES ('', 0)")?;
    let store = MemoryStore::new();
    let lease = |owner| store.provider("jobs").get_lease("report", "jobs", owner);

    let a = lease("a")?.hold().await?;
    write(&db, a.token()?, "draft by a")?;

    // Here `a` pauses, for so long that its lease goes to `b`.
    store.lose("report");
    let b = lease("b")?.hold().await?;
    write(&db, b.token()?, "final by b")?;

    write(&db, a.token()?, "late draft by a")?;
    let text: String = db.query_one("SELECT text FROM report", [], |row| row.get(0))?;
    println!("the report says {text:?}");
    Ok(())
}
