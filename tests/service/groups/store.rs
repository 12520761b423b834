//! A team's part of the store, which is named by trusted context.

use super::{as_user, put_json, set_keys, team_site};
use crate::support::*;

fn mounts(namespaces: &[Value]) -> Value {
    let mount = |(index, namespace)| (format!("/m{index}"), json!({"store": namespace}));
    json!({"mounts": namespaces.iter().enumerate().map(mount).collect::<Value>()})
}

fn put_item(server: &Server, user: &str, namespace: &[&str]) -> u16 {
    put_json(as_user(server, user), "/store/items", json!({"namespace": namespace, "key": "k", "value": {}})).status
}

fn search(server: &Server, user: &str, prefix: &[&str]) -> Reply {
    as_user(server, user).post("/store/search", json!({"namespace_prefix": prefix}))
}

#[test]
fn a_team_shares_a_mount_until_a_member_leaves() {
    let mut site = team_site(Site::new());
    let server = site.agent(mounts(&[json!(["teams", "{context.tenant}"])])).start();
    let file = "/threads/main/files/m0/notes";
    as_user(&server, "ann").run("Say.");
    server.put(file, "Ours.").text();
    as_user(&server, "amy").run("Say.");
    assert_eq!(server.get(file).text(), "Ours.");
    let start = json!({"input": "Say.", "thread_id": THREAD, "context": {"tenant": "acme"}});
    server.settle(&as_user(&server, "gus").post("/executions", start).json());
    server.get(file).assert_problem(404, "not_found");

    assert_eq!(column(list(&search(&server, "amy", &["teams", "acme"]).json()["items"]), "key"), ["/notes"]);
    assert_eq!(put_item(&server, "amy", &["teams", "acme", "below"]), 204);
    for (user, namespace) in [("gus", &["teams", "acme"][..]), ("bob", &["teams", "acme"]), ("amy", &["teams"])] {
        assert_eq!([put_item(&server, user, namespace), search(&server, user, namespace).status], [403, 403]);
    }
    server.terminate();

    set_keys(&mut site, "");
    let server = site.start();
    assert!((400..500).contains(&as_user(&server, "ann").get(file).status));
    assert_eq!(search(&server, "ann", &["teams", "acme"]).status, 403);
}

#[test]
fn a_teams_namespace_does_not_open_what_its_members_keep_below_it() {
    let mut site = team_site(Site::new());
    let namespaces = [
        json!(["teams", "{context.tenant}"]),
        json!(["teams", "{context.tenant}", "private", "{context.user_id}"]),
        json!(["projects", "{context.tenant}", "{context.project}"]),
    ];
    let server = site.agent(mounts(&namespaces)).start();
    for (namespace, statuses) in [
        (&["teams", "acme"][..], [204, 403]),
        (&["teams", "acme", "shared"], [204, 200]),
        (&["teams", "acme", "private", "amy"], [204, 200]),
        (&["teams", "acme", "private", "ann"], [403, 403]),
        (&["projects", "acme", "any"], [204, 200]),
        (&["projects", "globex", "any"], [403, 403]),
    ] {
        let found = [put_item(&server, "amy", namespace), search(&server, "amy", namespace).status];
        assert_eq!(found, statuses, "{namespace:?}");
    }
}

#[test]
fn the_namespace_of_an_agent_that_is_for_others_stays_closed() {
    let mut site = team_site(Site::new());
    site.agent(mounts(&[json!(["books", "{context.tenant}"])])).agent(json!({"access": {"groups": ["finance"]}}));
    let server = site.start();
    assert_eq!(["ann", "amy"].map(|user| put_item(&server, user, &["books", "acme"])), [204, 403]);
}
