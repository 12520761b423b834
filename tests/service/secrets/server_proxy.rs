//! A server whose environment names a proxy, as in a company's network.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::echo_host::EchoHost;
use super::fixture::{PLACEHOLDER, VALUE, run, secret_for, site_with, works};
use crate::support::*;

const CREDENTIALS: &str = "ann:dummy@password";

/// A proxy that demands [`CREDENTIALS`]. Its tunnels lead to loopback whatever host they name, and it answers a plain
/// request by quoting it.
struct CompanyProxy {
    at: String,
    heads: Receiver<String>,
}

impl CompanyProxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = listener.local_addr().unwrap().to_string();
        let (seen, heads) = channel();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let seen = seen.clone();
                std::thread::spawn(move || serve(&client, &seen));
            }
        });
        Self { at, heads }
    }

    /// Names this proxy in the site's environment, and leaves the server without DNS.
    fn attach(&self, site: &mut Site, credentials: &str) {
        let url = format!("http://{}@{}", credentials.replace('@', "%40"), self.at);
        site.env("HTTPS_PROXY", &url).env("http_proxy", &url).env("RES_OPTIONS", "attempts:0");
    }

    fn heads(&self) -> Vec<String> {
        self.heads.try_iter().collect()
    }
}

fn serve(mut client: &TcpStream, seen: &Sender<String>) -> std::io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let _ = seen.send(head.clone());
    if !head.contains(&BASE64_STANDARD.encode(CREDENTIALS)) {
        return write!(client, "HTTP/1.1 407 Who\r\n\r\n{head}");
    }
    let Some(target) = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()) else {
        return write!(client, "HTTP/1.1 200 OK\r\n\r\n{head}");
    };
    let mut host = &TcpStream::connect(format!("127.0.0.1:{}", target.rsplit(':').next().unwrap()))?;
    write!(client, "HTTP/1.1 200 Connection established\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut host, &mut client).and_then(|_| client.shutdown(Shutdown::Write)));
        std::io::copy(&mut client, &mut host).and_then(|_| host.shutdown(Shutdown::Write))
    })
}

#[test]
fn listed_hosts_are_reached_through_it_and_loopback_directly() {
    if !works("bubblewrap") {
        return;
    }
    let proxy = CompanyProxy::start();
    let authority = TestAuthority::new();
    let open = EchoHost::with_tls(&authority, "open.invalid");
    let forge = EchoHost::with_tls(&authority, "forge.invalid");
    let local = EchoHost::plain();
    let sandbox = json!({"network": [open.at, forge.at, local.at], "secrets": {"TOKEN": {"hosts": [forge.at]}}});
    let mut site = site_with(&authority, sandbox);
    proxy.attach(&mut site, CREDENTIALS);
    let [variables, reached, unlisted] = run(
        &mut site,
        [
            "env".into(),
            format!(
                "curl -sS -H \"Authorization: $TOKEN\" {0}/ok {1}/ok {1}/ok {2}/ok",
                open.url, forge.url, local.url
            ),
            format!("curl -s {}", open.url.replace("open", "unlisted")),
        ],
    );
    assert!(!variables.contains("dummy") && !variables.contains(&proxy.at), "{variables}");
    assert_eq!(reached, "ok\nok\nok\nok\n[Exit code 0]");
    assert_contains(&unlisted, "is not in `sandbox.network`");
    assert_eq!(forge.seen("authorization"), [VALUE; 2]);
    assert_eq!(forge.seen("proxy-authorization"), [""; 2]);
    // Both requests to the host with the secret shared one connection.
    let first_lines: Vec<_> = proxy.heads().iter().map(|head| head.lines().next().unwrap().to_owned()).collect();
    assert_eq!(first_lines, [&open.at, &forge.at].map(|at| format!("CONNECT {at} HTTP/1.1")));
}

#[test]
fn plain_http_through_it_carries_no_secret_and_brings_back_no_password() {
    if !works("bubblewrap") {
        return;
    }
    let proxy = CompanyProxy::start();
    let mut site = site_with(&TestAuthority::new(), secret_for("forge.invalid"));
    proxy.attach(&mut site, CREDENTIALS);
    let curl = "curl -sS -H \"Authorization: $TOKEN\" 'http://forge.invalid/a?b'";
    for result in run(&mut site, [curl.into(), format!("{curl} --proxytunnel")]) {
        assert!(result.starts_with("GET http://forge.invalid/a?b HTTP/1.1\n"), "{result}");
        assert_contains(&result, &format!("Authorization: {PLACEHOLDER}\n"));
        assert_contains(&result, &format!("proxy-authorization: Basic {}\n", "*".repeat(24)));
        assert_contains(&result, "forge.invalid:80 got the placeholder of TOKEN");
    }
    assert!(!proxy.heads().concat().contains(VALUE));
}

#[test]
fn its_refusal_is_named_and_not_quoted() {
    if !works("bubblewrap") {
        return;
    }
    let proxy = CompanyProxy::start();
    let mut site = site_with(&TestAuthority::new(), json!({"network": "public"}));
    proxy.attach(&mut site, "ann:dummy-wrong");
    let commands =
        ["https://a.invalid", "http://a.invalid", "http://wiki.internal"].map(|url| format!("curl -s {url}"));
    let [tunnel, plain, private] = run(&mut site, commands);
    for result in [tunnel, plain] {
        assert_contains(&result, "the server's own proxy answered 407 Proxy Authentication Required; check the user");
        assert!(!result.contains("Basic") && !result.contains("dummy"), "{result}");
    }
    assert_contains(&private, "wiki.internal:80 is not a public address");
    assert_eq!(proxy.heads().len(), 2);
}
