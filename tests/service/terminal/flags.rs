//! What flags lay over an agent, and what a thread keeps of them.

use super::*;

#[test]
fn skills_are_replaced_and_found_again_from_another_folder() {
    let model = Model::new();
    let mut site = Site::new();
    let skill = |name: &str, description: &str| format!("---\nname: {name}\ndescription: {description}\n---\n");
    site.skill("configured", "From the file.", "");
    site.write("mine/flagged/SKILL.md", skill("flagged", "From the flag."));
    site.write("mine/both/SKILL.md", skill("both", "The loser."));
    site.write("agent/seen/both/SKILL.md", skill("both", "The winner."));
    site.write("home/.holdfast/skills/own/SKILL.md", skill("own", "Discovered."));
    site.model(&model).agent(json!({"mounts": {"/seen": {"dir": "seen"}}, "skills": [{"path": "/seen"}, "skills"]}));

    let descriptions = ["From the file.", "From the flag.", "The loser.", "The winner.", "Discovered."];
    for (line, expected) in [
        ("holdfast run --agent agent --skill mine --skill ./mine/ --no-discover-skills", [0, 1, 0, 1, 0]),
        ("cd tmp; holdfast run", [0, 1, 0, 1, 0]),
        ("cd tmp; holdfast run --discover-skills", [0, 1, 0, 1, 1]),
    ] {
        let process = site.shell(&format!("{line} --thread main Go."));
        let request = model.request();
        assert_eq!(descriptions.map(|it| request.system_prompt().matches(it).count()), expected, "{line}");
        request.say("Done.");
        assert_eq!(process.exit().code, Some(0));
    }
}

#[test]
fn a_scripted_model_is_found_again_from_another_folder() {
    let site = Site::new();
    assert_eq!(output(&site, "holdfast run --model scripted:agent/script.json --thread main Go."), "Done.");
    assert_eq!(output(&site, "cd tmp; holdfast run --thread main Again."), "Done.");
}

#[test]
fn tools_are_listed_by_tag_and_commands_are_completed() {
    let mut site = Site::new();
    site.agent(json!({"catalog": catalog()}));
    let listed = output(&site, "holdfast tools list --agent agent --tag SECOND");
    assert_eq!(listed, "tester:\n  second (catalog): available. Echoes.\n");
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&output(&site, &format!("holdfast completions {shell}")), "no-discover-skills");
    }
}

#[test]
fn a_built_in_name_as_a_tool_is_attached_accepted_or_explained() {
    let model = Model::new();
    let mut site = Site::new();
    site.model(&model).agent(json!({"catalog": catalog(), "sandbox": {"shell": false}}));
    let process = site.shell("holdfast run --agent agent --tool ask_human --tool grep --tool load_tools Go.");
    let request = model.request();
    let offered = request.body["tools"].to_string();
    ["\"ask_human\"", "\"grep\"", "\"load_tools\""].iter().for_each(|name| assert_contains(&offered, name));
    request.say("Done.");
    assert_eq!(process.exit().code, Some(0));

    let refused = site.shell("holdfast run --agent agent --tool execute Go.").exit();
    assert_eq!(refused.code, Some(1));
    assert_contains(&refused.stderr, "because `sandbox.shell` is false");
}
