//! Each provider's requests and answers, and its key.

use super::*;

const QUERY: &str = "knots & c++";
const KEY: &str = "the-search-key";

fn search() -> Value {
    call("web_search", json!({"query": QUERY}))
}

fn answer(body: Value) -> Page {
    Page::of("application/json", body.to_string())
}

/// Searches once, on a server that has `page` at `path`. Returns the result and the request.
fn search_with(mut settings: Value, path: &str, page: Page) -> (Value, Visit) {
    let provider = WebServer::new();
    provider.put(path, page);
    settings["url"] = provider.url(settings["url"].as_str().unwrap_or_default()).into();
    let mut site = site_with(json!({"search": settings}));
    site.env("MY_KEY", KEY).env("BRAVE_API_KEY", KEY).env("TAVILY_API_KEY", KEY);
    let [result] = results_of(&mut site, [search()]);
    assert_eq!(provider.visits().len(), 1);
    (result, provider.visits().remove(0))
}

#[test]
fn each_provider_is_asked_in_its_own_way() {
    let found =
        |snippet: &str| json!([{"title": "Bowline", "url": "https://a.example/b", snippet: "A fixed\n2. loop."}]);
    let expected = "1. Bowline\n   https://a.example/b\n   A fixed 2. loop.";

    let settings = json!({"provider": "searxng", "url": "/searx/"});
    let (result, visit) = search_with(settings, "/searx/search", answer(json!({"results": found("content")})));
    assert_eq!(result["content"], expected);
    assert_eq!(visit.line, "GET /searx/search?q=knots+%26+c%2B%2B&format=json");

    let settings = json!({"provider": "Brave", "api_key_env": "MY_KEY"});
    let page = answer(json!({"web": {"results": found("description")}}));
    let (result, visit) = search_with(settings, "/res/v1/web/search", page);
    assert_eq!(result["content"], expected);
    assert_eq!(visit.line, "GET /res/v1/web/search?q=knots+%26+c%2B%2B&count=10&text_decorations=false");
    assert_eq!(visit.headers["x-subscription-token"], KEY);

    let settings = json!({"provider": "tavily", "url": "/search", "api_key_env": "MY_KEY"});
    let (result, visit) = search_with(settings, "/search", answer(json!({"results": found("content")})));
    assert_eq!(result["content"], expected);
    assert_eq!(visit.line, "POST /search");
    assert_eq!(serde_json::from_slice::<Value>(&visit.body).unwrap(), json!({"query": QUERY, "max_results": 10}));
    assert_eq!(visit.headers["authorization"], format!("Bearer {KEY}"));
}

#[test]
fn a_providers_usual_key_goes_to_no_other_host() {
    for (provider, body) in [("brave", json!({"type": "search"})), ("tavily", json!({"results": []}))] {
        let (result, visit) = search_with(json!({"provider": provider, "url": "/search"}), "/search", answer(body));
        assert_eq!(result["content"], "Nothing was found.");
        assert!(visit.headers.values().all(|value| !value.to_str().unwrap().contains(KEY)));
    }
}

#[test]
fn a_failed_search_says_why_and_keeps_the_key() {
    let echo = answer(json!({"detail": {"error": format!("Bad key {KEY}")}})).status(401);
    let silent_engines = answer(json!({"results": [], "unresponsive_engines": [["bing", "timeout"]]}));
    for (provider, page, code, cause) in [
        ("tavily", echo, "configuration_error", "Bad key [redacted]"),
        ("tavily", Page::redirect("/elsewhere"), "configuration_error", "HTTP 302"),
        ("brave", Page::default().status(429), "io_error", "HTTP 429"),
        ("searxng", Page::default().status(403), "configuration_error", "search.formats"),
        ("searxng", Page::of("text/html", "<html>"), "configuration_error", "not a list of results"),
        ("searxng", silent_engines, "io_error", "did not answer: bing"),
    ] {
        let settings = json!({"provider": provider, "url": "/search", "api_key_env": "MY_KEY"});
        assert_failed(&search_with(settings, "/search", page).0, code, cause);
    }
}
