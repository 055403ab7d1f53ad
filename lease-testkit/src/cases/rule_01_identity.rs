use lease_core::Error;

use crate::Scene;

pub async fn one_name_is_one_lease_on_every_node(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    a.acquire().await;
    assert!(b.is_refused().await, "two nodes hold one name");
    assert!(a.get("job", "a").check_lease(), "the same name and owner gave another instance");
}

pub async fn similar_names_are_separate_leases(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.node("b").await;
    let short = [
        "jobs", "jobs/1", "jobs/", "/jobs", "jobs%2F1", "Jobs", "jobs ", "a.b", "a_b", "a-b",
        "a%b", "a*", ".", "..", "报告", "\u{e9}", "e\u{301}", "a", "a\0", "a\0b", "a\nb", "{a}",
        "'\"\\", "1", "01", "1.0",
    ];
    let long = [64, 254, 512].map(|length| ["a", "b"].map(|last| "x".repeat(length - 1) + last));
    let names: Vec<_> =
        short.into_iter().chain(long.iter().flatten().map(String::as_str)).collect();

    // Each has its own owner, or a collision would pass for that owner's restart.
    for (index, name) in names.iter().enumerate() {
        let acquired = a.get(name, &format!("a{index}")).acquire().await.unwrap();
        assert!(acquired, "{name:?} collides with another name");
    }
    for name in names {
        assert!(
            !b.get(name, "b").acquire().await.unwrap(),
            "{name:?} is another lease on another node"
        );
    }
}

pub async fn owners_and_names_are_any_text(scene: &Scene) {
    let a = scene.lasting_node("a").await;
    let b = scene.lasting_node("b").await;
    let name = "报".repeat(170);
    let owner = format!("\"'\\\0\n${{x}} 节点 {}", "o".repeat(480));
    let holder = a.get(&name, &format!("{owner}1"));
    assert!(holder.acquire().await.unwrap());
    let rival = b.get(&name, &format!("{owner}2"));
    assert!(!rival.acquire().await.unwrap(), "owners that differ in the last byte count as one");
    assert!(holder.release().await.unwrap());
    assert!(rival.acquire().await.unwrap());
}

pub async fn names_outside_the_limits_are_refused_at_once(scene: &Scene) {
    let a = scene.node("a").await;
    let too_long = "x".repeat(513);
    for (name, owner) in [("", "a"), ("job", ""), (&too_long, "a"), ("job", &too_long)] {
        let refused = a.provider.get_lease(name, crate::scene::BLOCK, owner);
        assert!(matches!(refused, Err(Error::InvalidInput(_))), "{refused:?}");
    }
}
