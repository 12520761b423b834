//! How a model is named, and what the tables of providers and models fill in.

use super::*;
use crate::agent::providers::PROVIDERS;

fn model_of(yaml: &str) -> ModelConfig {
    AgentFolder::new().load(&format!("name: a\nmodel: {yaml}")).unwrap().model
}

#[test]
fn a_bare_name_picks_its_makers_provider_in_both_forms() {
    let cases = [
        ("claude-opus-5-6", "anthropic"),
        ("GPT-6-luna", "openai"),
        ("o3", "openai"),
        ("gemini-4-neon", "gemini"),
        ("grok-4.7", "xai"),
        ("deepseek-flash", "deepseek"),
        ("mistral-large-latest", "mistral"),
    ];
    for (name, provider) in cases {
        assert_eq!(model_of(name).label(), format!("{provider}:{name}"));
        assert_eq!(model_of(&format!("{{name: {name}}}")), model_of(name));
    }
}

#[test]
fn a_name_that_picks_no_provider_is_refused_with_the_nearest_choices() {
    let cases = [
        ("gpt-oss-120b", "`ollama:gpt-oss-120b`, or `openai:gpt-oss-120b`"),
        ("anthropic/claude-opus-5", "`anthropic:claude-opus-5` or `openrouter:anthropic/claude-opus-5`"),
        ("claude-opus-5@default", "`vertex:claude-opus-5@default`"),
        ("us.anthropic.claude-opus-5", "`bedrock:us.anthropic.claude-opus-5`"),
        ("gemini", "is a provider; add a model's name, as in `gemini:gemini-"),
        ("opnrouter:x", "the provider `opnrouter` is unknown; did you mean `openrouter`?"),
        ("google:x", "did you mean `gemini` or `vertex`?"),
        ("acme:x", "the provider `acme` is unknown; use one of: anthropic, openai,"),
        ("qwen3:8b", "such as `ollama:qwen3:8b`"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "such as `bedrock:us.anthropic."),
    ];
    for (text, part) in cases {
        let message = parse_model(text, Path::new("")).unwrap_err().message;
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_setting_that_could_have_no_effect_is_refused() {
    let cases = [
        ("reasoning: max", "model.reasoning: `max` is unknown; use one of: off, low, medium, high"),
        ("region: us-east-1", "model.region: only the providers `bedrock` and `vertex`"),
        ("project: p", "model.project: only the provider `vertex`"),
        ("api_key_env: K, api_key_command: [x]", "model.api_key_command: the key comes from"),
        ("api_key_command: []", "model.api_key_command: is empty"),
        ("api_key_command: echo SECRET", "model.api_key_command: expected a list"),
        ("retry_for: -1", "model.retry_for: expected a number of seconds from 0"),
    ];
    for (more, error) in cases {
        assert_refused(load_with_model(more), &format!("agent.yaml:2: {error}"));
    }
}

#[test]
fn the_cloud_keys_are_read() {
    let folder = AgentFolder::new();
    let yaml = "{provider: vertex, name: m, region: US-East5, project: p, api_key_command: [./key, a b], \
                reasoning: false, retry_for: 0}";
    let model = folder.load(&format!("name: a\nmodel: {yaml}")).unwrap().model;
    let command = model.api_key_command.clone().unwrap();
    assert_eq!(Path::new(&command.words[0]), folder.at("key"));
    assert_eq!(command.words[1..], ["a b"]);
    assert_eq!(command.folder, folder.at(""));
    let expected = ModelConfig {
        region: Some("us-east5".into()),
        project: Some("p".into()),
        api_key_command: Some(command),
        reasoning: Some(ReasoningLevel::Off),
        retry_for: Duration::ZERO,
        ..ModelConfig::new(ProviderKind::Vertex, "m")
    };
    assert_eq!(model, expected);
}

#[test]
fn the_table_fills_in_what_the_agent_leaves_out() {
    let cases = [
        ("claude-opus-5-6", Some(1_000_000), Some(64_000), Some(true)),
        ("openrouter:anthropic/claude-haiku-4.5", Some(200_000), Some(50_000), Some(true)),
        ("gpt-4o", Some(128_000), Some(16_384), Some(true)),
        ("deepseek-v4-pro", Some(1_000_000), Some(64_000), Some(false)),
        ("{name: claude-opus-5-6, context_window: 8000}", Some(8000), Some(2000), Some(true)),
        ("{name: claude-opus-5-6, max_tokens: 128000, vision: false}", Some(1_000_000), Some(128_000), Some(false)),
        ("{name: gpt-5.2, extra_body: {max_completion_tokens: 99}}", Some(272_000), Some(99), Some(true)),
        // What a model with open weights can do depends on its server.
        ("groq:qwen/qwen3.8-27b", Some(131_072), None, Some(true)),
        ("openai:gemma-4-31b", Some(131_072), None, None),
        ("ollama:gpt-oss:20b", None, None, None),
        ("ollama:gpt-oss:120b-cloud", Some(131_072), None, None),
        // Of the models that the table lacks, only those on Messages need a limit.
        ("openai:mine", None, None, None),
        ("anthropic:mine", None, Some(32_000), None),
    ];
    for (yaml, context_window, max_tokens, vision) in cases {
        let first = model_of(yaml);
        assert_eq!(
            (first.context_window, first.max_tokens, first.vision),
            (context_window, max_tokens, vision),
            "{yaml}"
        );
        let fallback = model_of(&format!("\n  name: gpt-6-sol\n  fallback: {yaml}")).fallback;
        assert_eq!(fallback.as_deref(), Some(&first));
    }
}

#[test]
fn the_provider_and_the_family_pick_the_wire_format_and_the_limit_on_tools() {
    use WireFormat::{Chat, Messages, Responses};
    let cases = [
        ("gpt-5.5", Chat, Some(128)),
        ("{name: gpt-5.5, reasoning: off}", Chat, Some(128)),
        ("{name: gpt-5.5, reasoning: low}", Responses, None),
        ("gpt-5.6", Responses, None),
        ("gpt-8", Responses, None),
        ("{name: gpt-5.6, api: chat}", Chat, Some(128)),
        ("{name: gpt-5.6, fallback: grok-4.7}", Responses, Some(128)),
        ("openai:openai/gpt-5.6", Chat, Some(128)),
        ("azure:gpt-6.2-sol", Responses, None),
        ("azure:claude-opus-5-5", Messages, None),
        ("bedrock:us.anthropic.claude-opus-5-5", Messages, None),
        ("bedrock:openai.gpt-oss-120b-1:0", Chat, Some(128)),
        ("openrouter:anthropic/claude-opus-5.5", Chat, None),
        ("argo:gpt-5.6-sol", Chat, Some(128)),
        ("ollama:mine", Chat, None),
    ];
    for (yaml, format, max_tools) in cases {
        let model = model_of(yaml);
        assert_eq!((model.wire_format(), model.max_tools()), (Some(format), max_tools), "{yaml}");
    }
}

#[test]
fn each_default_model_is_in_the_table_and_can_be_named_again() {
    for row in PROVIDERS.iter().filter(|row| row.default_model.is_some()) {
        let model = model::from_variables(|name| (name == row.key_variables[0]).then(|| "key".into())).unwrap();
        assert_eq!(model.provider, row.provider);
        assert!(model.context_window.is_some(), "{}", row.name);
        assert_eq!(parse_model(&model.label(), Path::new("")), Ok(model));
    }
    let first = model::from_variables(|_| Some("key".into())).unwrap();
    assert_eq!(first.label(), DEFAULT_MODEL);
}
