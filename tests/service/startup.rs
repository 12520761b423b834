//! Settings with which `serve` exits before it listens, and the defaults that keep it from that.

use crate::support::*;

#[test]
fn an_unknown_key_is_named_with_the_nearest_one() {
    let refusal = Site::new().agent(json!({"sandbox": {"timout": 5}})).refusal();
    assert_contains(&refusal, "agent.yaml:1: sandbox.timout: unknown key; did you mean `timeout`?");
}

#[test]
fn the_threads_folders_may_not_hold_the_agent_or_its_skills() {
    for folder in ["", "agent", "agent/skills"] {
        let mut site = Site::new();
        site.skill("notes", "Takes notes.", "Be brief.");
        assert_contains(&site.env("WORKSPACE_DIR", site.path(folder)).refusal(), "WORKSPACE_DIR");
    }
}

#[test]
fn no_folder_that_the_agent_sees_may_hold_the_data_directory() {
    let refusal = Site::new().agent(json!({"workspace": ".."})).refusal();
    assert_contains(&refusal, "agent.yaml: workspace: ");
    assert_contains(&refusal, "would show the agent the data directory");

    let mut site = Site::new();
    let refusal = site.env("READONLY_RESOURCE_ROOTS", site.path("")).refusal();
    assert_contains(&refusal, "READONLY_RESOURCE_ROOTS: ");
    assert_contains(&refusal, "would show the agent the data directory");
}

#[test]
fn a_server_without_keys_listens_only_on_loopback() {
    let exit = Site::new().holdfast(&["serve", "--listen", "0.0.0.0:0"]).exit();
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, "--listen: 0.0.0.0:0 is not a loopback address");
}

#[test]
fn an_address_in_use_is_named() {
    let site = Site::new();
    let first = site.start();
    let address = first.url.trim_start_matches("http://");
    let exit = site.holdfast(&["serve", "--listen", address]).exit();
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, &format!("cannot listen on {address}"));
}

#[test]
fn the_agent_files_for_deployment_take_the_default_model_and_fail_without_one() {
    for text in [include_str!("../../deploy/agent/agent.yaml"), include_str!("../../deploy/kubernetes/base/agent.yaml")]
    {
        let mut site = Site::new();
        site.write("agent/agent.yaml", text);
        assert_contains(&site.refusal(), "model: is missing");
        let server = site.env("HOLDFAST_MODEL", "scripted:agent/script.json").start();
        assert_fields(&server.run("Go."), json!({"agent": "deep_agent", "output": "Done."}));
    }
}
