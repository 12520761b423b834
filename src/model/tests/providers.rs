//! Tests each provider against a mock server that enforces the rules from the provider's SDK or documentation.

use super::mock_provider::{MockProvider, ReceivedRequest, error_response, send_greeting};
use super::*;
use crate::model::endpoint_url::EndpointUrl;

const BEARER: &[(&str, &str)] = &[("authorization", "Bearer sk-test-key")];
const ANTHROPIC_HEADERS: &[(&str, &str)] = &[("x-api-key", KEY), ("anthropic-version", "2023-06-01")];
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
const LEVELS: [&str; 4] = ["off", "low", "medium", "high"];

const OPENAI_CHAT: &str = "model messages stream stream_options tools max_completion_tokens reasoning_effort";
const COMPATIBLE_CHAT: &str = "model messages stream stream_options tools max_tokens reasoning_effort";
const RESPONSES: &str = "model input instructions stream store include tools max_output_tokens reasoning";
const MESSAGES: &str = "model messages system stream tools max_tokens thinking output_config";

/// What one provider requires of a request for one model.
#[derive(Clone, Copy)]
struct RequestRules {
    path: &'static str,
    /// The headers that must be sent. No other credential may be sent.
    headers: &'static [(&'static str, &'static str)],
    /// The value of `model`, or an empty string if the body must not have that field.
    model: &'static str,
    /// The fields that the body may have, with spaces between them.
    fields: &'static str,
    /// The efforts that the model accepts, in whichever field its provider expects the effort.
    efforts: &'static str,
    /// The types of `thinking` that the model takes.
    thinking: &'static str,
}

const CHAT: RequestRules = RequestRules {
    path: "/v1/chat/completions",
    headers: BEARER,
    model: "",
    fields: COMPATIBLE_CHAT,
    efforts: "low medium high",
    thinking: "",
};
const CLAUDE: RequestRules =
    RequestRules { path: "/v1/messages", headers: ANTHROPIC_HEADERS, fields: MESSAGES, thinking: "adaptive", ..CHAT };
const GPT: RequestRules = RequestRules { path: "/v1/responses", fields: RESPONSES, ..CHAT };

impl RequestRules {
    fn check(&self, request: &ReceivedRequest) -> Result<(), String> {
        let require = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(format!("broken rule: {rule}")) };
        let is_among = |list: &str, word: &str| list.split(' ').any(|known| known == word);
        require(request.uri.path() == self.path, request.uri.path())?;
        for name in CREDENTIAL_HEADERS.into_iter().chain(["anthropic-version"]) {
            let expected = self.headers.iter().find(|(header, _)| *header == name).map_or("", |(_, value)| value);
            require(request.header(name) == expected, name)?;
        }
        let body = request.json();
        require(json::text(&body["model"]) == self.model, "model")?;
        for (field, value) in body.as_object().unwrap() {
            require(is_among(self.fields, field) && !value.is_null(), field)?;
        }
        let efforts = [&body["reasoning_effort"], &body["reasoning"]["effort"], &body["output_config"]["effort"]];
        for effort in efforts.into_iter().filter_map(Value::as_str) {
            require(is_among(self.efforts, effort), effort)?;
        }
        if let Some(kind) = body["thinking"]["type"].as_str() {
            require(is_among(self.thinking, kind), kind)?;
        }
        if is_among(self.fields, "system") {
            let limit = body["max_tokens"].as_u64().ok_or("max_tokens is required")?;
            let budget = body["thinking"]["budget_tokens"].as_u64();
            require(budget.is_some() == (body["thinking"]["type"] == "enabled"), "budget_tokens")?;
            require(budget.is_none_or(|budget| (1024..limit).contains(&budget)), "the size of the budget")?;
        }
        if is_among(self.fields, "anthropic_version") {
            require(body["anthropic_version"] == "vertex-2023-10-16", "anthropic_version")?;
        }
        Ok(())
    }

    /// Asserts that the model accepts a request with no `reasoning` and with each level of `reasoning`. Returns the
    /// body that was sent for `high`.
    async fn assert_accepted(self, keys: &str, variables: &[(&str, &str)]) -> Value {
        let mock = MockProvider::start(move |request| match self.check(request) {
            Ok(()) => request.reply(),
            Err(rule) => error_response(400, &rule),
        })
        .await;
        for level in ["null"].into_iter().chain(LEVELS) {
            let model = mock.model(&format!("{{{keys}, reasoning: {level}}}"), variables);
            assert_eq!(send_greeting(&model).await.as_deref(), Ok("ok"), "{keys}, reasoning: {level}");
        }
        mock.last().json()
    }
}

#[tokio::test]
async fn openai() {
    let variables = [("OPENAI_BASE_URL", "$URL/v1"), ("OPENAI_API_KEY", KEY)];
    let body = RequestRules { model: "gpt-6.2-sol", ..GPT }.assert_accepted("name: gpt-6.2-sol", &variables).await;
    assert_eq!([&body["reasoning"], &body["max_output_tokens"]], [&json!({"effort": "high"}), &json!(64_000)]);

    let rules = RequestRules { model: "gpt-5.2", fields: OPENAI_CHAT, efforts: "none low medium high", ..CHAT };
    let body = rules.assert_accepted("name: gpt-5.2", &variables).await;
    assert_eq!([&body["reasoning_effort"], &body["max_completion_tokens"]], [&json!("high"), &json!(64_000)]);

    RequestRules { model: "gpt-4o", efforts: "", ..CHAT }.assert_accepted("name: gpt-4o", &variables).await;
    RequestRules { model: "gpt-5.5-pro", efforts: "medium high", ..GPT }
        .assert_accepted("name: gpt-5.5-pro", &variables)
        .await;
    let rules = RequestRules { model: "gpt-5", efforts: "minimal low medium high", ..GPT };
    rules.assert_accepted("provider: openai-responses, name: gpt-5", &variables).await;
}

#[tokio::test]
async fn anthropic() {
    let variables = [("ANTHROPIC_BASE_URL", "$URL"), ("ANTHROPIC_API_KEY", KEY)];
    let body =
        RequestRules { model: "claude-opus-5-6", ..CLAUDE }.assert_accepted("name: claude-opus-5-6", &variables).await;
    assert_eq!([&body["thinking"]["type"], &body["output_config"]["effort"]], ["adaptive", "high"]);

    let rules = RequestRules { model: "claude-sonnet-5-5", thinking: "adaptive between_tools", ..CLAUDE };
    rules.assert_accepted("name: claude-sonnet-5-5", &variables).await;

    let haiku = RequestRules { model: "claude-haiku-4-5", thinking: "enabled disabled", efforts: "", ..CLAUDE };
    for (limit, budget) in [(50_000, json!(24_576)), (4096, json!(2048)), (1025, json!(1024)), (1024, Value::Null)] {
        let body = haiku.assert_accepted(&format!("name: claude-haiku-4-5, max_tokens: {limit}"), &variables).await;
        assert_eq!(body["thinking"]["budget_tokens"], budget);
    }
}

#[tokio::test]
async fn openrouter() {
    let variables = [("OPENROUTER_BASE_URL", "$URL/api/v1"), ("OPENROUTER_API_KEY", KEY)];
    let fields = "model messages stream stream_options tools max_tokens reasoning cache_control";
    for model in ["anthropic/claude-opus-5.5", "openai/gpt-6.2-sol", "google/gemini-4-neon"] {
        let rules = RequestRules { path: "/api/v1/chat/completions", model, fields, ..CHAT };
        let body = rules.assert_accepted(&format!("provider: openrouter, name: {model}"), &variables).await;
        assert_eq!(body["reasoning"], json!({"effort": "high"}));
    }
}

#[tokio::test]
async fn gemini() {
    let variables = [("GEMINI_BASE_URL", "$URL"), ("GOOGLE_API_KEY", KEY)];
    let rules = RequestRules { path: "/v1beta/openai/chat/completions", model: "gemini-3.8-flash", ..CHAT };
    assert_eq!(rules.assert_accepted("name: gemini-3.8-flash", &variables).await["reasoning_effort"], "high");
    let rules = RequestRules { model: "gemini-3-pro-preview", efforts: "low high", ..rules };
    rules.assert_accepted("name: gemini-3-pro-preview", &variables).await;
}

#[tokio::test]
async fn azure() {
    let variables = [("AZURE_OPENAI_ENDPOINT", "$URL/"), ("AZURE_OPENAI_API_KEY", KEY)];
    let headers = &[("api-key", KEY)];
    let rules = RequestRules { path: "/openai/v1/responses", headers, model: "gpt-6-astra", ..GPT };
    rules.assert_accepted("provider: azure, name: gpt-6-astra", &variables).await;

    let efforts = "none low medium high";
    let rules =
        RequestRules { path: "/openai/v1/chat/completions", model: "mine", fields: OPENAI_CHAT, efforts, ..rules };
    rules.assert_accepted("provider: azure, name: mine, max_tokens: 500", &variables).await;
    let with_entra_token = "provider: azure, name: mine, api_key_command: [echo, sk-test-key]";
    RequestRules { headers: BEARER, ..rules }.assert_accepted(with_entra_token, &variables).await;

    let headers = &[("api-key", KEY), ("x-api-key", KEY), ("anthropic-version", "2023-06-01")];
    let rules = RequestRules { path: "/anthropic/v1/messages", headers, model: "claude-opus-5-5", ..CLAUDE };
    rules.assert_accepted("provider: azure, name: claude-opus-5-5", &variables).await;
}

#[tokio::test]
async fn bedrock_with_an_api_key() {
    let variables = [("BEDROCK_BASE_URL", "$URL"), ("AWS_BEARER_TOKEN_BEDROCK", KEY)];
    let cases = [
        RequestRules { path: "/anthropic/v1/messages", model: "global.anthropic.claude-opus-5-5", ..CLAUDE },
        RequestRules { path: "/openai/v1/responses", model: "us.openai.gpt-6-astra", ..GPT },
        RequestRules { path: "/openai/v1/chat/completions", model: "openai.gpt-oss-120b-1:0", ..CHAT },
    ];
    for rules in cases {
        rules.assert_accepted(&format!("provider: bedrock, name: '{}'", rules.model), &variables).await;
    }
}

#[tokio::test]
async fn vertex_with_a_token() {
    let variables = [("TOKEN", KEY), ("GOOGLE_CLOUD_PROJECT", "p")];
    let keys = "provider: vertex, base_url: '$URL', api_key_env: TOKEN";
    let claude = RequestRules {
        path: "/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-opus-5-5@default:streamRawPredict",
        headers: BEARER,
        fields: "anthropic_version messages system stream tools max_tokens thinking output_config",
        ..CLAUDE
    };
    claude.assert_accepted(&format!("{keys}, name: claude-opus-5-5@default, region: us-east5"), &variables).await;

    let path = "/v1/projects/p/locations/global/endpoints/openapi/chat/completions";
    let gemini = RequestRules { path, model: "google/gemini-3.5-flash", ..CHAT };
    gemini.assert_accepted(&format!("{keys}, name: gemini-3.5-flash"), &variables).await;
}

#[tokio::test]
async fn deepseek() {
    let variables = [("DEEPSEEK_BASE_URL", "$URL"), ("DEEPSEEK_API_KEY", KEY)];
    let rules = RequestRules {
        path: "/chat/completions",
        model: "deepseek-flash",
        fields: "model messages stream stream_options tools max_tokens thinking reasoning_effort",
        efforts: "low high",
        thinking: "enabled disabled",
        ..CHAT
    };
    let body = rules.assert_accepted("name: deepseek-flash", &variables).await;
    assert_eq!([&body["thinking"]["type"], &body["reasoning_effort"]], ["enabled", "high"]);
}

#[tokio::test]
async fn mistral() {
    let variables = [("MISTRAL_BASE_URL", "$URL"), ("MISTRAL_API_KEY", KEY)];
    let fields = "model messages stream tools max_tokens reasoning_effort";
    let cases = [
        ("mistral-large-latest", "low medium high"),
        ("mistral-small-latest", "none high"),
        ("ministral-8b-latest", ""),
    ];
    for (model, efforts) in cases {
        RequestRules { model, fields, efforts, ..CHAT }.assert_accepted(&format!("name: {model}"), &variables).await;
    }
}

#[tokio::test]
async fn groq() {
    let variables = [("GROQ_BASE_URL", "$URL"), ("GROQ_API_KEY", KEY)];
    let cases = [
        ("openai/gpt-oss-120b", "low medium high"),
        ("qwen/qwen3.8-27b", "none default low medium high"),
        ("qwen/qwen3-32b", "none default"),
        ("llama-3.3-70b-versatile", ""),
    ];
    for (model, efforts) in cases {
        let rules = RequestRules { path: "/openai/v1/chat/completions", model, fields: OPENAI_CHAT, efforts, ..CHAT };
        rules.assert_accepted(&format!("provider: groq, name: {model}, max_tokens: 500"), &variables).await;
    }
}

#[tokio::test]
async fn xai() {
    let variables = [("XAI_BASE_URL", "$URL/v1"), ("XAI_API_KEY", KEY)];
    for (model, efforts) in [("grok-4.7", "low medium high"), ("grok-4.3", "none low medium high"), ("grok-4.20", "")] {
        RequestRules { model, efforts, ..CHAT }.assert_accepted(&format!("name: {model}"), &variables).await;
    }
}

#[tokio::test]
async fn ollama() {
    // The key is for Ollama's cloud, and `OLLAMA_HOST` is not a `*_BASE_URL` variable.
    let variables = [("OLLAMA_HOST", "$URL"), ("OLLAMA_API_KEY", KEY)];
    let rules = RequestRules { headers: &[], model: "qwen3:8b", efforts: "none low medium high", ..CHAT };
    let body = rules.assert_accepted("provider: ollama, name: 'qwen3:8b', max_tokens: 500", &variables).await;
    assert_eq!(body["max_tokens"], 500);
    RequestRules { model: "llama3.2", efforts: "", ..rules }
        .assert_accepted("provider: ollama, name: llama3.2", &variables)
        .await;
}

#[tokio::test]
async fn argo() {
    let variables = [("ARGO_BASE_URL", "$URL/argoapi/v1"), ("ARGO_USER", KEY)];
    let fields = "model user messages stream stream_options tools max_completion_tokens reasoning_effort";
    let rules =
        RequestRules { path: "/argoapi/v1/chat/completions", model: "gpt56sol", fields, efforts: "none", ..CHAT };
    let body = rules.assert_accepted("provider: argo, name: gpt-5.6-sol", &variables).await;
    assert_eq!([&body["user"], &body["reasoning_effort"]], [KEY, "none"]);
    let rules = RequestRules { model: "gpto3mini", efforts: "low medium high", ..rules };
    rules.assert_accepted("provider: argo, name: o3-mini", &variables).await;

    let efforts = "none low medium high";
    let through_a_proxy = RequestRules { headers: &[], model: "claude-opus-4.8", fields: OPENAI_CHAT, efforts, ..CHAT };
    through_a_proxy.assert_accepted("provider: argo, name: claude-opus-4.8, base_url: '$URL/v1'", &variables).await;
}

#[tokio::test]
async fn extra_body_wins_over_the_translated_fields() {
    let mock = MockProvider::start(ReceivedRequest::reply).await;
    let budget = json!({"type": "enabled", "budget_tokens": 5000});
    let cases = [
        (
            "gpt-6-sol",
            json!({"reasoning": {"summary": "auto"}}),
            "reasoning",
            json!({"effort": "low", "summary": "auto"}),
        ),
        ("gpt-6-sol", json!({"reasoning": null}), "reasoning", Value::Null),
        ("claude-opus-4-6", json!({"thinking": budget}), "thinking", budget.clone()),
        ("gpt-5.2", json!({"max_tokens": 7}), "max_completion_tokens", Value::Null),
        ("grok-4.7", json!({"max_completion_tokens": 7}), "max_tokens", Value::Null),
    ];
    for (name, extra_body, field, expected) in cases {
        let yaml = format!("{{name: {name}, base_url: '$URL', reasoning: low, extra_body: {extra_body}}}");
        send_greeting(&mock.model(&yaml, &[])).await.unwrap();
        assert_eq!(mock.last().json()[field], expected, "{yaml}");
    }
}

#[tokio::test]
async fn no_providers_own_credential_goes_to_a_url_in_the_agents_file() {
    let mock = MockProvider::start(|_| error_response(401, "Who are you?")).await;
    let names = "openai openai-responses anthropic openrouter gemini azure bedrock vertex deepseek mistral groq xai \
                 ollama argo";
    for name in names.split(' ') {
        let yaml = format!("{{provider: {name}, name: m, base_url: '$URL/theirs'}}");
        let row = mock.config(&yaml).provider.row().unwrap();
        let mut variables: Vec<_> = row.key_variables.iter().map(|variable| (*variable, KEY)).collect();
        variables.extend([(row.base_url_variables[0], "$URL/ours"), ("AWS_REGION", "us-east-1")]);

        let message = send_greeting(&mock.model(&yaml, &variables)).await.unwrap_err();
        assert!(
            message.contains("Who are you?") && message.contains("set api_key_env or api_key_command"),
            "{message}"
        );
        let request = mock.last();
        assert_eq!(CREDENTIAL_HEADERS.map(|header| request.header(header)), [""; 3], "{name}");

        variables.push(("MINE", "my-own-key"));
        let yaml = yaml.replace('}', ", api_key_env: MINE}");
        assert!(!send_greeting(&mock.model(&yaml, &variables)).await.unwrap_err().contains("no key was sent"));
        let request = mock.last();
        assert!(CREDENTIAL_HEADERS.iter().any(|header| request.header(header).ends_with("my-own-key")), "{name}");
    }
    let received = mock.received.lock().unwrap();
    assert!(received.iter().all(|request| request.uri.path().starts_with("/theirs/")), "a credential was fetched");
}

/// No request is sent here.
#[tokio::test]
async fn each_provider_has_its_usual_url_and_a_base_url_may_end_in_many_ways() {
    let mock = MockProvider::start(ReceivedRequest::reply).await;
    let env = |name: &str| match name {
        "AWS_REGION" => Some("eu-west-1".to_owned()),
        "GOOGLE_CLOUD_PROJECT" => Some("p".to_owned()),
        "OLLAMA_HOST" => Some("box.test".to_owned()),
        "XAI_BASE_URL" => Some("http://env.test".to_owned()),
        _ => None,
    };
    let trusted = [
        ("gpt-6-sol", "https://api.openai.com/v1/responses"),
        ("claude-opus-5", "https://api.anthropic.com/v1/messages"),
        ("gemini-4-neon", "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        ("openrouter:m", "https://openrouter.ai/api/v1/chat/completions"),
        ("deepseek:m", "https://api.deepseek.com/chat/completions"),
        ("mistral:m", "https://api.mistral.ai/v1/chat/completions"),
        ("groq:m", "https://api.groq.com/openai/v1/chat/completions"),
        ("argo:m", "https://apps.inside.anl.gov/argoapi/v1/chat/completions"),
        ("xai:m", "http://env.test/v1/chat/completions"),
        ("{provider: xai, name: m, base_url: 'http://env.test/v1/'}", "http://env.test/v1/chat/completions"),
        ("bedrock:claude-opus-5", "https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic/v1/messages"),
        (
            "{provider: vertex, name: claude-opus-5, region: eu}",
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic/models/\
             claude-opus-5:streamRawPredict",
        ),
        (
            "{provider: vertex, name: m, base_url: 'https://us-east5-aiplatform.googleapis.com'}",
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/endpoints/openapi/chat/completions",
        ),
        (
            "{provider: azure, name: claude-opus-5, base_url: 'https://a.services.ai.azure.com/openai/v1/'}",
            "https://a.services.ai.azure.com/anthropic/v1/messages",
        ),
        (
            "{provider: azure, name: m, base_url: 'https://a.openai.azure.com/openai/deployments/m?api-version=1'}",
            "https://a.openai.azure.com/openai/deployments/m/chat/completions?api-version=1",
        ),
    ];
    let untrusted = [
        ("ollama:m", "http://box.test:11434/v1/chat/completions"),
        ("{name: gpt-4o, base_url: 'http://api.openai.com/v1'}", "http://api.openai.com/v1/chat/completions"),
        ("{name: gpt-4o, base_url: 'https://api.x.ai/v1'}", "https://api.x.ai/v1/chat/completions"),
        ("{name: gpt-4o, base_url: 'http://a.test/v1/?v=1'}", "http://a.test/v1/chat/completions?v=1"),
        ("{name: gpt-6-sol, base_url: 'http://a.test/v1/chat/completions'}", "http://a.test/v1/responses"),
        ("{name: claude-opus-5, base_url: 'http://a.test/x'}", "http://a.test/x/v1/messages"),
        ("{name: claude-opus-5, base_url: 'http://a.test/v1'}", "http://a.test/v1/messages"),
        ("{provider: xai, name: m, base_url: 'http://env.test:81'}", "http://env.test:81/v1/chat/completions"),
    ];
    for (cases, is_trusted) in [(&trusted[..], true), (&untrusted[..], false)] {
        for (yaml, url) in cases {
            let config = mock.config(yaml);
            let row = config.provider.row().unwrap();
            let endpoint_url = EndpointUrl::new(row, config.wire_format().unwrap(), &config, &env).unwrap();
            assert_eq!((endpoint_url.url.as_str(), endpoint_url.is_trusted), (*url, is_trusted));
        }
    }
}

/// No request is sent here.
#[tokio::test]
async fn a_provider_that_lacks_a_setting_names_it() {
    let mock = MockProvider::start(ReceivedRequest::reply).await;
    let in_region = "{provider: bedrock, name: m, region: us-east-1}";
    let cases: [(_, &[(&str, &str)], _); 11] = [
        ("groq:m", &[("OPENAI_API_KEY", KEY)], "model.api_key_env: GROQ_API_KEY is not set"),
        ("argo:m", &[], "model.api_key_env: ARGO_USER is not set; export it with your Argonne user name"),
        ("xai:m", &[("XAI_BASE_URL", "localhost")], "model.base_url: XAI_BASE_URL must be an http"),
        ("azure:m", &[], "model.base_url: is missing; give your resource's URL"),
        ("bedrock:m", &[], "model.region: is missing"),
        ("bedrock:m", &[("AWS_REGION", "example.test/")], "model.region: expected a region"),
        (in_region, &[("AWS_PROFILE", "absent")], "model.provider: AWS credentials: AWS_PROFILE names `absent`"),
        (in_region, &[("AWS_EC2_METADATA_DISABLED", "True")], "model.provider: AWS credentials: none were found"),
        (in_region, &[("AWS_ACCESS_KEY_ID", "a")], "model.provider: AWS credentials: AWS_ACCESS_KEY_ID is set, but"),
        ("vertex:m", &[], "model.project: is missing"),
        ("{provider: vertex, name: m, project: p, region: example.test/}", &[], "model.region: expected `global`"),
    ];
    for (yaml, variables, start) in cases {
        let message = mock.try_model(yaml, variables).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}
