//! `lease cluster`.

use std::collections::BTreeMap;

use leasehold::cluster::{Member, Overview, ShardHosts};
use serde_json::{Value, json};

use crate::exit::{Exit, Failure};
use crate::output::{Format, columns, print, print_json, printable};
use crate::store::Store;

const NO_HOST: &str = "(no host)";

pub(crate) async fn show(store: &Store, name: &str, format: Format) -> Result<Exit, Failure> {
    let overview = Overview::read(&store.inspector, name).await?;
    if overview.members.is_empty() {
        store.verify_location().await?;
    }
    match format {
        Format::Text => print(to_text(name, &overview))?,
        Format::Json => print_json(&to_json(name, &overview))?,
    }
    Ok(Exit::SUCCESS)
}

fn to_text(name: &str, overview: &Overview) -> String {
    let mut sections = Vec::new();
    if overview.members.is_empty() {
        sections.push(format!("the cluster {} has no members", printable(name)));
    } else {
        let heading = ["NODE", "VERSION", "ADDRESS", "ROLES", "STATE"];
        sections.push(columns(heading, overview.members.iter().map(member_row)));
    }
    if !overview.singletons.is_empty() {
        let rows = overview.singletons.iter().map(|(name, node)| {
            [printable(name), node.as_ref().map_or(NO_HOST.to_owned(), printable)]
        });
        sections.push(columns(["SINGLETON", "NODE"], rows));
    }
    for (kind, groups) in [("GROUP", &overview.groups), ("ACTOR TYPE", &overview.actor_types)] {
        if !groups.is_empty() {
            sections.push(columns([kind, "SHARDS", "NODE"], groups.iter().flat_map(shard_rows)));
        }
    }
    sections.join("\n\n")
}

fn member_row(member: &Member) -> [String; 5] {
    let mut state = Vec::new();
    if member.is_draining {
        state.push("draining".to_owned());
    }
    state.extend(member.problems.iter().map(|problem| format!("unhealthy: {problem}")));
    [
        printable(&member.id),
        or_dash(member.app_version.as_ref()),
        or_dash(member.address.as_ref()),
        or_dash(Some(member.roles.join(",")).filter(|roles| !roles.is_empty())),
        if state.is_empty() { "ready".to_owned() } else { printable(state.join("; ")) },
    ]
}

/// Returns a row for each holder, and one for the shards that have none.
fn shard_rows((name, hosts): (&String, &ShardHosts)) -> Vec<[String; 3]> {
    let row = |count: usize, node| [printable(name), format!("{count} of {}", hosts.shards), node];
    let mut rows: Vec<_> =
        hosts.by_holder.iter().map(|(node, shards)| row(shards.len(), printable(node))).collect();
    let free = (hosts.shards as usize).saturating_sub(hosts.held());
    if free > 0 {
        rows.push(row(free, NO_HOST.to_owned()));
    }
    rows
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| printable(value.to_string()))
}

fn to_json(name: &str, overview: &Overview) -> Value {
    let member = |member: &Member| {
        json!({
            "id": member.id.as_str(),
            "app_version": member.app_version.as_ref().map(ToString::to_string),
            "address": member.address,
            "roles": member.roles,
            "draining": member.is_draining,
            "problems": member.problems,
        })
    };
    let singletons =
        overview.singletons.iter().map(|(name, node)| (name, node.as_ref().map(|it| it.as_str())));
    json!({
        "name": name,
        "members": Vec::from_iter(overview.members.iter().map(member)),
        "singletons": BTreeMap::from_iter(singletons),
        "groups": groups_to_json(&overview.groups),
        "actor_types": groups_to_json(&overview.actor_types),
    })
}

fn groups_to_json(groups: &BTreeMap<String, ShardHosts>) -> Value {
    let group = |hosts: &ShardHosts| {
        let holders = hosts.by_holder.iter().map(|(node, shards)| (node.as_str(), shards));
        json!({"shards": hosts.shards, "holders": BTreeMap::from_iter(holders)})
    };
    groups.iter().map(|(name, hosts)| (name.clone(), group(hosts))).collect()
}
