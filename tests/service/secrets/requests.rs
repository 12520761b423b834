//! Where the proxy puts a secret's value, and where it does not.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::echo_host::EchoHost;
use super::fixture::{PLACEHOLDER, TIERS, VALUE, run, run_calls, secret_for, site_with, works};
use crate::support::*;

const OK: &str = "ok\n[Exit code 0]";

#[test]
fn the_value_goes_only_to_its_hosts_in_its_headers() {
    for isolation in TIERS.into_iter().filter(|isolation| works(isolation)) {
        let authority = TestAuthority::new();
        let own = EchoHost::with_tls(&authority, "localhost");
        let other = EchoHost::with_tls(&authority, "localhost");
        let secrets = json!({"TOKEN": {"hosts": [own.at], "headers": ["X-Api-Key"]}});
        let mut site =
            site_with(&authority, json!({"isolation": isolation, "network": [own.at, other.at], "secrets": secrets}));
        let curl = r#"curl -sS -H "Authorization: Bearer $TOKEN" -H "x-api-key: $TOKEN" -H "X-Other: $TOKEN""#;
        let python = "import os, sys, urllib.request as web
request = web.Request(sys.argv[1], headers={'Authorization': 'token ' + os.environ['TOKEN']})
print(web.urlopen(request).read().decode(), end='')";
        let [variable, _, results @ ..] = run(
            &mut site,
            [
                "echo $TOKEN".into(),
                "env; cat /proc/self/environ $SSL_CERT_FILE".into(),
                format!("{curl} -H 'Host: elsewhere.invalid' {}/ok", own.url),
                format!("curl -sS -u ann:$TOKEN {}/ok", own.url),
                format!("python3 -c \"{python}\" {}/ok", own.url),
                format!("{curl} {}/ok", other.url),
            ],
        );
        assert_eq!(variable, format!("{PLACEHOLDER}\n[Exit code 0]"));
        assert_eq!(results, [OK; 4]);
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ann:{VALUE}")));
        assert_eq!(own.seen("authorization"), [format!("Bearer {VALUE}"), basic, format!("token {VALUE}")]);
        assert_eq!(own.seen("x-api-key"), [VALUE, "", ""]);
        assert_eq!(own.seen("x-other"), [PLACEHOLDER, "", ""]);
        assert_eq!(own.seen("host"), [own.at.as_str(); 3]);
        assert_eq!(other.seen("authorization"), [format!("Bearer {PLACEHOLDER}")]);
        assert_eq!(other.seen("x-api-key"), [PLACEHOLDER]);
    }
}

#[test]
fn git_clones_and_pushes_with_no_setting_of_its_own() {
    for isolation in TIERS.into_iter().filter(|isolation| works(isolation)) {
        let authority = TestAuthority::new();
        let forge = GitServer::start(&authority, VALUE, &[("README.md", "Hello.\n")]);
        let mut sandbox = secret_for(&forge.host);
        sandbox["isolation"] = isolation.into();
        // Git sends a pack of this size in chunks.
        let push = "cd app && head -c 3000000 /dev/urandom > large && git add . && git commit -qm Large && git push -q";
        let results = run(
            &mut site_with(&authority, sandbox),
            [
                format!("git clone -q {} app && cat app/README.md", forge.url),
                push.into(),
                format!("git clone -q {} again && cmp app/large again/large", forge.url),
                format!("git -c credential.helper= ls-remote {} 2> /dev/null", forge.url),
            ],
        );
        assert_eq!(results, ["Hello.\n[Exit code 0]", "[Exit code 0]", "[Exit code 0]", "[Exit code 128]"]);
        assert_eq!(forge.git(&["log", "--format=%s"]), "Large\nBegin\n");
    }
}

#[test]
fn java_trusts_the_proxy_and_the_usual_roots() {
    if !std::path::Path::new("/usr/bin/javac").exists() {
        return environment::skip("a JDK is not installed");
    }
    for isolation in TIERS.into_iter().filter(|isolation| works(isolation)) {
        let authority = TestAuthority::new();
        let own = EchoHost::with_tls(&authority, "localhost");
        let other = EchoHost::with_tls(&authority, "localhost");
        let secrets = json!({"TOKEN": {"hosts": [own.at]}});
        let sandbox = json!({"isolation": isolation, "network": [own.at, other.at], "secrets": secrets});
        let program = r#"import java.net.*;
class Get { public static void main(String[] urls) throws Exception {
    var proxy = new InetSocketAddress("127.0.0.1", URI.create(System.getenv("HTTPS_PROXY")).getPort());
    for (var url : urls) {
        var connection = URI.create(url).toURL().openConnection(new Proxy(Proxy.Type.HTTP, proxy));
        connection.setRequestProperty("Authorization", System.getenv("TOKEN"));
        connection.getInputStream().transferTo(System.out);
    }
} }"#;
        let command = format!("echo '{program}' > Get.java; java Get.java {}/ok {}/ok", own.url, other.url);
        let [result] = run(&mut site_with(&authority, sandbox), [command]);
        assert!(result.ends_with(&format!("\nok\n{OK}")), "{result}");
        assert_eq!([own.seen("authorization"), other.seen("authorization")], [[VALUE], [PLACEHOLDER]]);
    }
}

#[test]
fn plain_http_to_loopback_gets_the_value_through_a_tunnel_too() {
    if !works("bubblewrap") {
        return;
    }
    let host = EchoHost::plain();
    let curl = format!(r#"curl -sS -H "Authorization: Bearer $TOKEN" {}/ok"#, host.url);
    let mut site = site_with(&TestAuthority::new(), secret_for(&host.at));
    assert_eq!(run(&mut site, [curl.clone(), format!("{curl} --proxytunnel")]), [OK; 2]);
    assert_eq!(host.seen("authorization"), vec![format!("Bearer {VALUE}"); 2]);
}

#[test]
fn a_host_that_cannot_prove_its_name_is_sent_nothing() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let untrusted = EchoHost::with_tls(&TestAuthority::new(), "localhost");
    let misnamed = EchoHost::with_tls(&authority, "elsewhere.invalid");
    let hosts = [untrusted.at.clone(), misnamed.at.replace("elsewhere.invalid", "localhost")];
    let mut site = site_with(&authority, json!({"network": hosts, "secrets": {"TOKEN": {"hosts": hosts}}}));
    for result in run(&mut site, hosts.map(|host| format!("curl -k -sf -u ann:$TOKEN https://{host}/ok"))) {
        assert_contains(&result, "cannot be reached: invalid peer certificate");
    }
    assert_eq!([untrusted.seen("host").len(), misnamed.seen("host").len()], [0, 0]);
}

#[test]
fn a_stored_placeholder_works_after_a_crash_and_with_a_new_value() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let host = EchoHost::with_tls(&authority, "localhost");
    let mut site = site_with(&authority, secret_for(&host.at));
    site.script(json!([
        {"when": "Store", "replies": [execute("echo Authorization: $TOKEN > header"), say("Done.")]},
        {"when": "Use", "replies": [execute(&format!("curl -sS -H @header {}/ok", host.url)), say("Done.")]},
    ]));
    let server = site.start();
    server.run("Store it.");
    server.kill();

    let server = site.env("TOKEN", "\u{feff}dummy-new-token\r\n").start();
    server.run("Use it.");
    assert_eq!(host.seen("authorization"), ["dummy-new-token"]);
    assert_eq!(site.path("data/tls").read_dir().unwrap().count(), 1, "the crashed server's roots are removed");
}

#[test]
fn a_tool_that_asks_for_the_variable_gets_the_placeholder() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let host = EchoHost::with_tls(&authority, "localhost");
    let script = format!("echo $TOKEN; curl -sS -H \"Authorization: $TOKEN\" {}/ok", host.url);
    let tool =
        json!({"name": "t", "description": "A tool.", "command": ["sh", "-c", script], "requires": {"env": ["TOKEN"]}});
    let mut site = site_with(&authority, secret_for(&host.at));
    site.agent(json!({"tools": [tool]}));
    assert_eq!(run_calls(&mut site, [call("t", json!({}))]), [format!("{PLACEHOLDER}\nok\n")]);
    assert_eq!(host.seen("authorization"), [VALUE]);
}

#[test]
fn the_model_is_told_of_its_secrets_and_a_subagent_can_be_left_without() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let host = EchoHost::with_tls(&authority, "localhost");
    let model = Model::new();
    let mut site = site_with(&authority, secret_for(&host.at));
    site.agent(json!({"subagents": [{"name": "guest", "description": "Helps.", "sandbox": {"secrets": {}}}]}));
    let server = site.model(&model).start();
    server.begin("Go.");
    let request = model.request();
    assert_contains(request.system_prompt(), &format!("- $TOKEN: for {}, in the header Authorization", host.at));
    request.call("task", json!({"subagent_type": "guest", "description": "Go."}));

    let request = model.request();
    assert!(!request.system_prompt().contains("TOKEN"));
    let command = format!("curl -sS -H \"Authorization: {PLACEHOLDER} ${{TOKEN-unset}}\" {}/ok", host.url);
    request.call("execute", json!({"command": command}));
    model.request();
    assert_eq!(host.seen("authorization"), [format!("{PLACEHOLDER} unset")]);
}

#[test]
fn a_server_in_the_sandbox_that_has_the_port_of_a_secrets_host_gets_the_placeholder() {
    for isolation in TIERS.into_iter().filter(|isolation| works(isolation)) {
        let host = EchoHost::plain();
        let other = EchoHost::plain();
        let program = "import os, socket, subprocess, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1].rsplit(':', 1)[1])))
client = subprocess.Popen(['curl', '-s', '-H', 'Authorization: ' + os.environ['TOKEN'], sys.argv[1]])
print(server.accept()[0].recv(4096).decode())
client.kill(); client.wait()";
        let command = json!(["python3", "-c", program, host.url]);
        let tool = json!({"name": "t", "description": "A tool.", "command": command, "network": [other.at]});
        let mut sandbox = secret_for(&host.at);
        sandbox["isolation"] = isolation.into();
        let mut site = site_with(&TestAuthority::new(), sandbox);
        site.agent(json!({"tools": [tool]}));
        let [request] = run_calls(&mut site, [call("t", json!({}))]);
        assert_contains(&request, &format!("Authorization: {PLACEHOLDER}"));
        assert_eq!(host.seen("host").len(), 0);
    }
}
