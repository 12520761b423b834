//! Skills that were written for other tools: their placeholders, and who may start them.

use super::*;

/// Resolves `body` as the SKILL.md of `greet`, in the plugin `kit`. Mount points are shortened to `<folder's name>`.
fn resolve(sources: &[&str], body: &str) -> ResolvedSkillText {
    let fixture = SkillFixture::new();
    fixture.write("market/.claude-plugin/marketplace.json", "{}");
    fixture.write("market/kit/skills/greet/SKILL.md", skill_text("greet", "d"));
    fixture.write("market/kit/skills/greet/hi.sh", "");
    fixture.write("market/kit/bin/tool", "");
    fixture.skill("market/kit/skills/wave");
    fixture.skill("other/far");
    let agent = fixture.agent(fixture.sources(sources));
    let found = fixture.find(&agent, true).unwrap();
    let path = AgentPath::parse(&found.skills.iter().find(|skill| skill.name == "greet").unwrap().path).unwrap();
    let mut resolved = PlaceholderResolver::new(&agent).resolve(&path, body, &found.sandbox, "thread-1");
    for SkillMount { agent_path: at, host, .. } in &found.mounts {
        resolved.text = resolved.text.replace(at, &format!("<{}>", host.file_name().unwrap().display()));
    }
    resolved
}

#[test]
fn each_way_to_name_the_skills_folder_leads_there_wherever_the_source_begins() {
    let marks = [
        "${CLAUDE_SKILL_DIR}",
        "$CLAUDE_SKILL_DIR",
        "${CLAUDE_SKILL_DIR:-${PWD}}",
        "{baseDir}",
        "$SKILL_DIR",
        "<path-to-skill>",
        "${CLAUDE_PLUGIN_ROOT}/skills/greet",
        "$CODEX_HOME/skills/greet",
        "${CODEX_HOME:-$HOME/.codex}/skills/.system/greet",
        "~/.claude/skills/greet",
        "${HOME}/.agents/skills/greet",
        ".claude/skills/greet",
        "/mnt/skills/public/greet",
    ];
    let body = marks.map(|mark| format!("Run `sh {mark}/hi.sh`.\n")).concat();
    for (source, folder) in [
        ("market", "<market>/kit/skills/greet"),
        ("market/kit", "<kit>/skills/greet"),
        ("market/kit/skills", "<skills>/greet"),
        ("market/kit/skills/greet", "<greet>"),
    ] {
        assert_eq!(resolve(&[source], &body).text, format!("Run `sh {folder}/hi.sh`.\n").repeat(marks.len()));
    }
}

#[test]
fn the_plugin_other_skills_the_workspace_and_the_thread_are_resolved() {
    for (written, shown) in [
        ("${CLAUDE_PLUGIN_ROOT}/bin/tool", "<market>/kit/bin/tool"),
        ("{baseDir}/bin/tool", "<market>/kit/bin/tool"),
        ("cd {baseDir}.", "cd <market>/kit/skills/greet."),
        ("See $CODEX_HOME/skills/wave.", "See <market>/kit/skills/wave."),
        ("~/.codex/skills/far/SKILL.md", "<other>/far/SKILL.md"),
        ("\"$CLAUDE_PROJECT_DIR\"/${CLAUDE_SESSION_ID}", "\"/workspace\"/thread-1"),
        ("${CLAUDE_PLUGIN_DATA}/x", "/workspace/.agents/data/kit/x"),
    ] {
        assert_eq!(resolve(&["other", "market"], written).text, shown);
    }
}

#[test]
fn text_that_only_looks_like_a_placeholder_stays() {
    let body = "`${baseDir}/hi.sh` $CLAUDE_SKILL_DIRS $SKILL_DIR/absent <path-to-skill> ~/.claude/skills/unknown/x \
                https://a.test/.claude/skills/greet ${CLAUDE_SKILL_DIR ${ $ awk '{print $1}' `ensure!` é$é";
    assert_eq!(resolve(&["market"], body), ResolvedSkillText { text: body.into(), notes: Vec::new() });
}

#[test]
fn what_cannot_be_filled_in_is_explained() {
    for (body, note) in [
        ("Fix $ARGUMENTS.", "what the user wrote after this skill's name"),
        ("Status: !`git status`", "has not been run"),
        ("${CLAUDE_PLUGIN_ROOT}/bin/tool", "list the plugin's whole folder"),
    ] {
        let resolved = resolve(&["market/kit/skills"], body);
        assert!(resolved.text == body && resolved.notes.concat().contains(note), "{resolved:?}");
    }
}

#[test]
fn a_skill_for_people_to_start_is_listed_apart_and_without_its_description() {
    let fixture = SkillFixture::new();
    let policy = |allowed| format!("\u{feff}policy:\r\n  allow_implicit_invocation: {allowed}\r\n");
    for source in ["s", "work/.agents/skills"] {
        let prefix = &source[..1];
        let write = |name: &str, fields: &str, policy: Option<&str>| {
            let name = format!("{prefix}-{name}");
            fixture.write(&format!("{source}/{name}/SKILL.md"), skill_text(&name, &format!("About {name}.\n{fields}")));
            let (file, content) = policy.map_or(("other.md", ""), |policy| ("openai.yaml", policy));
            fixture.write(&format!("{source}/{name}/agents/{file}"), content);
        };
        write("claude", "Disable_Model_Invocation: \"True\" # Has effects.", None);
        write("codex", "", Some(&policy(false)));
        write("unclear", "disable-model-invocation: maybe", None);
        write("broken", "", Some("policy: ["));
        write("open", "disable-model-invocation: false\nwhen_to_use: Always.", Some(&policy(true)));
    }
    let found = fixture.discover(&["s"]);
    let entries = entries(&found.prompt_section(None).unwrap());
    let column = |key: &str| entries.iter().filter_map(|entry| entry[key].as_str()).collect::<Vec<_>>().join(" ");
    assert_eq!(column("description"), "About s-open. Always. About w-open. Always.");
    assert_eq!(column("command"), "/s-broken /s-claude /s-codex /s-unclear /w-broken /w-claude /w-codex /w-unclear");
    assert_eq!(found.warnings.len(), 4);
}

#[test]
fn every_skill_is_named_while_the_names_fit_in_an_eighth_of_the_window() {
    let skill = |number| Skill {
        name: format!("some-topic-{number}"),
        description: "Helps with one subject. ".repeat(15),
        path: format!("/holdfast/skills/agents-0a1b2c3d/plugins/plugin/skills/some-topic-{number}/SKILL.md"),
        ..Skill::default()
    };
    for (count, window, all_described) in
        [(181, Some(200_000), true), (181, None, false), (500, Some(200_000), false), (1500, Some(1_000_000), true)]
    {
        let source = SkillSourceInfo { label: "l".into(), path: "p".into(), writable: false };
        let catalog =
            SkillCatalog { skills: (0..count).map(skill).collect(), warnings: Vec::new(), sources: vec![source] };
        let section = catalog.prompt_section(window).unwrap();
        let having = |key: &str| entries(&section).iter().filter(|entry| entry[key].is_string()).count();
        assert_eq!((having("name"), having("description") == count), (count, all_described), "{count} in {window:?}");
        assert!(having("description") > 0 && section.len() <= window.map_or(32_000, |tokens| tokens as usize / 2));
    }
}

#[test]
fn a_path_that_the_plugin_lacks_may_be_an_example_and_is_only_explained() {
    let body = "Write `${CLAUDE_PLUGIN_ROOT}/hooks/yours.sh` in your plugin.";
    let resolved = resolve(&["market"], body);
    assert!(resolved.text == body && resolved.notes.concat().contains("/kit in place of"), "{resolved:?}");
}

#[test]
fn two_plugins_may_have_skills_of_one_name() {
    let fixture = SkillFixture::new();
    for plugin in ["chat", "mail"] {
        fixture.write(&format!("market/{plugin}/.claude-plugin/plugin.json"), "{}");
        fixture.skill(&format!("market/{plugin}/skills/configure"));
    }
    let found = fixture.discover(&["market"]);
    assert_eq!(found.skills.iter().map(|skill| &skill.name).collect::<Vec<_>>(), ["configure", "mail:configure"]);
    assert_eq!(found.warnings, []);
}
