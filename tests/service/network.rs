//! Commands with a network. Every request is for a server that its test has started on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::support::*;

on_each_database!(a_cut_command_with_a_network_never_runs_again);

const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// An HTTP server that answers with the path that was asked for. It never answers `/hold`.
struct Origin {
    /// `127.0.0.1:PORT`.
    at: String,
    port: u16,
    /// Each request's head, with its connection.
    requests: Receiver<(String, TcpStream)>,
}

impl Origin {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (seen, requests) = channel();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let path = head.split(' ').nth(1).unwrap_or_default().to_owned();
                let _ = seen.send((head, stream.try_clone().unwrap()));
                if path != "/hold" {
                    let _ = write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{path}\n", path.len() + 1);
                }
            }
        });
        Self { at: address.to_string(), port: address.port(), requests }
    }

    /// Returns the heads of the requests since the last call.
    fn heads(&self) -> Vec<String> {
        self.requests.try_iter().map(|(head, _)| head).collect()
    }

    fn next_connection(&self) -> TcpStream {
        self.requests.recv_timeout(TEST_TIMEOUT).unwrap().1
    }
}

/// A process that does not outlive its test.
struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn assert_closed(mut connection: TcpStream) {
    connection.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
}

fn works() -> bool {
    let missing = ["curl", "git", "python3", "openssl"]
        .into_iter()
        .find(|name| !std::path::Path::new("/usr/bin").join(name).exists());
    missing.inspect(|name| environment::skip(&format!("{name} is not installed"))).is_none()
        && shell_works("bubblewrap")
}

fn allowing(hosts: &[&str]) -> Site {
    let mut site = Site::new();
    site.auto_approve().agent(json!({"sandbox": {"network": hosts}}));
    site
}

fn tool(name: &str, script: &str, network: Value) -> Value {
    json!({"name": name, "description": "A tool.", "command": ["sh", "-c", script], "network": network})
}

/// Runs the calls, and returns the result of each.
fn run<const N: usize>(site: &mut Site, calls: [Value; N]) -> [String; N] {
    let server = site.replies([together(calls), say("Done.")]).start();
    let results = results(&server.history(&server.begin("Go.")));
    std::array::from_fn(|n| text(&results[n]["content"]).to_owned())
}

#[test]
fn a_listed_host_is_reached_plainly_and_through_a_tunnel_and_in_no_other_way() {
    if !works() {
        return;
    }
    let origin = Origin::start();
    let Origin { at, port, .. } = &origin;
    let [plain, tunnel, named, direct, descriptors] = run(
        &mut allowing(&[at, &format!("LocalHost.:{port}")]),
        [
            format!("curl -sS -H 'Host: localhost' -H 'Connection: x-hop' -H 'X-Hop: 1' -U a:b 'http://{at}/plain?q'"),
            format!("curl -sS --proxytunnel http://{at}/tunnel"),
            format!("curl -sS --proxytunnel http://LOCALHOST:{port}/named"),
            format!("curl -s --noproxy '*' http://{at}/direct"),
            "for n in $(seq 0 30); do test -e /dev/fd/$n && echo $n; done; true".into(),
        ]
        .map(|command| execute(&command)),
    );
    assert_eq!([plain, tunnel, named], ["/plain?q", "/tunnel", "/named"].map(|path| format!("{path}\n[Exit code 0]")));
    assert_eq!([direct, descriptors], ["[Exit code 7]", "0\n1\n2\n[Exit code 0]"]);
    let [plain, _, _] = &origin.heads()[..] else { panic!("expected three requests") };
    assert!(plain.starts_with(&format!("GET /plain?q HTTP/1.1\nHost: {at}\n")), "{plain}");
    assert!(!plain.contains("Proxy-") && !plain.contains("X-Hop"), "{plain}");
}

#[test]
fn the_log_says_whose_request_was_refused() {
    if !works() {
        return;
    }
    let listed = Origin::start();
    let other = Origin::start();
    let mut site = allowing(&[&listed.at]);
    let server = site.replies([execute(&format!("curl -s http://{}/", other.at)), say("Done.")]).start();
    let execution = server.run("Go.");
    let log = server.terminate().stderr;
    assert_contains(log.lines().find(|line| line.contains(&other.at)).unwrap(), text(&execution["id"]));
}

#[test]
fn an_unlisted_host_is_refused_even_on_a_kept_connection_and_the_model_is_told_why() {
    if !works() {
        return;
    }
    let listed = Origin::start();
    let other = Origin::start();
    let at = &listed.at;
    let elsewhere = &other.at;
    let commands = [
        format!("curl -s -w '%{{http_code}} %{{num_connects}}\\n' http://{at}/a http://{elsewhere}/b http://{at}/c"),
        format!("curl -s -w '%{{http_connect}}' --proxytunnel http://{elsewhere}/"),
    ];
    let [plain, tunnel] = run(&mut allowing(&[at]), commands.map(|command| execute(&command)));
    let why = format!("{elsewhere} is not in `sandbox.network`, which allows {at}");
    assert_eq!(plain, format!("/a\n200 1\n{why}\n403 0\n/c\n200 0\n[Network: {why}]\n[Exit code 0]"));
    assert_eq!(tunnel, format!("403\n[Network: {why}]\n[Exit code 56]"));
    assert_eq!(other.heads(), [""; 0]);
}

#[test]
fn public_leaves_out_private_addresses_unless_they_are_listed_beside_it() {
    if !works() {
        return;
    }
    let listed = Origin::start();
    let other = Origin::start();
    let port = other.port;
    let fetch = |flags: &str| execute(&format!("curl -sf --noproxy '' {flags}"));
    let calls = || {
        [
            fetch(&format!("http://{}/listed", listed.at)),
            fetch(&format!("http://{}/", other.at)),
            fetch(&format!("--proxytunnel http://localhost:{port}/")),
            fetch(&format!("'http://[::ffff:127.0.0.1]:{port}/'")),
        ]
    };
    let alone = run(allowing(&[]).agent(json!({"sandbox": {"network": "Public"}})), calls());
    let [reached, beside @ ..] = run(&mut allowing(&["public", &listed.at]), calls());
    assert_eq!(reached, "/listed\n[Exit code 0]");
    for result in alone.iter().chain(&beside) {
        assert_contains(result, "is not a public address, and is not itself in `sandbox.network`");
    }
    assert_eq!((listed.heads().len(), other.heads().len()), (1, 0));

    let model = Model::new();
    let mut site = allowing(&["public", &listed.at]);
    let server = site.model(&model).start();
    server.begin("Go.");
    assert_contains(model.request().system_prompt(), "can reach any host with a public address, and these hosts");
}

#[test]
fn bad_requests_are_refused_and_further_connections_wait_their_turn() {
    if !works() {
        return;
    }
    let origin = Origin::start();
    let program = r#"
import os, select, socket, sys
at, port = sys.argv[1], int(os.environ["HTTPS_PROXY"].rsplit(":", 1)[1])
def send(line, more=""):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.sendall(f"{line} HTTP/1.1\r\n{more}\r\n".encode())
    return connection
def status(connection):
    return connection.recv(12)[9:].decode()
print(*(status(send(line)) for line in ["GET /", f"GET https://{at}/", f"GET http://ann@{at}/", "nonsense"]))
print(status(send(f"GET http://{at}/", f"X: {'x' * 70000}\r\n")))
held = [send("GET /") for _ in range(128)]
print({status(connection) for connection in held})
late = send(f"GET http://{at}/")
print(select.select([late], [], [], 0.2)[0])
held.pop().close()
print(status(late))
"#;
    let command = execute(&format!("python3 - {} <<'END'{program}END", origin.at));
    let [result] = run(&mut allowing(&[&origin.at]), [command]);
    assert!(result.starts_with("400 400 400 400\n431\n{'400'}\n[]\n200\n[Network: "), "{result}");
    assert_eq!(origin.heads().len(), 1);
}

#[test]
fn a_commands_own_servers_still_work() {
    if !works() {
        return;
    }
    let origin = Origin::start();
    let command = "echo own > page; exec 3< <(python3 -um http.server -b 127.0.0.1 0 2> /dev/null)
                   read -r _ _ _ _ _ port _ <&3; curl -sS http://localhost:$port/page
                   curl -sS http://127.0.0.1:$port/page; curl -sSp http://127.0.0.1:$port/page; echo $NO_PROXY";
    let [result] = run(&mut allowing(&[&origin.at]), [execute(command)]);
    assert!(
        result.starts_with("own\nown\nown\nlocalhost,::1,0.0.0.0\n[The command left processes running"),
        "{result}"
    );
}

#[test]
fn https_is_verified_against_the_servers_roots_which_only_commands_with_a_network_see() {
    if !works() {
        return;
    }
    let mut site = Site::new();
    let folder = site.folder("tls");
    let openssl = |words: &str| {
        let mut command = Command::new("openssl");
        command.args(words.split(' ')).current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::null());
        command
    };
    let request =
        "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=t -addext subjectAltName=IP:127.0.0.1";
    assert!(openssl(request).status().unwrap().success());
    let mut origin = Peer(openssl("s_server -accept 127.0.0.1:0 -key key -cert cert -WWW").spawn().unwrap());
    let mut lines = BufReader::new(origin.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let at = lines.find_map(|line| line.strip_prefix("ACCEPT ").map(String::from)).unwrap();
    site.write("tls/page", "secure\n");
    site.write("tls/info/refs?service=git-upload-pack", format!("{:040}\trefs/tags/t\n", 1));
    site.write("tls/HEAD", "ref: refs/heads/main\n");

    let roots = "grep -m 1 BEGIN /etc/ssl/certs/ca-certificates.crt 2> /dev/null || echo none";
    site.auto_approve().env("SSL_CERT_FILE", folder.join("cert"));
    site.agent(json!({"sandbox": {"network": [at]}, "tools": [tool("closed", roots, json!(false))]}));
    let fetch = execute(&format!(
        "curl -sS https://{at}/page; git ls-remote https://{at} | cut -f 2; ls $(dirname $SSL_CERT_FILE); {roots}"
    ));
    let results = run(&mut site, [fetch, call("closed", json!({}))]);
    assert_eq!(results, ["secure\nrefs/tags/t\ncert\n-----BEGIN CERTIFICATE-----\n[Exit code 0]", "none\n"]);
}

#[test]
fn a_tools_network_is_its_own() {
    if !works() {
        return;
    }
    let own = Origin::start();
    let other = Origin::start();
    let fetch = |origin: &Origin| format!("curl -sf http://{}/page", origin.at);
    let mut site = Site::new();
    let tools = [tool("good", &fetch(&own), json!([own.at])), tool("astray", &fetch(&other), json!([own.at]))];
    site.auto_approve().agent(json!({"tools": tools}));
    let [good, astray, shell] =
        run(&mut site, [call("good", json!({})), call("astray", json!({})), execute(&fetch(&own))]);
    assert_eq!([good, shell], ["/page\n", "[Exit code 7]"]);
    assert_contains(&astray, &format!("{} is not in this tool's `network`", other.at));
    assert_eq!((own.heads().len(), other.heads().len()), (1, 0));
}

#[test]
fn the_prompt_names_the_hosts_and_a_cancel_closes_the_connections() {
    if !works() {
        return;
    }
    let origin = Origin::start();
    let model = Model::new();
    let mut site = allowing(&[&origin.at]);
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    assert_contains(
        request.system_prompt(),
        &format!("only these hosts, on ports 80 and 443 where none is given: {}.", origin.at),
    );
    request.call("execute", json!({"command": format!("curl http://{0}/hold & curl -p http://{0}/hold", origin.at)}));
    let connections = [origin.next_connection(), origin.next_connection()];
    assert_eq!(server.cancel(&execution)["status"], "cancelled");
    connections.into_iter().for_each(assert_closed);
}

#[test]
fn the_api_is_out_of_reach_though_it_is_listed() {
    if !works() {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut site = allowing(&[&format!("127.0.0.1:{port}"), &format!("localhost:{port}")]);
    let command = format!(
        "curl -s -w '%{{http_code}}\\n' http://127.0.0.1:{port}/healthz 'http://[::ffff:127.0.0.1]:{port}/healthz'
         curl -s -w '%{{http_connect}}\\n' --proxytunnel http://localhost:{port}/healthz"
    );
    site.agent(json!({"discover_skills": false})).replies([execute(&command), say("Done.")]);
    // Embedded, where nobody tells Holdfast its port.
    let messages = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let agent = holdfast::Agent::from_yaml_file(site.path("agent"));
        let holdfast = holdfast::Holdfast::builder().agent(agent).in_memory().start().await.unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let app = holdfast.router().into_make_service_with_connect_info::<std::net::SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        holdfast.run("Go.").thread(THREAD).await.unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("http://127.0.0.1:{port}/api/v1/threads/{THREAD}/messages");
        let messages: Value = client.get(url).send().await.unwrap().json().await.unwrap();
        holdfast.shutdown().await;
        messages
    });
    let why = format!("127.0.0.1:{port} is this server itself, which `sandbox.network` cannot open");
    assert_contains(text(&messages["items"][2]["content"]), &format!("{why}\n403\n{why}\n403\n403\n"));
}

#[test]
fn a_tier_that_cannot_hold_a_list_says_so() {
    let isolation = "none";
    let why = "with `sandbox.isolation: none`";
    let hosts = json!(["a.example"]);
    let mut site = Site::new();
    let needy = [tool("needy", "true", hosts.clone())];
    site.agent(json!({"sandbox": {"isolation": isolation, "network": hosts}}));
    assert_contains(&site.refusal(), &format!("sandbox.network: {why}"));
    site.agent(json!({"sandbox": {"isolation": isolation}, "tools": needy}));
    assert_contains(&site.refusal(), &format!("tools.needy.network: {why}"));

    let server = site.agent(json!({"tools": [], "catalog": needy})).start();
    let listed = server.items("/agents/tester/tools").into_iter().find(|tool| tool["name"] == "needy").unwrap();
    assert_eq!(listed["available"], false);
    assert_contains(text(&listed["lacking"][0]), why);
}

fn a_cut_command_with_a_network_never_runs_again(mut site: Site) {
    if !works() {
        return;
    }
    let origin = Origin::start();
    let closed = tool("closed", "echo ran >> log; echo waiting; until [ -e go ]; do sleep 0.02; done", json!(false));
    let calls = together([execute(&format!("curl -s http://{}/hold", origin.at)), call("closed", json!({}))]);
    site.auto_approve().agent(json!({"sandbox": {"network": [origin.at]}, "tools": [closed]}));
    let server = site.replies([calls, say("Done.")]).start();
    let execution = server.begin("Go.");
    let connection = origin.next_connection();
    server.kill();
    assert_closed(connection);

    // The same agent's call with no network is still undone, and runs again.
    let server = site.start();
    server.watch(&execution).until("tool_output_delta");
    server.kill();
    let server = site.start();
    server.watch(&execution).until("tool_output_delta");
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");

    let errors = column(&results(&server.history(&execution)), "error");
    assert_eq!(errors, [json!({"code": "outcome_unknown", "retryable": false}), Value::Null]);
    assert_eq!((origin.heads().len(), server.file("log").text()), (0, "ran\n"));
}
