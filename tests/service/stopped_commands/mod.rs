//! What asks under `review: effects`. Every request is for a server that its test has started on loopback.

mod network;
mod processes;
mod settings;
mod store;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::support::*;

/// An HTTP server that answers every request with `served`.
struct Host {
    /// `127.0.0.1:PORT`.
    at: String,
    paths: Receiver<String>,
}

impl Host {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = listener.local_addr().unwrap().to_string();
        let (seen, paths) = channel();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = seen.send(head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned());
                let _ =
                    (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nserved\n");
            }
        });
        Self { at, paths }
    }

    /// Starts a host, and gives the site's agent `review: effects` and this host as its network.
    fn listed_on(site: &mut Site, isolation: &str) -> Self {
        let host = Self::start();
        site.agent(json!({"review": "effects", "sandbox": {"isolation": isolation, "network": [host.at]}}));
        host
    }

    fn curl(&self, path: &str) -> String {
        format!("curl -s http://{}{path}", self.at)
    }

    /// Returns the path of each request since the last call.
    fn requests(&self) -> Vec<String> {
        self.paths.try_iter().collect()
    }
}

/// Returns the only interrupt of a paused execution.
#[track_caller]
fn only_interrupt(paused: &Value) -> &Value {
    let [interrupt] = list(&paused["interrupts"]) else { panic!("expected one interrupt in {paused}") };
    interrupt
}

/// Answers the only interrupt, and returns the content of each result once the execution has completed.
#[track_caller]
fn finish(server: &Server, paused: &Value, decision: Value) -> Vec<String> {
    only_interrupt(paused);
    contents(server, &server.resume(paused, &[decision]).json())
}

#[track_caller]
fn contents(server: &Server, execution: &Value) -> Vec<String> {
    assert_eq!(execution["status"], "completed", "{execution}");
    results(&server.history(execution)).iter().map(|result| text(&result["content"]).to_owned()).collect()
}

fn background(command: &str) -> Value {
    call("execute", json!({"command": command, "background": true}))
}
