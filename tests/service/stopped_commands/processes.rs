//! Background processes get the network only by an approval of their own.

use super::*;

#[test]
fn a_process_cannot_borrow_the_proxy_of_an_approved_command() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = Site::new();
        let host = Host::listed_on(&mut site, isolation);
        let borrow = format!("http_proxy=$(cat proxy) {} > borrowed", host.curl("/borrowed"));
        let waiter =
            format!("until [ -s proxy ]; do sleep 0.02; done; {borrow}; {} > own; touch tried", host.curl("/own"));
        let lender =
            format!("{}; echo $http_proxy > proxy; until [ -e tried ]; do sleep 0.02; done", host.curl("/approved"));
        let server = site.replies([background(&waiter), execute(&lender), say("Done.")]).start();
        // The stopped attempt has changed no file, so the process outlives it.
        finish(&server, &server.run("Go."), approve());
        assert_eq!(host.requests(), ["/approved"], "{isolation}");
        assert_contains(server.file("own").text(), "start it again with `network: true`");
        let refusal = if isolation == "landlock" { "needs an approval" } else { "only that command's own processes" };
        assert_contains(server.file("borrowed").text(), refusal);
    }
}

#[test]
fn a_process_asks_as_it_starts_and_so_does_input_to_it() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "auto");
    let start = call("execute", json!({"command": "sh", "background": true, "network": true}));
    let input = call("process", json!({"id": 1, "input": format!("{}; exit\n", host.curl("/typed")), "wait": 60}));
    let server = site.replies([start, input, say("Done.")]).start();
    let paused = server.run("Go.");
    assert_fields(only_interrupt(&paused), json!({"name": "execute", "hosts": [host.at]}));
    let paused = server.resume(&paused, &[approve()]).json();
    assert_fields(only_interrupt(&paused), json!({"name": "process", "hosts": [host.at]}));
    assert!(host.requests().is_empty());
    assert_eq!(finish(&server, &paused, approve())[1], "served\n[Exit code 0]");
}

#[test]
fn an_undo_ends_the_processes_as_lost() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let host = Host::listed_on(&mut site, "auto");
    let stopped = execute(&format!("touch changed; {}", host.curl("/")));
    let server = site.replies([background("cat"), stopped, call("process", json!({"id": 1})), say("Done.")]).start();
    assert_contains(&finish(&server, &server.run("Go."), approve())[2], "a command was undone");
}
