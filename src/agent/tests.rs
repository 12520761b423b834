//! Tests of loading an agent from its file.

mod delegation;
mod models;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::reader::{model, paths, tree};
use super::*;
use crate::config::HostPaths;
use crate::core::protocol::DecisionKind::{self, Approve, Reject};
use crate::files::DiskLayout;
use crate::prompt::build_system_prompt;
use crate::skills::SkillCatalog;

const MINIMAL: &str = "name: a\nmodel: openai:m\n";

struct AgentFolder(tempfile::TempDir);

impl AgentFolder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), content).unwrap();
    }

    /// Loads an agent. This folder's path is removed from an error.
    fn open(&self, path: &str) -> Result<AgentDefinition, String> {
        load(&self.at(path)).map_err(|error| error.to_string().replace(self.at("").to_str().unwrap(), ""))
    }

    fn load(&self, text: &str) -> Result<AgentDefinition, String> {
        self.write("agent.yaml", text);
        self.open("agent.yaml")
    }
}

fn load_with(more: &str) -> Result<AgentDefinition, String> {
    AgentFolder::new().load(&format!("{MINIMAL}{more}"))
}

fn load_with_model(more: &str) -> Result<AgentDefinition, String> {
    AgentFolder::new().load(&format!("name: a\nmodel: {{provider: openai, name: m, {more}}}"))
}

fn built_in() -> AgentDefinition {
    AgentDefinition::built_in("a", ModelConfig::new(ProviderKind::OpenAi, "m"))
}

#[track_caller]
fn assert_same(loaded: AgentDefinition, expected: &AgentDefinition) {
    let without_context = |agent| format!("{:#?}", AgentDefinition { file: None, subagents: Vec::new(), ..agent });
    assert_eq!(without_context(loaded), without_context(expected.clone()));
}

#[track_caller]
fn assert_refused(result: Result<AgentDefinition, String>, start: &str) {
    let error = result.expect_err(start);
    assert!(error.starts_with(start) && !error.contains("SECRET"), "wanted {start}\ngot    {error}");
}

#[test]
fn every_key_is_read() {
    let folder = AgentFolder::new();
    folder.write("my skills/.keep", "");
    folder.write("replies.yaml", "SCRIPT\r\n");
    std::os::unix::fs::symlink("my skills", folder.at("link")).unwrap();
    let loaded = folder.load(
        r#"
name: 3000
description: Reviews.
model:
  provider: OpenAI_Responses
  name: 4.10
  base_url: http://127.0.0.1:8081/v1
  api: Chat
  api_key_env: MY_KEY
  reasoning: Low
  context_window: 32_768
  max_tokens: 4096
  vision: No
  extra_body: {temperature: 0.5, stop: ["1"], user: null}
  headers: {X-Team: "${TEAM}", X-Try: 1}
  max_retries: 0
  first_token_timeout: 30
  idle_timeout: 0.25
  fallback: {provider: scripted, script: replies.yaml, fallback: "anthropic:b"}
system_prompt: "  Be terse.\n"
features: {deep_agent: true}
auto_approve: false
interrupt_on: {write_file: false, filesystem_read: true, shell_execute: {allowed_decisions: [Reject, approve, reject]}}
workspace: link
sandbox: {isolation: LANDLOCK, shell: false, timeout: 1.5, max_timeout: 9, env: [TZ], network: [A.example],
          memory_mb: 64, processes: 8, file_size_mb: 2, cache: [./target/, /tmp/cache]}
skills: [my skills, {dir: ./link/, label: Site}]
limits: {max_steps: 5}
memory: [AGENTS.md, /workspace//AGENTS.md]
discover_skills: no
user_skills_dir: not yet
"#,
    );
    let scripted = ModelConfig {
        fallback: Some(ModelConfig::new(ProviderKind::Anthropic, "b").with_family_defaults().into()),
        script_file: Some(folder.at("replies.yaml")),
        ..ModelConfig::new(ProviderKind::Scripted("SCRIPT\n".into()), "replies.yaml")
    };
    let all = |tool: &str| (tool.to_owned(), DecisionKind::all());
    let source = |label: Option<&str>| SkillSource {
        location: SkillSourceLocation::Host { dir: folder.at("my skills"), writable: false },
        label: label.map(String::from),
    };
    let expected = AgentDefinition {
        name: "3000".into(),
        description: Some("Reviews.".into()),
        file: None,
        model: ModelConfig {
            script_file: None,
            price: None,
            provider: ProviderKind::OpenAiResponses,
            name: "4.10".into(),
            base_url: Some("http://127.0.0.1:8081/v1".into()),
            api_key_env: Some("MY_KEY".into()),
            api_key_command: None,
            api_key_secret: None,
            api: Some(WireFormat::Chat),
            region: None,
            project: None,
            reasoning: Some(ReasoningLevel::Low),
            context_window: Some(32768),
            max_tokens: Some(4096),
            vision: Some(false),
            extra_body: json!({"temperature": 0.5, "stop": ["1"], "user": null}).as_object().unwrap().clone(),
            headers: BTreeMap::from([("X-Team".into(), "${TEAM}".into()), ("X-Try".into(), "1".into())]),
            max_retries: Some(0),
            retry_for: Duration::from_secs(1800),
            first_token_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_millis(250),
            fallback: Some(scripted.into()),
        },
        system_prompt: Some("  Be terse.\n".into()),
        deep_agent: true,
        asks_every_time: ["execute".into()].into(),
        approvals: [all("delete"), all("edit_file"), all("read_file"), ("execute".into(), vec![Approve, Reject])]
            .into(),
        mounts: [(
            "/workspace".into(),
            MountConfig { backing: MountBacking::Host(folder.at("my skills")), writable: true },
        )]
        .into(),
        auto_approve: false,
        permissions: Vec::new(),
        context_schema: None,
        memory: vec!["/workspace/AGENTS.md".into()],
        discover_skills: false,
        user_skills_dir: Some(folder.at("not yet")),
        sandbox: SandboxConfig {
            isolation: Isolation::Landlock,
            shell: false,
            timeout: Duration::from_millis(1500),
            max_timeout: Duration::from_secs(9),
            env: vec!["TZ".into()],
            network: NetworkAllowList::of(&["a.example"]),
            secrets: Vec::new(),
            memory_mb: 64,
            processes: 8,
            file_size_mb: 2,
            cache: vec!["/workspace/target".into(), "/tmp/cache".into()],
            has_bundled_python: false,
        },
        skills: vec![source(None), source(Some("Site"))],
        max_steps: 5,
        ..built_in()
    };
    assert_same(loaded.unwrap(), &expected);
}

#[test]
fn a_name_and_a_model_are_enough_however_they_are_saved() {
    for text in [
        MINIMAL,
        "\u{feff}name: a\r\n\r\nmodel: OpenAI:m\r\n",
        "---\nname: a\nmodel: 'openai: m'\nskills:\nsandbox:\n...\n",
        r#"{"name": "\u0061", "model": {"provider": "openai", "name": "m"}}"#,
    ] {
        assert_same(AgentFolder::new().load(text).unwrap(), &built_in());
    }
}

#[test]
fn yaml_in_a_string_may_begin_with_a_byte_order_mark() {
    let source = AgentDraftSource::Text(format!("\u{feff}```yaml\n{MINIMAL}```\n"));
    let draft = AgentDraft { source, settings: Vec::new(), code: Default::default(), subagents: Vec::new() };
    assert_same(draft.build(AgentRegistries::bundled()).unwrap(), &built_in());
}

#[test]
fn changes_ask_by_default_and_nothing_does_under_auto_approve() {
    assert_eq!(built_in().approvals.keys().collect::<Vec<_>>(), ["delete", "edit_file", "execute", "write_file"]);
    assert_eq!(load_with("auto_approve: true\ninterrupt_on: {ls: true}").unwrap().approvals, BTreeMap::new());
}

#[test]
fn a_time_out_set_alone_moves_the_default_of_the_other() {
    let seconds =
        |text| load_with(text).map(|agent| (agent.sandbox.timeout.as_secs(), agent.sandbox.max_timeout.as_secs()));
    assert_eq!(seconds("sandbox: {timeout: 7200}"), Ok((7200, 7200)));
    assert_eq!(seconds("sandbox: {max_timeout: 30}"), Ok((30, 30)));
}

#[test]
fn the_file_is_found_under_any_spelling_but_never_guessed() {
    let folder = AgentFolder::new();
    assert!(!has_agent_file(&folder.at("")));
    assert_refused(folder.open("agent.yaml"), "agent.yaml: no agent.yaml is there; `holdfast init` writes one");
    assert_refused(folder.open("other.yaml"), "other.yaml: cannot read the file: No such file");
    folder.write("Agent.YML", MINIMAL);
    assert!(has_agent_file(&folder.at("")));
    for path in ["", "agent.yaml", "Agent.YML"] {
        assert_eq!(folder.open(path).unwrap().file, Some(folder.at("Agent.YML")));
    }
    folder.write("agent.yaml", MINIMAL);
    assert_refused(folder.open(""), ": both Agent.YML and agent.yaml exist");
}

#[test]
fn a_tilde_is_the_home_folder() {
    let resolve = |written: &str| paths::resolve(written.as_ref(), Path::new("/base")).unwrap();
    assert_eq!(resolve("~/a b"), std::env::home_dir().unwrap().join("a b"));
    assert_eq!([resolve("~a"), resolve("/c")], ["/base/~a", "/c"].map(PathBuf::from));
}

#[test]
fn an_error_names_the_file_the_line_the_key_and_the_fix() {
    for (more, error) in [
        ("sytem_prompt: x", "3: sytem_prompt: unknown key; did you mean `system_prompt`?"),
        ("mcpServers: {}", "3: mcpServers: unknown key; did you mean `mcp_servers`?"),
        ("sandbox:\n  timout: 1", "4: sandbox.timout: unknown key; did you mean `timeout`?"),
        ("limits: {colour: 1}", "3: limits.colour: unknown key; use one of: max_steps"),
        ("skills:\n- .\n- {dir: ., lable: x}", "5: skills[1].lable: unknown key; did you mean `label`?"),
        ("skills: [{label: x}]", "3: skills[0]: needs one of `dir`"),
        ("skills: [no such place]", "3: skills[0]: the folder `no such place` does not exist"),
        ("skills: skills", "3: skills: expected a list"),
        ("skills: [.]\nfeatures: {deep_agent: false}", "3: skills: skills are read with the file tools"),
        ("workspace: agent.yaml", "3: workspace: `agent.yaml` is not a folder"),
        ("workspace: ''", "3: workspace: is blank"),
        ("system_prompt: [a]", "3: system_prompt: expected text, not a list"),
        ("auto_approve: maybe", "3: auto_approve: expected true or false"),
        ("limits: {max_steps: 0}", "3: limits.max_steps: expected a whole number from 1 to 10000000"),
        ("limits:\n  max_steps: 1,000", "4: limits.max_steps: expected a whole number with no comma"),
        ("mounts: {/a: {state: true, shared: true}}", "3: mounts./a.shared: only a host folder"),
        ("limits: {max_steps: 1.5}", "3: limits.max_steps: expected a whole number"),
        ("sandbox: {timeout: NaN}", "3: sandbox.timeout: expected a number of seconds from 0.001 to 604800"),
        ("sandbox: {timeout: 1e99}", "3: sandbox.timeout: expected a number of seconds"),
        ("sandbox: {timeout: 9, max_timeout: 8}", "3: sandbox: `timeout` is above `max_timeout`"),
        (
            "sandbox: {isolation: buble-wrap}",
            "3: sandbox.isolation: `buble-wrap` is unknown; did you mean `bubblewrap`?",
        ),
        ("sandbox: {env: [KEY=SECRET]}", "3: sandbox.env[0]: expected the name of an environment variable"),
        ("interrupt_on: {raed_file: true}", "3: interrupt_on.raed_file: unknown key; did you mean `read_file`?"),
        ("interrupt_on:\n  ls:", "4: interrupt_on.ls: expected true, false or {allowed_decisions: [...]}, but"),
        ("interrupt_on: {ls: {allowed_decisions: []}}", "3: interrupt_on.ls.allowed_decisions: nobody could answer"),
        ("interrupt_on: {ls: true, filesystem_ls: false}", "3: interrupt_on.filesystem_ls: `ls` is set under both"),
        ("name: b", "3: the key `name` is set twice"),
        ("---\nname: b", "4: a second YAML document begins here"),
        ("description: !ENV x", "3: YAML tags are not supported"),
        ("description: Use when: asked", "3: not valid YAML"),
    ] {
        assert_refused(load_with(more), &format!("agent.yaml:{error}"));
    }
    let tabbed = load_with("sandbox:\n\tshell: true").unwrap_err();
    assert!(tabbed.starts_with("agent.yaml:4:") && tabbed.ends_with("indent with plain spaces, not tabs"), "{tabbed}");
}

#[test]
fn a_file_that_is_no_agent_is_refused() {
    for (text, error) in [
        ("", ": the file is empty"),
        ("# name: a\n", ": the file is empty"),
        ("- a", ":1: expected a map of `key: value` lines, not a list"),
        ("model: openai:m", ": name: is missing"),
        ("name: a", ": model: is missing"),
        ("name: a/b\nmodel: openai:m", ":1: name: the name is used in URLs"),
        ("name: ..\nmodel: openai:m", ":1: name: the name is used in URLs"),
        ("name: a\nmodel: 'openai:'", ":2: model: expected `provider:name`"),
        ("name: a\nmodel: antropic:m", ":2: model: the provider `antropic` is unknown; did you mean `anthropic`?"),
        ("name: a\nmodel: scripted:gone", ":2: model: cannot read `gone`"),
        ("name: a\nmodel: {provider: scripted}", ":2: model.script: is missing"),
        ("name: a\nmodel: {provider: scripted, headers: {}}", ":2: model.headers: a scripted model sends no requests"),
        (&"#".repeat(2 << 20), ": cannot read the file: it is larger than the limit of 1048576 bytes"),
    ] {
        assert_refused(AgentFolder::new().load(text), &format!("agent.yaml{error}"));
    }
}

#[test]
fn a_bad_model_setting_is_named_and_no_secret_is_repeated() {
    for (more, error) in [
        ("api_key: SECRET", "model.api_key: a key does not belong in this file; put it in an environment variable"),
        ("apiKey:SECRET", "an entry between { and } is not `key: value`"),
        ("api_key SECRET: x", "model.api_key: a key does not belong"),
        ("api_key: \"SECRET", "not valid YAML"),
        ("api_key_env: sk-SECRET", "model.api_key_env: expected the name of an environment variable"),
        ("base_url: 'https://u:SECRET@host/v1'", "model.base_url: a password does not belong in the URL"),
        ("base_url: 'localhost:8081'", "model.base_url: expected a URL that begins with http://"),
        ("headers: {A: \"SECRET\\nB: c\"}", "model.headers.A: expected one line"),
        ("headers: {A:SECRET: x}", "model.headers.A: not a header name"),
        ("headers: {A: b, a: c}", "model.headers.a: this header is set twice"),
        ("context_window: 1000, max_tokens: 1000", "model.max_tokens: expected a whole number from 1 to 999"),
        ("script: x", "model.script: only the provider `scripted` takes a script"),
        ("fallback: {provider: openai, nme: x}", "model.fallback.nme: unknown key; did you mean `name`?"),
    ] {
        assert_refused(load_with_model(more), &format!("agent.yaml:2: {error}"));
    }
}

#[test]
fn a_subagent_whose_url_and_agent_are_off_is_local() {
    let agent = load_with("subagents: [{name: b, description: d, url: false, agent: null}]").unwrap();
    assert_eq!((agent.subagents[0].name.as_str(), agent.remotes.len()), ("b", 0));
}

#[test]
fn a_models_name_may_hold_colons() {
    assert_eq!(parse_model("openai:qwen3:8b", Path::new("")), Ok(ModelConfig::new(ProviderKind::OpenAi, "qwen3:8b")));
    assert_eq!(parse_model("openai:", Path::new("")).unwrap_err().key, "model");
}

#[test]
fn the_environment_picks_a_provider_and_blanks_do_not_count() {
    let pick = |set: &[(&str, &str)]| {
        let variable = |name: &str| set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        model::from_variables(variable).map(|model| model.provider)
    };
    assert_eq!(pick(&[("OPENAI_API_KEY", "k"), ("ANTHROPIC_API_KEY", "k")]), Some(ProviderKind::Anthropic));
    assert_eq!(pick(&[("ANTHROPIC_API_KEY", " "), ("OPENAI_BASE_URL", "u")]), Some(ProviderKind::OpenAi));
    assert_eq!(pick(&[("GROQ_API_KEY", "k"), ("GEMINI_API_KEY", "k")]), Some(ProviderKind::Gemini));
    assert_eq!(pick(&[("OPENAI_API_KEY", ""), ("GOOGLE_API_KEY", "k"), ("AWS_ACCESS_KEY_ID", "k")]), None);
}

fn starter() -> (AgentFolder, String) {
    let folder = AgentFolder::new();
    STARTER_FILES.iter().for_each(|(path, content)| folder.write(path, content.replace("{model}", "openai:m")));
    let text = fs::read_to_string(folder.at("agent.yaml")).unwrap();
    (folder, text)
}

fn skills_of(folder: &AgentFolder) -> SkillCatalog {
    let layout = DiskLayout::open(&HostPaths { data_dir: folder.at("data"), ..HostPaths::default() }, None).unwrap();
    let agent = AgentDefinition { discover_skills: false, ..folder.open("").unwrap() };
    crate::files::AgentFileView::new(agent.into(), layout.into()).unwrap().catalog().unwrap()
}

#[test]
fn the_starter_loads_with_its_skill() {
    let (folder, _) = starter();
    let catalog = skills_of(&folder);
    let names: Vec<_> = catalog.skills.iter().map(|skill| skill.name.as_str()).collect();
    assert_eq!(
        (names, catalog.warnings),
        (vec!["meeting-notes", "chemgraph", "holdfast", "pbs-hpc", "skill-creator"], vec![])
    );
}

#[test]
fn each_commented_setting_of_the_starter_can_be_switched_on() {
    let (folder, text) = starter();
    let is_setting = |line: &str| line.starts_with("#  ") || (line.starts_with('#') && !line.starts_with("# "));
    let blocks: Vec<&str> = text.split("\n\n").filter(|block| block.lines().any(is_setting)).collect();
    assert_eq!(blocks.len(), 10);
    for block in blocks {
        let on: Vec<&str> = block.lines().filter(|line| is_setting(line)).map(|line| &line[1..]).collect();
        let rest = if on[0] == "model:" { text.replace("model: openai:m", "") } else { text.clone() };
        folder.load(&rest.replace(block, &on.join("\n"))).unwrap();
    }
}

#[test]
fn an_own_prompt_stays_word_for_word_and_sections_follow() {
    let agent = AgentDefinition { system_prompt: Some(" Be terse. ".into()), subagents: Vec::new(), ..built_in() };
    assert_eq!(
        build_system_prompt(&agent, &[], false, &SkillCatalog::default(), &Default::default()),
        " Be terse. \n\n## Files\n\nWork in /workspace; a relative path starts there. Use /tmp for scratch files."
    );
    assert_eq!(
        build_system_prompt(
            &AgentDefinition { deep_agent: false, ..agent },
            &[],
            true,
            &SkillCatalog::default(),
            &Default::default()
        ),
        " Be terse. "
    );
}

#[test]
fn the_built_in_prompt_speaks_only_of_what_the_agent_has() {
    let (folder, _) = starter();
    let skills = skills_of(&folder);
    let topics = |agent: &AgentDefinition, shell, skills: &SkillCatalog| {
        let prompt = build_system_prompt(agent, &Vec::from_iter(&agent.subagents), shell, skills, &Default::default());
        ["write_todos", "edit_file", "execute", "skill"].map(|topic| prompt.contains(topic))
    };
    assert_eq!(topics(&built_in(), true, &skills), [true, true, true, true]);
    assert_eq!(topics(&built_in(), false, &SkillCatalog::default()), [true, true, false, false]);
    assert_eq!(
        topics(&AgentDefinition { deep_agent: false, ..built_in() }, true, &skills),
        [true, false, false, false]
    );
}

fn context(json: serde_json::Value) -> ExecutionContext {
    json.as_object().unwrap().clone()
}

#[test]
fn only_a_host_mount_is_read_only_by_default() {
    let mounts =
        load_with("mounts: {/a/: {state: true}, /b: {store: [x]}, /c: {dir: .}, /d: {state: true, writable: no}}");
    let writable: Vec<_> = mounts.unwrap().mounts.into_iter().map(|(at, mount)| (at, mount.writable)).collect();
    let expected = [("/a", true), ("/b", true), ("/c", false), ("/d", false), ("/workspace", true)];
    assert_eq!(writable, expected.map(|(at, writable)| (at.to_owned(), writable)));
}

#[test]
fn a_rule_names_operations_globs_and_a_mode() {
    let rules =
        load_with("permissions: [{operations: [Write], paths: ['**/.env', /a//b/], mode: interrupt, shell: no}]");
    let paths = vec!["/**/.env".into(), "/a/b".into()];
    assert_eq!(
        rules.unwrap().permissions,
        [PermissionRule {
            read: false,
            write: true,
            paths,
            mode: PermissionMode::Interrupt,
            shell: false,
            may_open_secrets: true
        }]
    );
}

#[test]
fn a_bad_mount_rule_or_source_is_named() {
    for (yaml, wanted) in [
        ("mounts: {/holdfast/skills: {state: true}}", "/holdfast and all below it is reserved"),
        ("mounts: {/tmp/: {state: true}}", "/tmp is reserved"),
        ("mounts: {/workspace: {state: true}}", "the `workspace` key"),
        ("mounts: {/a/../holdfast: {state: true}}", "no `..`"),
        ("mounts: {data: {state: true}}", "from `/`"),
        ("mounts: {/a: {state: true}, /a/: {dir: .}}", "/a is mounted twice"),
        ("mounts: {/a: {state: true, dir: .}}", "expected exactly one of"),
        ("mounts: {/a: {store: []}}", "a namespace is 1 to 16 segments"),
        ("mounts: {/a: {store: ['{user_id}']}}", "the only use of braces is {context.NAME}"),
        ("mounts: {/a: {store: [{context.id}]}}", "in quotes"),
        ("mounts: {/a: {store: ['{context.usr}']}}\ncontext_schema: {user: string}", "did you mean `user`?"),
        ("context_schema: {n: {type: integer, default: 1.5}}", "expected a value of type integer"),
        ("permissions: [{operations: [read], paths: [secrets/**], mode: deny}]", "from `/`"),
        ("permissions: [{operations: [read], paths: ['/a/[b'], mode: deny}]", "is not a glob"),
        ("permissions: [{operations: [], paths: [/a], mode: deny}]", "the rule would do nothing"),
        ("skills: [{dir: ., path: /skills}]", "needs one of `dir`"),
        ("skills: [{path: /skills, writable: true}]", "set this on the mount"),
    ] {
        let error = load_with(yaml).unwrap_err();
        assert!(error.contains(wanted), "{yaml}: {error}");
    }
}

#[test]
fn a_context_is_checked_and_its_values_stay_in_their_segments() {
    let agent = load_with(
        "context_schema: {user: {type: string, required: true}, team: {type: integer, default: 7}}
mounts: {/m: {store: [users, '{context.user}', 'team-{context.team}']}}",
    );
    let AgentDefinition { context_schema: Some(schema), mounts, .. } = agent.unwrap() else { panic!() };
    let MountBacking::Store(namespace) = &mounts["/m"].backing else { panic!() };
    let resolve = |json| schema.check(context(json)).and_then(|context| namespace.resolve(&context));

    assert_eq!(resolve(json!({"user": "a/{context.team}.b"})).unwrap(), ["users", "a/{context.team}.b", "team-7"]);
    for (given, wanted) in [
        (json!({"user": null}), "context.user is required"),
        (json!({"user": 5}), "context.user must be of type string"),
        (json!({"user": ""}), "context.user is needed for a store mount"),
        (json!({"usr": "a"}), "did you mean `user`?"),
    ] {
        assert!(resolve(given).unwrap_err().contains(wanted), "{wanted}");
    }
}
