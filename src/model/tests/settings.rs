use super::*;

fn local() -> ModelConfig {
    ModelConfig { base_url: Some("http://127.0.0.1:1/v1".into()), ..ModelConfig::new(ProviderKind::OpenAi, "m") }
}

#[test]
fn a_bad_setting_is_named_with_its_remedy_and_without_its_secret() {
    let url = |url: &str| ModelConfig { base_url: Some(url.into()), ..local() };
    let key = |name: &str| ModelConfig { api_key_env: Some(name.into()), ..local() };
    let header = |name: &str, value: &str| ModelConfig { headers: [(name.into(), value.into())].into(), ..local() };
    let extra_body = serde_json::from_value(json!({"stream": false})).unwrap();
    let cases = [
        (ModelConfig::new(ProviderKind::Anthropic, "m"), "model.api_key_env: ANTHROPIC_API_KEY is not set; export"),
        (key("UNSET"), "model.api_key_env: UNSET is not set"),
        (key("sk-hidden"), "model.api_key_env: no such variable"),
        (url("localhost:8080"), "model.base_url: this must be an http"),
        (url("http://me:hidden@a.test"), "model.base_url: this must not hold"),
        (header("a b", "hidden"), "model.headers.a b: this is not"),
        (header("a", "hidden\r\nb: c"), "model.headers.a: the value holds"),
        (header("a", "hidden ${UNSET}"), "model.headers.a: UNSET is not set"),
        (header("a", "${hidden"), "model.headers.a: a ${ is never closed"),
        (ModelConfig { extra_body, ..local() }, "model.extra_body.stream: "),
        (ModelConfig { fallback: Some(Box::new(url(""))), ..local() }, "model.fallback.base_url: "),
    ];
    for (config, start) in cases {
        let message = try_model(&config).unwrap_err().to_string();
        assert!(message.starts_with(start) && !message.contains("hidden"), "{message}");
    }
}

#[tokio::test]
async fn a_local_server_needs_no_key() {
    let server = QueuedResponseServer::start([chat_reply("ok")]).await;
    ask(&model(&ModelConfig { api_key_env: None, ..server.config(ProviderKind::OpenAi) }), &[user("hi")])
        .await
        .unwrap();
    assert_eq!(server.request(0).headers.get("authorization"), None);
}

#[test]
fn a_hosted_model_sees_unless_told_otherwise() {
    let hosted = ModelConfig { api_key_env: Some("TEST_KEY".into()), ..ModelConfig::new(ProviderKind::OpenAi, "m") };
    let blind = ModelConfig { vision: Some(false), context_window: Some(9), ..hosted.clone() };
    let traits =
        [hosted, blind].map(|config| model(&config)).map(|model| (model.sees_images(), model.context_window()));
    assert_eq!(traits, [(true, None), (false, Some(9))]);
}
