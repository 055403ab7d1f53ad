//! A case that is written and not listed in `conformance!` would never run anywhere.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// Returns each public function of `src/cases`, as `module::function`.
fn written_cases() -> BTreeSet<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/cases");
    let mut cases = BTreeSet::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().display();
        let file = syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap();
        for item in file.items {
            if let syn::Item::Fn(function) = item
                && matches!(function.vis, syn::Visibility::Public(_))
            {
                cases.insert(format!("{module}::{}", function.sig.ident));
            }
        }
    }
    cases
}

/// Returns the tests that this very program has for the in-memory store, in the same form.
fn generated_tests() -> BTreeSet<String> {
    let this_program = std::env::current_exe().unwrap();
    let output = Command::new(this_program).args(["--list", "--format=terse"]).output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let tests = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    tests.filter_map(|test| test.strip_prefix("memory::suite::")).map(String::from).collect()
}

#[test]
fn every_case_becomes_a_test() {
    let written = written_cases();
    assert!(written.len() >= 15);
    assert_eq!(written, generated_tests());
}
