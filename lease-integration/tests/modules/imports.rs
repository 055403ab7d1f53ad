//! Follows each path in a crate, through any re-exports, to the module that defines its item.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::source::{Modules, Segments, joined, read_crate};

/// One module's use of an item of another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Import {
    pub(crate) from: Segments,
    /// The module that defines the item.
    pub(crate) to: Segments,
    /// Whether the path leads through a `use` in the crate's root file.
    pub(crate) is_through_root: bool,
    from_file: PathBuf,
    to_file: PathBuf,
    written_as: String,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let [from, to] = [&self.from_file, &self.to_file]
            .map(|file| file.strip_prefix(workspace).unwrap_or(file).display());
        write!(f, "{from} imports `{}` from {to}", self.written_as)
    }
}

/// Returns every import between two modules of the crate with this root file.
pub(crate) fn imports_of(root_file: &Path) -> BTreeSet<Import> {
    let modules = read_crate(root_file);
    let mut imports = BTreeSet::new();
    for (from, module) in &modules {
        // A path that starts with an imported name adds nothing to the `use` of that name.
        let inline_paths = module.inline_paths.iter();
        let inline_paths = inline_paths
            .filter(|path| path.first().is_some_and(|first| !module.aliases.contains_key(first)));
        for path in inline_paths.chain(&module.used_paths) {
            let mut resolver = Resolver { modules: &modules, open_lookups: Vec::new() };
            let Some(found) = resolver.resolve(from, path) else { continue };
            if found.module != *from || found.is_through_root {
                imports.insert(Import {
                    from: from.clone(),
                    from_file: module.file.clone(),
                    to_file: modules[&found.module].file.clone(),
                    to: found.module,
                    is_through_root: found.is_through_root,
                    written_as: path.join("::"),
                });
            }
        }
    }
    imports
}

/// Where a path leads.
struct Found {
    /// The module that it names, or that defines what it names.
    module: Segments,
    is_module: bool,
    is_through_root: bool,
}

impl Found {
    fn module(module: &[String]) -> Self {
        Self { module: module.to_vec(), is_module: true, is_through_root: false }
    }

    fn item_in(module: &[String]) -> Self {
        Self { is_module: false, ..Self::module(module) }
    }
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The names that are being looked up, each with its module. Globs can lead back to one.
    open_lookups: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    /// Resolves a path that is written in `module`. Returns `None` if it starts outside the crate.
    fn resolve(&mut self, module: &[String], path: &[String]) -> Option<Found> {
        // A lone `self` is a method's receiver.
        if path == ["self"] {
            return None;
        }
        let mut found = Found::module(module);
        for (index, segment) in path.iter().enumerate() {
            let next = match segment.as_str() {
                "crate" => Found::module(&[]),
                "self" => continue,
                "super" => Found::module(found.module.split_last()?.1),
                name => match self.look_up(&found.module, name) {
                    Some(next) => next,
                    None if index == 0 => return None,
                    // A macro has defined it there, or it is re-exported from another crate.
                    None => Found::item_in(&found.module),
                },
            };
            let is_through_root = found.is_through_root || next.is_through_root;
            found = Found { is_through_root, ..next };
            // The rest names a variant or an associated item.
            if !found.is_module {
                break;
            }
        }
        Some(found)
    }

    fn look_up(&mut self, module: &[String], name: &str) -> Option<Found> {
        let child = joined(module, name);
        if self.modules.contains_key(&child) {
            return Some(Found::module(&child));
        }
        if self.modules[module].definitions.contains(name) {
            return Some(Found::item_in(module));
        }

        let lookup = (module.to_vec(), name.to_owned());
        if self.open_lookups.contains(&lookup) {
            return None;
        }
        self.open_lookups.push(lookup);
        let found = self.look_up_imported(module, name);
        self.open_lookups.pop();

        let mut found = found?;
        found.is_through_root |= module.is_empty();
        Some(found)
    }

    fn look_up_imported(&mut self, module: &[String], name: &str) -> Option<Found> {
        let source = &self.modules[module];
        if let Some(path) = source.aliases.get(name) {
            return self.resolve(module, path);
        }
        source.globs.iter().find_map(|glob| {
            let target = self.resolve(module, glob).filter(|target| target.is_module)?;
            self.look_up(&target.module, name)
        })
    }
}
