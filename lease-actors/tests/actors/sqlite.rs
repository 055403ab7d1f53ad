//! What is particular to state in a SQLite file.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use lease_actors::state::{Commit, SqliteState, StateStore};
use lease_core::{Error, Result};
use lease_testkit::servers::Scratch;

use crate::stores::{actor, fence};

const FILES: [&str; 3] = ["state.db", "state.db-wal", "state.db-shm"];

/// Opens a store that is ready for its first commit.
async fn open(path: &Path) -> SqliteState {
    let store = SqliteState::new(path).unwrap();
    store.identity().await.unwrap();
    assert!(store.raise(&fence("a", 1), "script").await.unwrap());
    store
}

async fn first_commit(store: &SqliteState) -> Result<Commit> {
    store.commit(actor(&fence("a", 1)), 0, &[]).await
}

fn assert_unsafe<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Unsafe(_)) && error.to_string().contains(cause), "{error}");
}

#[tokio::test]
async fn file_with_two_names_is_refused() {
    let folder = Scratch::new();
    drop(open(&folder.join("state.db")).await);
    fs::hard_link(folder.join("state.db"), folder.join("twin.db")).unwrap();
    let twin = SqliteState::new(folder.join("twin.db")).unwrap();
    assert_unsafe(twin.identity().await, "hard link");
}

#[tokio::test]
async fn symbolic_link_leads_to_the_same_store() {
    let folder = Scratch::new();
    symlink(folder.join("state.db"), folder.join("link.db")).unwrap();
    let linked = open(&folder.join("link.db")).await;
    let direct = open(&folder.join("state.db")).await;
    assert_eq!(linked.identity().await.unwrap(), direct.identity().await.unwrap());
    assert_eq!(first_commit(&linked).await.unwrap(), Commit::Done);
    assert_eq!(first_commit(&direct).await.unwrap(), Commit::Stale);
}

#[tokio::test]
async fn nothing_is_acknowledged_while_the_folder_is_swapped_for_a_copy() {
    let folder = Scratch::new();
    let live = folder.join("live");
    fs::create_dir(&live).unwrap();
    let store = open(&live.join("state.db")).await;

    let original = folder.join("original");
    fs::rename(&live, &original).unwrap();
    fs::create_dir(&live).unwrap();
    for file in FILES {
        fs::copy(original.join(file), live.join(file)).unwrap();
    }
    assert_unsafe(first_commit(&store).await, "replaced");
    assert_unsafe(store.load(actor(&fence("a", 1))).await, "replaced");

    fs::remove_dir_all(&live).unwrap();
    fs::rename(&original, &live).unwrap();
    assert_eq!(first_commit(&store).await.unwrap(), Commit::Done);
}

#[tokio::test]
async fn nothing_is_acknowledged_after_one_of_the_files_is_deleted() {
    for file in FILES {
        let folder = Scratch::new();
        let store = open(&folder.join("state.db")).await;
        fs::remove_file(folder.join(file)).unwrap();
        assert_unsafe(first_commit(&store).await, file);
        assert!(!folder.join(file).exists());
    }
}

#[tokio::test]
async fn new_files_are_for_their_owner_alone() {
    let folder = Scratch::new();
    let _store = open(&folder.join("state.db")).await;
    for file in FILES {
        let mode = fs::metadata(folder.join(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
}

#[tokio::test]
async fn file_that_exists_keeps_its_mode() {
    let folder = Scratch::new();
    let path = folder.join("state.db");
    fs::write(&path, "").unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o660)).unwrap();
    let _store = open(&path).await;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
}
