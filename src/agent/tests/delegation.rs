//! Tools, MCP servers, subagents and the registries, as a file asks for them.

use std::sync::Arc;

use super::*;
use crate::agent::reader::field::YamlField;
use crate::agent::registry::AgentEntry;

const ECHO: &str = "{name: echo, description: d, command: [cat]}";

fn subagents(agent: &AgentDefinition) -> Vec<&str> {
    agent.subagents.iter().map(|subagent| subagent.name.as_str()).collect()
}

fn names(tools: &[Arc<ToolDefinition>]) -> Vec<&str> {
    tools.iter().map(|tool| tool.spec.name.as_str()).collect()
}

#[test]
fn only_a_file_under_the_agents_folder_is_taken_for_one() {
    let folder = AgentFolder::new();
    ["a/sh", "a/t/x.sh", "outside"].iter().for_each(|path| folder.write(path, ""));
    let tools = "tools: [ask_human, {name: t, description: d, command: [sh, t/x.sh, ../outside, t]}]";
    folder.write("a/agent.yaml", format!("{MINIMAL}{tools}"));
    let agent = folder.open("a").unwrap();
    let text = |text: &str| CommandWord::Text(text.into());
    assert_eq!(
        agent.tools[0].command,
        [text("sh"), CommandWord::File(folder.at("a/t/x.sh")), text("../outside"), text("t")]
    );
    assert!(agent.human_supervised);
}

#[test]
fn false_outranks_an_added_tools_own_approval() {
    let more = "mcp_servers: {git: {command: [g]}}\ninterrupt_on: {echo: false, git_log: false, execute: false}";
    let agent = load_with(&format!("catalog: [{ECHO}]\n{more}")).unwrap();
    let counts = ["echo", "git_log", "execute"].map(|tool| agent.approvals.get(tool).map(Vec::len));
    assert_eq!((counts, agent.mcp_servers[0].timeout.as_secs()), ([Some(0), Some(0), None], 120));
}

#[test]
fn a_declared_subagent_inherits_policy_and_general_purpose_inherits_all() {
    let agent = load_with(&format!(
        "auto_approve: true
interrupt_on: {{write_file: false}}
permissions: [{{operations: [read], paths: [/a], mode: deny}}]
sandbox: {{env: [TZ], memory_mb: 64}}
limits: {{max_steps: 5}}
skills: [.]
tools: [{ECHO}]
response_format: {{type: object}}
subagents: [{{name: b, description: d, auto_approve: false, sandbox: {{shell: false}}}}]"
    ))
    .unwrap();
    let [declared, general] = &agent.subagents[..] else { panic!() };
    let mut approvals = built_in().approvals;
    approvals.remove("write_file");
    let expected = AgentDefinition {
        name: "b".into(),
        description: Some("d".into()),
        is_subagent: true,
        approvals,
        inherited_permissions: vec![agent.permissions.clone()],
        sandbox: SandboxConfig { shell: false, ..agent.sandbox.clone() },
        bundled_skills: false,
        discover_skills: false,
        catalog: Vec::new(),
        max_steps: 5,
        ..built_in()
    };
    assert_same(declared.clone(), &expected);
    let name = "general-purpose".into();
    let description = general.description.clone();
    let expected =
        AgentDefinition { name, description, is_subagent: true, response_format: None, file: None, ..agent.clone() };
    assert_same(general.clone(), &expected);
    assert!(declared.subagents.is_empty() && general.subagents.is_empty());

    let sections = |agent| {
        let prompt = build_system_prompt(
            agent,
            &Vec::from_iter(&agent.subagents),
            true,
            &SkillCatalog::default(),
            &Default::default(),
        );
        ["## Delegating", "## Your result", r#"{"type":"object"}"#].map(|section| prompt.contains(section))
    };
    assert_eq!([sections(&agent), sections(general)], [[true, false, true], [false, true, false]]);
}

#[test]
fn subagents_go_ten_levels_deep() {
    let nested = |levels| {
        let inner =
            (0..levels).fold(String::new(), |inner, _| format!("{{name: b, description: d, subagents: [{inner}]}}"));
        load_with(&format!("subagents: [{inner}]"))
    };
    assert_eq!(subagents(&nested(10).unwrap().subagents[0]), ["b", "general-purpose"]);
    assert!(nested(11).unwrap_err().contains("more than 10 levels"));
}

#[test]
fn a_supervisor_does_not_narrow_its_workers() {
    let agent =
        load_with("use: main_agent\noptions: {workers: [deepagent], deepagent: {system_prompt: P, skills: [.]}}");
    let agent = agent.unwrap();
    assert_eq!((agent.supervisor, subagents(&agent)), (true, vec!["deep_agent", "deepagent", "general-purpose"]));
    let worker = &agent.subagents[1];
    assert_eq!(
        (worker.supervisor, worker.sandbox.shell, worker.system_prompt.as_deref(), worker.skills.len()),
        (false, true, Some("P"), 1)
    );
}

#[test]
fn registry_tools_are_attached_by_name_or_tags_and_leave_the_catalog() {
    let tools = load_with(
        "tools:
- {name: x, description: d, command: [cat], tags: [a, b]}
- {name: y, description: d, command: [cat], tags: [a], requires: {executables: [no-such-program]}}",
    );
    let mut registries = AgentRegistries::bundled().clone();
    registries.tools.register(tools.unwrap().tools, false).unwrap();
    registries.agents.register(vec![AgentEntry::new("w", &["v"], "d", "tools: [y]").unwrap()], false).unwrap();
    let read = |more: &str| {
        let root = crate::text::yaml::parse(&format!("{MINIMAL}{more}")).unwrap();
        tree::read(&YamlField::root(&root), "".as_ref(), "".as_ref(), None, None, &registries)
            .map_err(|error| error.message)
    };
    let agent = read("tools: [x, {tags: [a, b], require_available: true}]\nsubagents: [{use: v}]").unwrap();
    let worker = &agent.subagents[0];
    let own: Vec<_> = agent.catalog.iter().filter(|tool| !tool.is_bundled()).cloned().collect();
    assert_eq!([names(&agent.tools), names(&own)], [["x"], ["y"]]);
    assert_eq!((worker.name.as_str(), names(&worker.tools), worker.catalog.len()), ("w", vec!["y"], 0));
    assert!(read("tools: [{tags: [a], require_available: true}]").unwrap_err().contains("no-such-program"));
    let missing_count = |name| registries.agents.get(name).unwrap().missing_requirements(&registries).unwrap().len();
    assert_eq!(["deep_agent", "main_agent", "w"].map(missing_count), [0, 0, 1]);
}

#[test]
fn a_packs_names_and_tags_give_way_to_a_programs() {
    let mut registries = AgentRegistries::bundled().clone();
    let bundled = registries.tools.iter().next().unwrap().clone();
    let name = &bundled.spec.name;
    let tag = &bundled.tags[0];
    let own =
        load_with(&format!("tools: [{{name: {name}, description: d, command: [cat], tags: [{tag}]}}]")).unwrap().tools;
    registries.tools.register(own.clone(), false).unwrap();
    assert_eq!(registries.tools.tagged(std::slice::from_ref(tag)), own);
    registries.tools.register(own, false).unwrap_err();

    let worker = registries.agents.iter().last().unwrap().name.clone();
    registries.agents.register(vec![AgentEntry::new("w", &[&worker], "d", "{}").unwrap()], false).unwrap();
    assert_eq!(registries.agents.get(&worker).unwrap().name, "w");
}

#[test]
fn a_bad_tool_server_or_subagent_is_named() {
    let child = |more: &str| format!("subagents: [{{name: b, description: d, {more}}}]");
    for (yaml, wanted) in [
        (format!("tools: [{ECHO}]\ncatalog: [{ECHO}]"), "catalog[0]: `echo` is also in `tools`"),
        (format!("tools: [{ECHO}, {ECHO}]"), "two tools are called `echo`"),
        (format!("catalog: [{}]", ECHO.replace("echo", "load_tools")), "`load_tools` is the name of a built-in"),
        ("catalog: [gone]".into(), "the registry has no tool `gone`"),
        ("interrupt_on: {git_log: true}".into(), "interrupt_on.git_log: unknown key"),
        ("interrupt_on: {ask_human: false}".into(), "always waits"),
        ("mcp_servers: {g: {command: [g], headers: {a: b}}}".into(), "`headers` with `url`"),
        ("mcp_servers: {g: {}}".into(), "needs one of `command`"),
        ("response_format: {type: thing}".into(), "is not a valid JSON Schema"),
        ("response_format: {$ref: 'other.json'}".into(), "none is fetched"),
        ("options: {}".into(), "add `use`"),
        ("use: main_agent\noptions: {worker: []}".into(), "did you mean `workers`?"),
        ("subagents: [{use: main_agent}]".into(), "cannot be one"),
        ("subagents: [{use: gone}]".into(), "the registry has no agent `gone`"),
        ("subagents: [deep_agent, deepagent]".into(), "two subagents are called `deep_agent`"),
        ("subagents: [{name: b}]".into(), "subagents[0].description: is missing"),
        (child("workspace: ."), "belongs to the thread"),
        (child("sandbox: {isolation: none}"), "`isolation` is wider"),
        (child("sandbox: {env: [TZ]}"), "`env` is wider"),
        (child("sandbox: {network: [a.example]}") + "\nsandbox: {network: ['a.example:443']}", "`network` is wider"),
        ("sandbox: {network: true}".into(), "sandbox.network: expected false or a list of hosts"),
        ("sandbox: {network: [a.example, 'https://b.example']}".into(), "sandbox.network[1]: expected `host` or"),
        (child("sandbox: {cache: [target]}"), "set `cache` on the main agent alone"),
        ("sandbox: {cache: target}".into(), "sandbox.cache: expected a list of paths"),
        ("sandbox: {cache: [target, .]}".into(), "sandbox.cache[1]: nothing in the workspace would be saved"),
        ("sandbox: {cache: ['**/target']}".into(), "patterns are not supported"),
        ("sandbox: {cache: [../target]}".into(), "no `..`"),
        ("sandbox: {cache: [/holdfast/results]}".into(), "/holdfast is reserved"),
        (child("sandbox: {timeout: 9999}"), "`timeout` is wider"),
        (child("sandbox: {shell: true}") + "\nsandbox: {shell: false}", "`shell` is wider"),
        (child("skills: [{dir: ., writable: true}]"), "the parent cannot write there"),
    ] {
        let error = load_with(&yaml).unwrap_err();
        assert!(error.contains(wanted), "{yaml}: {error}");
    }
}

#[test]
fn a_tool_that_reaches_a_service_asks_unless_it_is_named() {
    const NAME: &str = "molecule_name_to_smiles";
    let asks = |agent: &AgentDefinition| {
        let tool = agent.tools.iter().chain(&agent.catalog).find(|tool| tool.spec.name == NAME).unwrap();
        tool.approval == ToolApproval::Always
    };
    let tag = &AgentRegistries::bundled().tools.get(NAME).unwrap().tags[0];
    for (keys, expected) in [
        (String::new(), true),
        ("use: deep_agent".into(), true),
        (format!("tools: [{{tags: [{tag}]}}]"), true),
        (format!("catalog: [{{tags: [{tag}]}}]"), true),
        (format!("tools: [{NAME}]"), false),
        (format!("catalog: [{{tags: [{tag}]}}, {NAME}]"), false),
        ("use: single_agent".into(), false),
    ] {
        let agent = load_with(&keys).unwrap();
        assert!(agent.subagents.iter().chain([&agent]).all(|agent| asks(agent) == expected), "{keys}");
    }
    let mut flagged = built_in();
    assert!(asks(&flagged));
    AgentOverrides { tools: Some(vec![NAME.into()]), ..AgentOverrides::default() }.apply(&mut flagged);
    assert!(!asks(&flagged));
    assert!(load_with("use: single_agent_iri").unwrap().tools.iter().all(|tool| tool.approval != ToolApproval::Always));
}
