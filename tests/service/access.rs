//! API keys, rate limits and CORS.

use crate::support::*;
use crate::users::{ANN, BOB, with_keys};

#[test]
fn the_file_names_a_variable_or_a_digest() {
    let mut site = Site::new();
    let toml = "[[api_keys]]\nuser = 'ann'\nrole = 'Admin'\nkey_env = 'ANN_KEY'\n\
                [[api_keys]]\nuser = 'Böb: the/second'\nkey_sha256 = '20e8e0c37a544b9cc85f35fb43667ea85ffaf10a10ad20ce476e0a11f70c2a30'\n";
    site.env("ANN_KEY", ANN).env("HOLDFAST_LOG", "trace").write("holdfast.toml", toml);
    let server = site.start();
    let me = |headers: &[(&str, &str)]| {
        let request = server.bare(Method::GET, "/api/v1/me").header("host", "agents.example");
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).fetch()
    };
    let bearer = format!("bearer {ANN}");
    assert_fields(&me(&[("authorization", &bearer)]).json(), json!({"user": "ann", "roles": ["user", "admin"]}));
    let bob = me(&[("authorization", "Basic cHJveHk="), ("x-api-key", BOB)]).json();
    assert_fields(&bob, json!({"user": "Böb: the/second", "roles": ["user"]}));
    me(&[("authorization", &bearer), ("x-api-key", BOB)]).assert_problem(401, "unauthorized");
    me(&[("x-api-key", "20e8e0c37a544b9cc85f35fb43667ea85ffaf10a10ad20ce476e0a11f70c2a30")])
        .assert_problem(401, "unauthorized");

    assert_eq!(server.sign_in(ANN).run("Hi.")["status"], "completed");
    assert!(!server.terminate().stderr.contains("key-of-"));
    assert_eq!(site.files_holding("data", "key-of-"), [] as [std::path::PathBuf; 0]);
}

#[test]
fn a_bad_setting_is_named_and_no_secret_shown() {
    let long = "HIDDEN".repeat(6);
    let cases = [
        ("", "HOLDFAST_API_KEYS", "ann:HIDDEN".into(), "entry 1: a key is 16 to"),
        ("", "HOLDFAST_API_KEYS", long.clone(), "entry 1: expected user:key"),
        ("", "HOLDFAST_API_KEYS", ",".into(), "entry 1: expected user:key"),
        ("", "HOLDFAST_API_KEYS", format!(":{long}"), "entry 1: a user's name is"),
        ("", "HOLDFAST_API_KEYS", format!("ann:{long}:HIDDEN"), "entry 1: the role is"),
        ("", "HOLDFAST_API_KEYS", format!("ann:{long}, bob:{long}"), "entry 2: an earlier entry has the same key"),
        ("", "HOLDFAST_JWT_SECRET", "HIDDEN".into(), "at least 32 bytes"),
        ("", "HOLDFAST_JWT_ISSUER", "me".into(), "needs HOLDFAST_JWT_SECRET or jwks_url"),
        ("", "HOLDFAST_JWKS_URL", "http://issuer.invalid/?HIDDEN".into(), "expected an https:// URL"),
        ("", "HOLDFAST_JWKS_URL", "https://issuer.invalid/".into(), "needs jwt_issuer"),
        ("", "HOLDFAST_CORS_ORIGINS", "https://a.example,*".into(), "entry 2: expected an origin"),
        ("", "HOLDFAST_ADOPT_KEYLESS_THREADS", "ann".into(), "has no users"),
        ("cors_origins = ['https://a.example/app']", "X", String::new(), "cors_origins, entry 1"),
        ("requests_per_minute = -1", "X", String::new(), "requests_per_minute: expected"),
        ("api_keys = 'ann:HIDDEN'", "X", String::new(), "api_keys: expected a sequence"),
        ("api_keys = ['ann:HIDDEN']", "X", String::new(), "api_keys[0]: expected a table"),
        ("api_keys = [{user = 'ann', key = 'HIDDEN'}]", "X", String::new(), "unknown field `key`"),
        ("api_keys = [{user = 'ann', key_env = 'HIDDEN'}]", "X", String::new(), "api_keys[0]: the variable"),
        ("api_keys = [{user = 'ann', key_sha256 = 'HIDDEN'}]", "X", String::new(), "64 hex digits"),
    ];
    for (toml, variable, value, wanted) in cases {
        let mut site = Site::new();
        site.env(variable, value).write("holdfast.toml", toml);
        let refusal = site.refusal();
        assert!(refusal.contains(wanted) && !refusal.contains("HIDDEN"), "{wanted}: {refusal}");
    }
}

#[test]
fn no_agent_may_pass_the_keys_on() {
    let tool =
        json!({"name": "t", "description": "T.", "command": ["true"], "requires": {"env": ["HOLDFAST_API_KEYS"]}});
    let mcp = json!({"m": {"command": ["true"], "env": {"K": "${HOLDFAST_API_KEYS}"}}});
    let child = json!({"name": "child", "description": "A child.", "mcp_servers": mcp});
    for keys in
        [json!({"sandbox": {"env": ["HOLDFAST_API_KEYS"]}}), json!({"tools": [tool]}), json!({"subagents": [child]})]
    {
        assert_contains(&with_keys(&mut Site::new()).agent(keys).refusal(), "gives HOLDFAST_API_KEYS to a command");
    }
}

#[test]
fn no_level_logs_what_an_mcp_server_sends_unless_it_names_the_library() {
    for (level, is_logged) in [("trace", false), ("info,rmcp=trace", true)] {
        let mut site = Site::new();
        site.write("agent/server.py", include_str!("../../src/mcp/tests/server.py"));
        let server = json!({"command": ["python3", "server.py"], "env": {"GIVEN": "${TOKEN}"}});
        site.auto_approve()
            .agent(json!({"mcp_servers": {"m": server}}))
            .replies([call("m_env", json!({})), say("Done.")]);
        let server = site.env("TOKEN", "a-token-of-the-server").env("HOLDFAST_LOG", level).start();
        assert_eq!(server.run("Go.")["status"], "completed");
        assert_eq!(server.terminate().stderr.contains("a-token-of-the-server"), is_logged, "{level}");
    }
}

#[test]
fn commands_that_serve_nobody_need_no_keys() {
    let mut site = Site::new();
    site.start().terminate();
    site.env("HOLDFAST_LISTEN", "0.0.0.0:1");
    for toml in ["", "api_keys = [{user = 'ann', key_env = 'UNSET'}]"] {
        site.write("holdfast.toml", toml);
        let copy = format!("copy-{}.db", toml.len());
        for command in [["backup", &copy], ["tools", "list"], ["skills", "list"]] {
            let exit = site.holdfast(&[&command[..], &["--agent", "agent"]].concat()).exit();
            assert_eq!(exit.code, Some(0), "{command:?}: {exit:?}");
        }
    }
}

#[test]
fn a_user_over_the_limit_is_told_when_to_return_and_slows_nobody_else() {
    let mut site = Site::new();
    let server = with_keys(&mut site).env("HOLDFAST_REQUESTS_PER_MINUTE", "1").start();
    server.sign_in(ANN).get("/me").json();
    let refused = server.get("/threads");
    refused.assert_problem(429, "rate_limited");
    assert!((1..=60).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    server.sign_in(BOB).get("/me").json();
    server.bare(Method::GET, "/healthz").bearer_auth(ANN).fetch().json();
}

#[test]
fn listed_origins_can_ask_and_read_refusals() {
    const LISTED: &str = "https://app.example";
    for (has_keys, statuses) in [(false, [200, 403]), (true, [401, 401])] {
        let mut site = Site::new();
        site.write("holdfast.toml", "cors_origins = ['HTTPS://App.Example:443/']");
        let server = if has_keys { with_keys(&mut site).start() } else { site.start() };
        let from = |origin: &str, method| server.request(method, "/threads").header("origin", origin);

        let preflight = from(LISTED, Method::OPTIONS).header("access-control-request-method", "PATCH");
        let preflight = preflight.header("access-control-request-headers", "authorization").fetch();
        let allowed = ["origin", "methods", "headers", "credentials"]
            .map(|it| preflight.header(&format!("access-control-allow-{it}")));
        assert_eq!((preflight.status, allowed), (200, [LISTED, "PATCH", "authorization", ""]));

        let replies = [LISTED, "https://app.example.org"].map(|origin| from(origin, Method::GET).fetch());
        assert_eq!(replies.each_ref().map(|reply| reply.status), statuses);
        assert_eq!(replies.each_ref().map(|reply| reply.header("access-control-allow-origin")), [LISTED, ""]);
        assert_contains(
            replies[0].header("access-control-expose-headers"),
            "location,content-location,retry-after,etag",
        );
    }
}

#[test]
fn a_server_without_keys_serves_nothing_forwarded_but_health_checks() {
    let mut site = Site::new();
    let server = site.start();
    for name in ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via", "CF-Connecting-IP"] {
        let get = |path| server.bare(Method::GET, path).header(name, "203.0.113.9").fetch();
        for path in ["/api/v1/threads", "/langgraph/info", "/metrics", "/"] {
            assert_contains(&get(path).assert_problem(403, "forbidden"), &name.to_lowercase());
        }
        assert_eq!(["/healthz", "/readyz"].map(|path| get(path).status), [200; 2]);
    }
    let server = with_keys(&mut site).start();
    server.sign_in(ANN).request(Method::GET, "/threads").header("Via", "1.1 proxy").fetch().json();
}

#[test]
fn a_server_without_keys_serves_no_other_account() {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() || Command::new("curl").arg("--version").output().is_err() {
        return eprintln!("a second account needs root and curl");
    }
    let site = Site::new();
    let server = site.serve(&["--agent", "agent", "--grpc-listen", "127.0.0.1:0"]).unwrap();
    let curl = |account: u32, args: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--include", "--noproxy", "*"]).args(args).uid(account).current_dir("/");
        String::from_utf8_lossy(&curl.output().unwrap().stdout).into_owned()
    };
    let threads = format!("{}/api/v1/threads", server.url);
    assert_contains(&curl(0, &[&threads]), "200 OK");
    assert_contains(&curl(NOBODY, &[&threads]), "serves only the account that runs it");
    assert_contains(&curl(NOBODY, &[&format!("{}/readyz", server.url)]), "200 OK");

    let call = format!("http://{}/holdfast.v1.Executions/GetExecution", server.await_log("gRPC is at "));
    let grpc = ["--http2-prior-knowledge", "-X", "POST", "-H", "content-type: application/grpc", &call];
    assert_eq!([0, NOBODY].map(|account| curl(account, &grpc).contains("holdfast-code: forbidden")), [false, true]);
}

#[test]
fn with_keys_a_writable_host_folder_must_be_marked_as_shared() {
    for shared in [false, true] {
        let mut site = Site::new();
        let folder = json!({"dir": site.folder("team"), "writable": true, "shared": shared});
        let none = json!({"workspace": null, "mounts": null, "skills": null});
        with_keys(&mut site);
        for (keys, key) in [
            (json!({"workspace": folder}), "workspace"),
            (json!({"mounts": {"/team": folder}}), "mounts./team"),
            (json!({"skills": [folder]}), "skills[0]"),
        ] {
            match site.agent(none.clone()).agent(keys).serve(&["--agent", "agent"]) {
                Ok(_) => assert!(shared, "{key}"),
                Err(why) => assert!(!shared && why.contains(key) && why.contains("shared: true"), "{why}"),
            }
        }
    }
    let mut site = Site::new();
    assert_contains(&with_keys(&mut site).host_workspace().refusal(), "shared: true");
    let read_only = json!({"workspace": {"dir": site.folder("workspace")}});
    site.agent(read_only).start();
}
