//! The last good content of files that are read for each new connection.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// Reads files that may be rotated, and keeps what each last gave. Clones share that.
///
/// A pipe, as the shell's `<(command)` makes, is read only once. A regular file is read each time,
/// and if that fails, as in the middle of a rotation, its last value stands.
pub struct FileCache<T>(Arc<Mutex<HashMap<PathBuf, Entry<T>>>>);

struct Entry<T> {
    value: T,
    is_regular_file: bool,
}

impl<T: Clone> FileCache<T> {
    /// Returns the value of the file at `path`, as `read` makes it.
    ///
    /// It fails only while the file has never given a value. Later errors are logged, so they must
    /// quote no secret.
    pub fn load<E: fmt::Display>(
        &self,
        path: &Path,
        read: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<T, E> {
        // Held during the read, or two readers would each get a part of a pipe.
        let mut entries = self.0.lock();
        let Some(entry) = entries.get_mut(path) else {
            let is_regular_file = path.is_file();
            let value = read(path)?;
            entries.insert(path.to_owned(), Entry { value: value.clone(), is_regular_file });
            return Ok(value);
        };
        if entry.is_regular_file {
            match read(path) {
                Ok(value) => entry.value = value,
                Err(problem) => tracing::warn!("{path:?} {problem}; using what it last held"),
            }
        }
        Ok(entry.value.clone())
    }
}

impl<T> Clone for FileCache<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Default for FileCache<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> fmt::Debug for FileCache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileCache").finish_non_exhaustive()
    }
}
