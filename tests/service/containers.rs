//! The server under `deploy/seccomp.json`, loaded by libseccomp as a container runtime would.

use std::process::Command;

use crate::support::*;

/// Debian's Python, which has the package `python3-seccomp`.
const PYTHON: &str = "/usr/bin/python3";
const LOADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/support/with_seccomp.py");
const PROFILE: &str = include_str!("../../deploy/seccomp.json");

fn site_under(profile: &str) -> Option<Site> {
    if !Command::new(PYTHON).args(["-c", "import seccomp"]).output().is_ok_and(|output| output.status.success()) {
        environment::skip("python3-seccomp is not installed");
        return None;
    }
    let mut site = Site::new();
    site.write("seccomp.json", profile);
    site.launcher(&[PYTHON, LOADER, "seccomp.json"]).auto_approve();
    (shell_works("bubblewrap") && shell_works("landlock")).then_some(site)
}

fn assert_commands_run(mut site: Site, isolation: &str) {
    let command = "git init -q . && python3 -c 'import asyncio; print(asyncio.run(asyncio.to_thread(pow, 2, 5)))' > a \
                   && git add a && git commit -qm a && tar c a | gzip | tar xzO";
    let server = site.replies([execute(command), say("Done.")]).start();
    assert_eq!(server.get("/agents/tester").json()["sandbox"]["isolation"], isolation);
    assert_eq!(results(&server.history(&server.run("Go.")))[0]["content"], "32\n[Exit code 0]");
    assert_eq!(server.terminate().code, Some(0));
}

#[test]
fn bubblewrap_works_under_the_profile() {
    let Some(site) = site_under(PROFILE) else { return };
    assert_commands_run(site, "bubblewrap");
}

#[test]
fn a_listed_host_is_reached_under_the_profile() {
    let Some(mut site) = site_under(PROFILE) else { return };
    let url = publish(200, json!("reached"));
    let command = format!("python3 -c 'import urllib.request as r; print(r.urlopen(\"{url}\").read().decode())'");
    site.agent(json!({"sandbox": {"network": [url.split('/').nth(2)]}}));
    let server = site.replies([execute(&command), say("Done.")]).start();
    assert_eq!(results(&server.history(&server.run("Go.")))[0]["content"], "\"reached\"\n[Exit code 0]");
}

#[test]
fn where_mounting_is_refused_auto_takes_landlock() {
    let Some(site) = site_under(&PROFILE.replace("\"mount\", ", "")) else { return };
    assert_commands_run(site, "landlock");
}

#[test]
fn where_no_tier_works_a_hooks_command_stops_the_start() {
    let profile = PROFILE.replace("\"mount\", ", "").replace("landlock_create_ruleset", "getpid");
    let Some(mut site) = site_under(&profile) else { return };
    for point in ["before_tool", "before_stop"] {
        let refusal = site.agent(json!({"hooks": {point: [{"command": ["true"]}]}})).refusal();
        assert_contains(&refusal, &format!("hooks.{point}.command: this needs a sandbox"));
    }
}

/// Like Docker's default profile, this one allows neither namespaces nor `pidfd_getfd`.
#[test]
fn in_a_default_container_commands_have_servers_shared_memory_and_a_list_of_hosts() {
    let profile = PROFILE.replace(r#", "unshare", "setns", "mount", "umount2", "pivot_root""#, "");
    assert!(!profile.contains("\"unshare\"") && !profile.contains("pidfd_getfd"));
    let Some(mut site) = site_under(&profile) else { return };
    let url = publish(200, json!("reached"));
    let command = format!(
        "python3 -c 'import multiprocessing, socket, urllib.request
server = socket.create_server((\"localhost\", 3000)); socket.create_connection((\"localhost\", 3000))
print(multiprocessing.Pool(1).map(abs, [-1]), urllib.request.urlopen(\"{url}\").read().decode())'"
    );
    site.agent(json!({"sandbox": {"network": [url.split('/').nth(2)]}}));
    let server = site.replies([execute(&command), say("Done.")]).start();
    assert_eq!(server.get("/agents/tester").json()["sandbox"]["isolation"], "landlock");
    assert_eq!(results(&server.history(&server.run("Go.")))[0]["content"], "[1] \"reached\"\n[Exit code 0]");
}

#[test]
fn where_mounting_is_refused_a_server_that_must_use_bubblewrap_exits_with_the_cause() {
    let Some(mut site) = site_under(&PROFILE.replace("\"mount\", ", "")) else { return };
    let refusal = site.agent(json!({"sandbox": {"isolation": "bubblewrap"}})).refusal();
    assert_contains(&refusal, "bubblewrap is unavailable: bwrap: ");
}
