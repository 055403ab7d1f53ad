//! Reads a crate's files, and notes what each module defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, UseTree};

/// The segments of a path, such as `["crate", "config", "Block"]`.
pub(crate) type Segments = Vec<String>;

/// A crate's modules by their paths. The root's path is empty.
pub(crate) type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) file: PathBuf,
    /// The names of its items, other than modules.
    pub(crate) definitions: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub(crate) aliases: BTreeMap<String, Segments>,
    /// The path before each `::*`.
    pub(crate) globs: Vec<Segments>,
    /// The paths in its `use` items.
    pub(crate) used_paths: BTreeSet<Segments>,
    /// Every other path in its code.
    pub(crate) inline_paths: BTreeSet<Segments>,
    children: Vec<ItemMod>,
}

pub(crate) fn read_crate(root_file: &Path) -> Modules {
    let mut modules = Modules::new();
    let folder = root_file.parent().unwrap();
    read_module(&mut modules, Vec::new(), root_file, folder, &parse(root_file));
    modules
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}")).items
}

/// Adds a module and all below it. `folder` is where its children's files are.
fn read_module(modules: &mut Modules, path: Segments, file: &Path, folder: &Path, items: &[Item]) {
    let mut module = Module { file: file.to_owned(), ..Module::default() };
    for item in items {
        module.definitions.extend(defined_name(item).map(Ident::to_string));
        module.visit_item(item);
    }

    for child in std::mem::take(&mut module.children) {
        let name = child.ident.to_string();
        let folder = folder.join(&name);
        let path = joined(&path, &name);
        if let Some((_, items)) = &child.content {
            read_module(modules, path, file, &folder, items);
        } else {
            let flat_file = folder.with_extension("rs");
            let file = if flat_file.exists() { flat_file } else { folder.join("mod.rs") };
            read_module(modules, path, &file, &folder, &parse(&file));
        }
    }
    modules.insert(path, module);
}

pub(crate) fn joined(path: &[String], last: impl ToString) -> Segments {
    [path, &[last.to_string()]].concat()
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<Ident>().is_ok_and(|condition| condition == "test")
    })
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        match tree {
            UseTree::Path(tree) => self.add_use(&joined(prefix, &tree.ident), &tree.tree),
            UseTree::Name(tree) => self.add_alias(prefix, &tree.ident, None),
            UseTree::Rename(tree) => self.add_alias(prefix, &tree.ident, Some(&tree.rename)),
            UseTree::Glob(_) => {
                self.globs.push(prefix.to_vec());
                self.used_paths.insert(prefix.to_vec());
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree);
                }
            }
        }
    }

    fn add_alias(&mut self, prefix: &[String], last: &Ident, rename: Option<&Ident>) {
        let path = if last == "self" { prefix.to_vec() } else { joined(prefix, last) };
        let name = rename.map_or_else(|| path.last().unwrap().clone(), Ident::to_string);
        self.aliases.insert(name, path.clone());
        self.used_paths.insert(path);
    }

    /// Finds the paths among a macro's tokens, which have no grammar to parse them by.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => path.push(ident.to_string()),
                TokenTree::Ident(ident) => {
                    let finished = std::mem::replace(&mut path, vec![ident.to_string()]);
                    self.inline_paths.insert(finished);
                }
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            colons = 0;
        }
        self.inline_paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(item) if is_for_tests(&item.attrs) => {}
            Item::Use(item) if is_for_tests(&item.attrs) => {}
            Item::Impl(item) if is_for_tests(&item.attrs) => {}
            Item::Fn(item) if is_for_tests(&item.attrs) => {}
            Item::Mod(item) => self.children.push(item.clone()),
            Item::Use(item) => self.add_use(&[], &item.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|segment| segment.ident.to_string());
        self.inline_paths.insert(segments.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        // A macro's body is code of the module that calls it, and not of the one that defines it.
        if !call.path.is_ident("macro_rules") {
            self.add_paths_in(call.tokens.clone());
        }
        visit::visit_macro(self, call);
    }

    /// `pub(crate)` and `pub(super)` import nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
