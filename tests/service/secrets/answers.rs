//! A host that echoes a secret does not reveal it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::echo_host::EchoHost;
use super::fixture::{VALUE, run, run_calls, secret_for, site_with, works};
use crate::support::*;

const CURL: &str = r#"curl -sS -H "Authorization: $TOKEN""#;

fn stars(count: usize) -> String {
    "*".repeat(count)
}

#[test]
fn an_echo_is_masked_however_it_is_sent() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let host = EchoHost::with_tls(&authority, "localhost");
    let EchoHost { at, url, .. } = &host;
    let masked = stars(VALUE.len());
    let cases = [
        (format!("{CURL} {url}/ {url}/bytewise"), format!("{masked}\n{masked}")),
        (format!("{CURL} -i {url}/header | grep echo"), format!("x-echo: {masked}")),
        (format!("{CURL} {url}/json"), stars(VALUE.len() + 6)),
        (format!("{CURL} {url}/form"), stars(VALUE.len() + 4)),
        (format!("{CURL} {url}/base64"), format!("{}go=", stars(21))),
        (format!("{CURL} --compressed {url}/gzip | uniq -c"), format!("  50000 {masked}")),
        (format!("read -r line < <({CURL} -N {url}/endless 2> /dev/null); echo \"$line\""), masked.clone()),
        // This request has no secret of its own, and asks for a part of the last one's.
        (format!("curl -sS --range 0-11 {url}/"), masked.clone()),
        (format!("curl -sS -u ann:$TOKEN {url}/"), format!("Basic YW5uOm{}4=", stars(20))),
    ];
    let results = run(&mut site_with(&authority, secret_for(at)), cases.clone().map(|(command, _)| command));
    for (result, (command, echo)) in results.iter().zip(cases) {
        let note = format!("[Network: the value of TOKEN is replaced by * in the answer of {at}]");
        assert!(result.starts_with(&format!("{echo}\n{note}\n")), "{command}: {result}");
    }
    assert!(host.seen("accept-encoding").iter().all(|codings| codings == "identity"));
}

#[test]
fn what_cannot_be_searched_is_not_passed_on() {
    if !works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let host = EchoHost::with_tls(&authority, "localhost");
    let EchoHost { at, url, .. } = &host;
    let [brotli, part, websocket, distrusted] = run(
        &mut site_with(&authority, secret_for(at)),
        [
            format!("{CURL} {url}/brotli"),
            format!("{CURL} {url}/part"),
            format!("{CURL} -H 'Connection: upgrade' -H 'Upgrade: WebSocket' {url}/"),
            format!("{CURL} --cacert {} {url}/; {CURL} {url}/ok", authority.roots_file().display()),
        ],
    );
    assert!(brotli.starts_with(&format!("the answer of {at} is withheld: it is compressed")), "{brotli}");
    assert!(part.starts_with(&format!("the answer of {at} is withheld: it is only a part")), "{part}");
    assert_contains(&websocket, "no WebSocket");
    assert_contains(&distrusted, "trust the certificates in $SSL_CERT_FILE");
    assert_eq!(host.seen("host").len(), 3);
}

/// Such a server has a self-signed certificate, gives no length, and closes TLS without announcing it.
#[test]
fn a_small_python_server_is_trusted_by_its_own_certificate_and_read_to_its_end() {
    if !works("bubblewrap") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let program = r#"
import http.server, ssl, subprocess, sys, threading
subprocess.run("openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=t"
               " -addext subjectAltName=IP:127.0.0.1".split(), check=True)
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200, self.headers["Authorization"])
        self.end_headers()
        self.wfile.write(f"<{self.headers['Authorization']}>".encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert", "key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"#;
    let mut python = Command::new("/usr/bin/python3");
    python
        .args(["-c", program])
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut python = python.spawn().unwrap();
    let port = BufReader::new(python.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let hosts = [format!("127.0.0.1:{port}"), format!("localhost:{port}")];
    let mut site = site_with(&TestAuthority::new(), json!({"network": hosts, "secrets": {"TOKEN": {"hosts": hosts}}}));
    site.env("SSL_CERT_FILE", folder.path().join("cert"));
    let [named, misnamed] = run(&mut site, hosts.map(|host| format!("{CURL} -i https://{host}/a https://{host}/b")));
    // This closes the program's input, which ends it.
    python.wait().unwrap();
    assert_eq!(named.matches(&format!("\n<{}>", stars(VALUE.len()))).count(), 2, "{named}");
    assert!(named.starts_with("HTTP/1.1 200 OK\n") && named.ends_with("[Exit code 0]"), "{named}");
    assert_contains(&misnamed, "invalid peer certificate");
}

#[test]
fn web_fetch_does_not_show_what_a_command_has_sent_to_a_host() {
    if !works("bubblewrap") {
        return;
    }
    let host = EchoHost::plain();
    let mut site = site_with(&TestAuthority::new(), secret_for(&host.at));
    site.agent(json!({"web": {"fetch": [host.at]}}));
    let calls = [execute(&format!("{CURL} {}/ok", host.url)), call("web_fetch", json!({"url": host.url}))];
    let [_, page] = run_calls(&mut site, calls);
    assert_eq!(page, stars(VALUE.len()));
}
