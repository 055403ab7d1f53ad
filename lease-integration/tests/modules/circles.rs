//! Finds circles among sibling modules. A module counts together with all below it.

use std::collections::{BTreeMap, BTreeSet};

use crate::imports::Import;

type ModulePath<'a> = &'a [String];

/// The imports from one sibling to another.
type Edges<'a> = BTreeMap<(ModulePath<'a>, ModulePath<'a>), Vec<&'a Import>>;

/// Describes each group of siblings that can all reach each other, with the imports among them.
pub(crate) fn describe_circles(imports: &BTreeSet<Import>) -> Vec<String> {
    let edges = edges_between_siblings(imports);
    let mut circles = BTreeMap::<_, String>::new();
    for ((from, to), imports) in &edges {
        let reachable = reachable_from(to, &edges);
        if !reachable.contains(from) {
            continue;
        }
        let members = reachable.into_iter().filter(|it| reachable_from(it, &edges).contains(from));
        let names: Vec<_> = members.map(|member| member.join("::")).collect();
        let lines = circles.entry(names.join(", ")).or_default();
        for import in imports {
            *lines += &format!("    {} -> {}: {import}\n", from.join("::"), to.join("::"));
        }
    }
    circles.into_iter().map(|(names, lines)| format!("a circle of {names}:\n{lines}")).collect()
}

/// Lifts each import to the two siblings that contain its ends. An import between a module and one
/// below it has none.
fn edges_between_siblings(imports: &BTreeSet<Import>) -> Edges<'_> {
    let mut edges = Edges::new();
    for import in imports {
        let mut segments = import.from.iter().zip(&import.to);
        if let Some(depth) = segments.position(|(from, to)| from != to) {
            let siblings = (&import.from[..=depth], &import.to[..=depth]);
            edges.entry(siblings).or_default().push(import);
        }
    }
    edges
}

/// Returns `start`, and every module that it imports directly or through others.
fn reachable_from<'a>(start: ModulePath<'a>, edges: &Edges<'a>) -> BTreeSet<ModulePath<'a>> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        if reached.insert(module) {
            pending.extend(edges.keys().filter(|(from, _)| *from == module).map(|(_, to)| *to));
        }
    }
    reached
}
