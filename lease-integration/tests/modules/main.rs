//! How the modules of each published crate may import each other.
//!
//! Code under `#[cfg(test)]` is free of these rules.

#![allow(clippy::unwrap_used)]

mod circles;
mod imports;
mod source;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lease_integration::Package;
use lease_testkit::servers::Scratch;

use self::circles::describe_circles;
use self::imports::{Import, imports_of};

/// The folders of `lease-core`. Each may import only from those before it.
const CORE_LAYERS: [&str; 7] =
    ["types", "config", "backend", "engine", "runtime", "api", "testing"];

/// Returns the root file of each library and program of a package.
fn root_files(package: Package) -> impl Iterator<Item = PathBuf> {
    let targets = package.targets.into_iter();
    targets.filter(|target| target.kind == ["lib"] || target.kind == ["bin"]).map(|it| it.src_path)
}

/// Describes each import that goes to a later layer, outside all layers, or through the root file.
fn describe_layer_violations(imports: &BTreeSet<Import>, layers: &[&str]) -> Vec<String> {
    let position = |folder: &String| layers.iter().position(|layer| layer == folder);
    let mut violations = Vec::new();
    for import in imports {
        // The root file may name anything.
        let Some(from) = import.from.first() else { continue };
        let Some(to) = import.to.first().filter(|_| !import.is_through_root) else {
            violations.push(format!("{import}, through the root file"));
            continue;
        };
        match (position(from), position(to)) {
            (Some(from), Some(to)) if to <= from => {}
            (Some(_), Some(_)) => violations.push(format!("{import}, which is a later layer")),
            _ => violations.push(format!("{import}, and one of the two is in no layer")),
        }
    }
    violations
}

#[test]
fn modules_import_each_other_in_no_circle() {
    let roots: Vec<_> = Package::published().into_iter().flat_map(root_files).collect();
    assert!(roots.len() >= 13, "{roots:?}");
    let circles: Vec<_> =
        roots.iter().flat_map(|root| describe_circles(&imports_of(root))).collect();
    assert!(circles.is_empty(), "\n{}", circles.join("\n"));
}

#[test]
fn each_layer_of_the_core_imports_only_from_earlier_ones() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let imports = imports_of(&workspace.join("lease-core/src/lib.rs"));
    assert!(!imports.is_empty());
    let violations = describe_layer_violations(&imports, &CORE_LAYERS);
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
}

/// Returns the imports of a crate that is this one file.
fn imports_of_sample(source: &str) -> BTreeSet<Import> {
    let folder = Scratch::new();
    std::fs::write(folder.join("lib.rs"), source).unwrap();
    imports_of(&folder.join("lib.rs"))
}

#[test]
fn circle_is_found_however_its_last_import_is_written() {
    let circles_with = |item: &str| {
        describe_circles(&imports_of_sample(&format!(
            "pub use a::A as Renamed;
             pub use a::*;
             mod a {{ mod inner {{ pub struct A(crate::b::B); }} pub use self::inner::A; }}
             mod b {{ pub struct B(crate::c::C); }}
             mod c {{ pub struct C; {item} }}"
        )))
    };
    for item in [
        "use crate::a::A;",
        "use super::{a::{self}};",
        "use crate::a::*;",
        "use crate::Renamed;",
        "use crate::A;",
        "use super::*; fn f(_: Renamed) {}",
        "fn f() { use crate::A; }",
        "fn f() { crate::Renamed::new(); }",
        "fn f() { assert!((super::a::A::new())); }",
        "#[cfg(feature = \"x\")] impl crate::A {}",
    ] {
        assert_eq!(circles_with(item).len(), 1, "{item}");
    }
    for item in ["", "use std::a::A;", "#[cfg(test)] mod tests { use crate::A; }"] {
        assert_eq!(circles_with(item), [""; 0], "{item}");
    }
}

#[test]
fn circle_is_found_inside_a_folder() {
    let source = "mod outer { mod a { use super::b::B; } mod b { use crate::outer::a::A; } }";
    assert_eq!(describe_circles(&imports_of_sample(source)).len(), 1);
}

#[test]
fn import_from_a_later_layer_or_through_the_root_is_found() {
    let violations = |low: &str, high: &str| {
        let imports = imports_of_sample(&format!(
            "pub use low::Low;
             mod low {{ pub struct Low; {low} }}
             mod high {{ pub struct High; {high} }}
             mod stray {{ pub struct Stray; }}"
        ));
        describe_layer_violations(&imports, &["low", "high"]).len()
    };
    assert_eq!(violations("", "use crate::low::Low;"), 0);
    assert_eq!(violations("use crate::high::High;", ""), 1);
    assert_eq!(violations("", "use crate::Low;"), 1);
    assert_eq!(violations("", "use crate::stray::Stray;"), 1);
}
