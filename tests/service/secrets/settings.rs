//! Settings of `sandbox.secrets` with which a server does not start. No host here is looked up.

use super::fixture::{VALUE, secret_for, works};
use crate::support::*;

fn refusal(agent: Value, value: &str) -> String {
    let refusal = Site::new().env("TOKEN", value).agent(agent).refusal();
    assert!(!refusal.contains("dummy"), "{refusal}");
    refusal
}

#[test]
fn a_bad_entry_is_refused_with_its_cause() {
    let hosts = json!(["a.example"]);
    for (secrets, cause) in [
        (json!(["TOKEN"]), "sandbox.secrets: expected a map"),
        (json!({VALUE: {"hosts": hosts}}), "each key is the name of a variable"),
        (json!({"TOKEN": VALUE}), "the value comes from the server's variable"),
        (json!({"TOKEN": {}}), "sandbox.secrets.TOKEN.hosts: is missing"),
        (json!({"TOKEN": {"hosts": []}}), "names no host"),
        (json!({"TOKEN": {"hosts": ["public"]}}), "could send the value to anyone"),
        (json!({"TOKEN": {"hosts": ["b.example"]}}), "b.example is not in `sandbox.network`"),
        (json!({"TOKEN": {"hosts": ["a.example:8443"]}}), "a.example:8443 is not in `sandbox.network`"),
        (json!({"TOKEN": {"hosts": hosts, "headers": ["Host"]}}), "belongs to the proxy"),
        (json!({"TOKEN": {"hosts": hosts, "headers": ["a: b"]}}), "expected the name of a header"),
        (json!({"TZ": {"hosts": hosts}}), "also in `sandbox.env`"),
        (json!({"PATH": {"hosts": hosts}}), "the sandbox sets this variable itself"),
    ] {
        let agent = json!({"sandbox": {"network": hosts, "env": ["TZ"], "secrets": secrets}});
        assert_contains(&refusal(agent, VALUE), cause);
    }
}

#[test]
fn a_value_that_cannot_be_used_is_refused_and_the_longest_is_taken() {
    if !works("bubblewrap") {
        return;
    }
    let agent = json!({"sandbox": secret_for("a.example")});
    assert_contains(
        &Site::new().agent(agent.clone()).refusal(),
        "sandbox.secrets.TOKEN: the variable TOKEN is not set",
    );
    let longest = "dummy/+=".repeat(1024);
    for (value, cause) in [
        (" ", "is not set"),
        ("dummy", "from 8 to 8192 characters"),
        (&format!("{longest}x"), "from 8 to 8192 characters"),
        ("dummy\nsecond line", "holds a line break"),
    ] {
        assert_contains(&refusal(agent.clone(), value), cause);
    }
    Site::new().env("TOKEN", longest).agent(agent).start();
}

#[test]
fn a_subagent_can_only_narrow() {
    let parent = json!({"network": ["a.example", "b.example"], "secrets": {"TOKEN": {"hosts": ["a.example"]}}});
    for (sandbox, key) in [
        (json!({"secrets": {"OTHER": {"hosts": ["a.example"]}}}), "secrets"),
        (json!({"secrets": {"TOKEN": {"hosts": ["b.example"]}}}), "secrets"),
        (json!({"secrets": {"TOKEN": {"hosts": ["a.example"], "headers": ["X-Key"]}}}), "secrets"),
        (json!({"env": ["TOKEN"]}), "env"),
        (json!({"network": "public"}), "network"),
    ] {
        let agent = json!({"sandbox": parent, "subagents": [{"name": "a", "description": "d", "sandbox": sandbox}]});
        assert_contains(&refusal(agent, VALUE), &format!("`{key}` is wider than the parent's"));
    }
}
