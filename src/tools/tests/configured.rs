//! Declared tools, the catalog, `task`, `ask_human` and the supervisor.

use super::*;
use crate::agent::{CommandWord, Isolation, NetworkAllowList, SandboxConfig, ToolDefinition, ToolRequirements};
use crate::core::protocol::ToolSpec;
use crate::sandbox::shell::Shell;
use crate::sandbox::{Mounts, Sandbox};
use crate::tools::handler::SubagentDelegation;

fn tool(name: &str, description: &str) -> ToolDefinition {
    let properties = json!({"n": {"type": "integer"}, "maybe": {"type": ["string", "null"]}});
    let parameters = json!({"type": "object", "properties": properties});
    ToolDefinition {
        spec: ToolSpec { name: name.into(), description: description.into(), parameters },
        command: vec![CommandWord::Text("cat".into())],
        worker: false,
        idempotent: false,
        tags: Vec::new(),
        requires: ToolRequirements::default(),
        approval: false.into(),
        return_direct: false,
        timeout: None,
        network: None,
    }
}

fn agent_with(tools: Vec<ToolDefinition>, catalog: Vec<ToolDefinition>) -> AgentDefinition {
    let tools = tools.into_iter().map(Arc::new).collect();
    let catalog = catalog.into_iter().map(Arc::new).collect();
    AgentDefinition { tools, catalog, deep_agent: false, subagents: Vec::new(), ..agent("a") }
}

fn executor_for(definition: &AgentDefinition) -> ToolExecutor {
    ToolExecutor::new(ToolRegistry::new(definition, &options(true)))
}

fn names(executor: &ToolExecutor, loaded: &[String]) -> String {
    executor.specs(loaded).iter().map(|spec| spec.name.as_str()).collect::<Vec<_>>().join(" ")
}

fn review(
    executor: &ToolExecutor,
    fixture: &SandboxFixture,
    loaded: &[String],
    name: &str,
    args: Value,
) -> ToolCallVerdict {
    let call = tool_call(name, &args);
    block_on(executor.review(&call, loaded, &fixture.sandbox))
}

fn call(executor: &ToolExecutor, context: ToolCallContext, name: &str, args: Value) -> ToolCallOutput {
    block_on(executor.run(name, args.as_object().unwrap(), context))
}

#[test]
fn a_declared_tool_gets_its_words_input_file_and_variables_in_every_tier() {
    for isolation in [Isolation::Bubblewrap, Isolation::Landlock, Isolation::None] {
        let shell = match Shell::open(&SandboxConfig { isolation, ..SandboxConfig::default() }, &[]) {
            Ok(shell) => Arc::new(shell),
            Err(unavailable) => {
                crate::skip(&unavailable.cause);
                continue;
            }
        };
        let mut fixture = SandboxFixture::new();
        fixture.put("scratch/a", "");
        fixture.put("agent/t.sh", r#"echo noise >&2; printf '%s|%s|' "$1" "$CARGO_PKG_NAME"; cat; exit "$2""#);
        let mounts = Mounts::new(fixture.sandbox.mounts().iter().filter(|mount| mount.writable).cloned().collect());
        fixture.sandbox = Arc::new(Sandbox::new(mounts, Some(shell)));
        let script = |name, code: &str, env: &[&str]| {
            let text = |text: &str| CommandWord::Text(text.into());
            let command = vec![text("sh"), CommandWord::File(fixture.host("agent/t.sh")), text("$HOME; *"), text(code)];
            let requires =
                ToolRequirements { env: env.iter().map(|&name| name.into()).collect(), ..Default::default() };
            ToolDefinition { command, requires, ..tool(name, "") }
        };
        let executor = executor_for(&agent_with(
            vec![script("good", "0", &["CARGO_PKG_NAME"]), script("bad", "3", &[])],
            Vec::new(),
        ));
        let good = call(&executor, context(&fixture), "good", json!({"n": null, "maybe": null}));
        assert_eq!(
            good,
            ToolCallOutput {
                touched: TouchedFiles::Anything,
                ..ToolCallOutput::text("$HOME; *|holdfast|{\"maybe\":null}\n")
            }
        );
        let bad = call(&executor, context(&fixture), "bad", json!({}));
        assert_eq!(
            (bad.error, join_text_blocks(&bad.content)),
            (Some(ToolFailed.into()), "$HOME; *||{}\nnoise\n[Exit code 3]".into())
        );
    }
}

#[test]
fn approvals_override_a_tools_own_default_but_not_a_rule() {
    let asking = |name| ToolDefinition { approval: true.into(), return_direct: true, ..tool(name, "") };
    let mut definition = agent_with(vec![asking("own"), asking("off"), asking("narrow")], Vec::new());
    definition.approvals = [("off".into(), vec![]), ("narrow".into(), vec![DecisionKind::Approve])].into();
    let executor = executor_for(&definition);
    let all = Some(DecisionKind::all());
    let allow = |ask| ToolCallVerdict::Allow {
        effect_scope: ToolEffectScope::SandboxFiles,
        allowed_decisions: ask,
        is_question: false,
        return_direct: true,
    };
    let verdicts = ["own", "off", "narrow"].map(|name| review(&executor, &SandboxFixture::new(), &[], name, json!({})));
    assert_eq!(verdicts, [all.clone(), None, Some(vec![DecisionKind::Approve])].map(allow));
    assert_eq!(
        review(&executor, &SandboxFixture::with_rules(&["interrupt w /workspace/a"]), &[], "off", json!({})),
        allow(all)
    );
}

#[test]
fn without_a_shell_a_declared_tool_is_unavailable() {
    let executor = ToolExecutor::new(ToolRegistry::new(&agent_with(vec![tool("t", "")], Vec::new()), &options(false)));
    let verdict = review(&executor, &SandboxFixture::new(), &[], "t", json!({}));
    assert!(
        matches!(verdict, ToolCallVerdict::Refuse { error, message } if error.code == Unavailable && message.contains("shell"))
    );
}

#[test]
fn the_catalog_is_searched_and_loaded_whole_or_not_at_all() {
    let requires = ToolRequirements { env: vec!["HOLDFAST_NEVER_SET".into()], ..ToolRequirements::default() };
    let tagged = ToolDefinition { tags: vec!["words".into()], requires, ..tool("b", "B.") };
    let catalog = vec![tool("a", "Splits a\nword."), tagged, tool("countWords", "C."), tool("d", "D.")];
    let executor = executor_for(&agent_with(Vec::new(), catalog));
    let fixture = SandboxFixture::new();
    let found = join_text_blocks(&call(&executor, context(&fixture), "search_tools", json!({"query": "Word"})).content);
    assert_eq!(found.lines().map(|line| line.split(':').next().unwrap()).collect::<Vec<_>>(), ["countWords", "a", "b"]);
    assert!(found.contains("HOLDFAST_NEVER_SET"), "{found}");

    let load = |names| {
        let output = call(&executor, context(&fixture), "load_tools", json!({"names": names}));
        output.loaded.ok_or_else(|| output.error.unwrap().code)
    };
    let loaded = load(vec!["d", "a", "d", "write_todos"]).unwrap();
    assert_eq!(names(&executor, &loaded), "write_todos search_tools load_tools a d");
    assert_eq!([vec![], vec!["a", "b"], vec!["a", "z"]].map(load), [Ok(vec![]), Err(Unavailable), Err(UnknownTool)]);
    assert!(matches!(review(&executor, &fixture, &loaded, "a", json!({})), ToolCallVerdict::Allow { .. }));
    assert!(
        matches!(review(&executor, &fixture, &[], "a", json!({})), ToolCallVerdict::Refuse { message, .. } if message.contains("load_tools"))
    );
}

#[test]
fn a_large_family_leaves_room_in_a_search() {
    let member = |n| ToolDefinition { tags: vec!["site".into()], ..tool(&format!("file_{n:02}"), "") };
    let catalog = (0..12).map(member).chain([tool("other", "Reads a file.")]).collect();
    let executor = executor_for(&agent_with(Vec::new(), catalog));
    let fixture = SandboxFixture::new();
    let found = join_text_blocks(&call(&executor, context(&fixture), "search_tools", json!({"query": "file"})).content);
    let names: Vec<_> = found.lines().map(|line| line.split(':').next().unwrap()).collect();
    assert_eq!(names[..6], ["file_00", "file_01", "file_02", "file_03", "other", "file_04"]);
}

#[test]
fn a_poor_match_is_no_match_and_tools_that_can_run_come_first() {
    let requires = ToolRequirements { env: vec!["HOLDFAST_NEVER_SET".into()], ..ToolRequirements::default() };
    let catalog = vec![
        ToolDefinition { requires, ..tool("fetch_spectrum", "Fetch the spectrum of a crystal from a database.") },
        tool("plot", "Draw a spectrum on a page, and show a message."),
    ];
    let executor = executor_for(&agent_with(Vec::new(), catalog));
    let fixture = SandboxFixture::new();
    for (query, expected) in [
        ("fetch web page", &["No tool matches"][..]),
        ("send a chat message to the team", &["No tool matches"]),
        ("web page", &["No tool matches"]),
        ("crystal properties", &["fetch_spectrum"]),
        ("fetch", &["fetch_spectrum"]),
        ("spectrum", &["plot", "fetch_spectrum"]),
        ("", &["plot", "fetch_spectrum"]),
        ("fetch_spectrum", &["fetch_spectrum", "plot"]),
    ] {
        let found =
            join_text_blocks(&call(&executor, context(&fixture), "search_tools", json!({"query": query})).content);
        let names: Vec<_> = found.lines().map(|line| line.split([':', '.']).next().unwrap()).collect();
        assert_eq!(names, expected, "{query}");
    }
}

#[test]
fn attached_loaded_and_client_tools_together_stay_within_the_models_limit() {
    let many =
        |prefix: &str, count| (0..count).map(|number| tool(&format!("{prefix}{number}"), "")).collect::<Vec<_>>();
    let size = |count| ToolRegistry::new(&agent_with(many("t", count), many("c", 9)), &options(true)).check_size(false);
    assert_eq!(size(125), Ok(()));
    assert!(size(126).unwrap_err().message.contains("129 tools are attached, and the model takes at most 128"));

    let executor = executor_for(&agent_with(many("t", 120), many("c", 9)));
    let client: Vec<_> = many("client", 6).into_iter().map(|tool| tool.spec).collect();
    assert!(executor.check_client_tools(&client).unwrap_err().contains("room for 5"));
    assert_eq!(executor.check_client_tools(&client[..5]), Ok(()));

    let fixture = SandboxFixture::new();
    let with_client = executor.with_client_tools(&client[..3]);
    let three = ["c0", "c1", "c2"].map(String::from);
    let loads = |executor: &ToolExecutor, names: &[String]| match review(
        executor,
        &fixture,
        &[],
        "load_tools",
        json!({"names": names}),
    ) {
        ToolCallVerdict::Refuse { error, .. } => Err(error.code),
        _ => Ok(()),
    };
    assert_eq!(loads(&executor, &three), Ok(()));
    assert_eq!(loads(&with_client, &three[..2]), Ok(()));
    assert_eq!(loads(&with_client, &three), Err(LimitExceeded));
    assert_eq!(with_client.specs(&three).len(), 128);
}

#[test]
fn a_digest_follows_the_command_and_not_the_description() {
    let digest = |tool| executor_for(&agent_with(Vec::new(), vec![tool])).definition_digest("t");
    assert_eq!(digest(tool("t", "one")), digest(tool("t", "two")));
    assert_ne!(
        digest(tool("t", "")),
        digest(ToolDefinition { command: vec![CommandWord::Text("rm".into())], ..tool("t", "") })
    );
    assert_eq!(
        ["write_todos", "t"].map(|name| new_executor(settings()).definition_digest(name)),
        [Some(String::new()), None]
    );
}

#[test]
fn a_digest_follows_the_hosts_and_not_their_spelling() {
    let digest = |hosts: Option<&[&str]>| {
        let tool = ToolDefinition { network: hosts.map(NetworkAllowList::of), ..tool("t", "") };
        executor_for(&agent_with(Vec::new(), vec![tool])).definition_digest("t")
    };
    assert_eq!(digest(Some(&["a.example", "b.example"])), digest(Some(&["B.example.", "a.example"])));
    assert_ne!(digest(Some(&["a.example"])), digest(Some(&["a.example:22"])));
    assert_ne!(digest(Some(&[])), digest(None));
}

#[test]
fn a_supervisor_delegates_asks_and_reads_only_what_is_handed_back() {
    let subagents = vec![agent("general-purpose"), agent("other")];
    let base = agent_with(Vec::new(), Vec::new());
    let executor = executor_for(&AgentDefinition {
        supervisor: true,
        deep_agent: true,
        human_supervised: true,
        auto_approve: true,
        subagents,
        ..base
    });
    let fixture = SandboxFixture::new();
    assert_eq!(names(&executor, &[]), "read_file write_todos task ask_human");

    let task = |args| call(&executor, context(&fixture), "task", args).delegate;
    let delegation = SubagentDelegation { subagent: "general-purpose".into(), description: "x".into() };
    assert_eq!(task(json!({"description": "x", "subagent_type": null})), Some(delegation));
    assert_eq!(
        [json!({"description": " "}), json!({"description": "x", "subagent_type": "z"})].map(task),
        [None, None]
    );

    let ask = Some(vec![DecisionKind::Reject, DecisionKind::Respond]);
    let verdict = review(&executor, &fixture, &[], "ask_human", json!({"question": "?"}));
    assert_eq!(
        verdict,
        ToolCallVerdict::Allow {
            effect_scope: ToolEffectScope::ReadOnly,
            allowed_decisions: ask,
            is_question: true,
            return_direct: false
        }
    );

    fixture.put("work/a", "a");
    fixture.put("work/b", "b");
    fixture.link("skill/link", "/workspace/b");
    assert_eq!(run(&fixture, "download_files", json!({"paths": ["a", "absent"]})).linked_files, [path("a")]);
    let errors = ["a", "/holdfast/skills/s/SKILL.md", "b", "/holdfast/skills/s/link"].map(|file| {
        let context =
            ToolCallContext { readable_paths: Some(Arc::new(["/workspace/a".into()].into())), ..context(&fixture) };
        call(&executor, context, "read_file", json!({"file_path": file})).error.map(|error| error.code)
    });
    assert_eq!(errors, [None, None, Some(PolicyDenied), Some(PolicyDenied)]);
}
