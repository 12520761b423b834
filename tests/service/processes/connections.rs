//! A command with a network that a crash interrupts runs again, unless a connection was open while it ran.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use super::*;

on_each_database!(
    a_cut_command_that_has_not_connected_takes_effect_once,
    a_cut_tool_that_has_connected_is_not_run_again,
    a_connection_that_a_process_opens_counts_for_the_running_command,
    a_connection_that_was_open_before_counts_too,
);

/// A host that leaves each request unanswered until the test answers it.
struct Host {
    at: String,
    requests: Receiver<TcpStream>,
}

impl Host {
    fn allowed_on(site: &mut Site) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = listener.local_addr().unwrap().to_string();
        let (seen, requests) = channel();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = seen.send(stream);
            }
        });
        site.auto_approve().agent(json!({"sandbox": {"network": [at]}}));
        Self { at, requests }
    }

    fn request(&self) -> TcpStream {
        self.requests.recv_timeout(TEST_TIMEOUT).unwrap()
    }

    fn answer(&self) {
        self.request().write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").unwrap();
    }
}

/// Reads events until a command has printed that it waits.
fn wait_until_held(server: &Server, execution: &Value) {
    let mut events = server.watch(execution);
    while events.until("tool_output_delta").data["text"] != "waiting\n" {}
}

fn a_cut_command_that_has_not_connected_takes_effect_once(mut site: Site) {
    if !works("bubblewrap") {
        return;
    }
    let host = Host::allowed_on(&mut site);
    let connect = execute(&format!("curl -s http://{}/", host.at));
    let held = held_command("echo before >> log", "echo after >> log");
    let server = site.replies([connect, background("echo; cat"), held, say("Done.")]).start();
    let execution = server.begin("Go.");
    host.answer();
    wait_until_held(&server, &execution);
    server.kill();

    let server = site.start();
    wait_until_held(&server, &execution);
    server.put("/threads/main/files/workspace/go", "").text();
    assert_eq!(error_codes(&server, &execution), [Value::Null, Value::Null, Value::Null]);
    assert_eq!(server.file("log").text(), "before\nafter\n");
}

fn a_cut_tool_that_has_connected_is_not_run_again(mut site: Site) {
    if !works("bubblewrap") {
        return;
    }
    let host = Host::allowed_on(&mut site);
    let script = format!("curl -s http://{}/; echo waiting; sleep 600", host.at);
    site.agent(json!({"tools": [{"name": "pay", "description": "Pays.", "command": ["sh", "-c", script]}]}));
    let server = site.replies([call("pay", json!({})), say("Done.")]).start();
    let execution = server.begin("Go.");
    host.answer();
    wait_until_held(&server, &execution);
    server.kill();
    assert_eq!(error_codes(&site.start(), &execution), ["outcome_unknown"]);
}

fn a_connection_that_a_process_opens_counts_for_the_running_command(mut site: Site) {
    if !works("bubblewrap") {
        return;
    }
    let host = Host::allowed_on(&mut site);
    let relay = background(&format!("echo; until [ -e order ]; do sleep 0.02; done; curl -s http://{}/", host.at));
    let server = site.replies([relay, execute("touch order; sleep 600"), say("Done.")]).start();
    let execution = server.begin("Go.");
    let _request = host.request();
    server.kill();
    assert_eq!(error_codes(&site.start(), &execution), [Value::Null, json!("outcome_unknown")]);
}

fn a_connection_that_was_open_before_counts_too(mut site: Site) {
    if !works("bubblewrap") {
        return;
    }
    let host = Host::allowed_on(&mut site);
    let mut agent = Conversation::on(&mut site);
    let server = site.start();
    agent.begin(&server).start(&format!("echo; curl -s http://{}/", host.at));
    let _open = host.request();
    agent.request.take().unwrap().call("execute", json!({"command": "echo waiting; sleep 600"}));
    wait_until_held(&server, &agent.execution);
    server.kill();

    let server = site.start();
    agent.request = Some(agent.model.request());
    assert_eq!(agent.finish(&server), [Value::Null, json!("outcome_unknown")]);
}
