//! Nothing is written to a store mount unasked.

use super::*;

on_each_database!(a_command_that_wrote_to_the_store_is_undone_and_asks);

fn with_store(site: &mut Site) -> &mut Site {
    site.agent(json!({"review": "effects", "mounts": {"/m": {"store": ["shared"]}}}))
}

fn keys(server: &Server) -> Vec<Value> {
    column(list(&server.post("/store/search", json!({"namespace_prefix": ["shared"]})).json()["items"]), "key")
}

fn a_command_that_wrote_to_the_store_is_undone_and_asks(mut site: Site) {
    if !shell_works("bubblewrap") {
        return;
    }
    let write = execute("echo once >> log; mkdir /m/d && echo note >> /m/d/f");
    // The process keeps the workspace open through the pause, so it is the undo that must empty the mount.
    let rejected = execute("mkdir /m/d; echo never > /m/d/f");
    let server = with_store(&mut site).replies([background("cat"), rejected, write, say("Done.")]).start();
    let paused = server.run("Go.");
    let paused = server.resume(&paused, &[json!({"type": "reject"})]).json();
    assert_contains(text(&only_interrupt(&paused)["reason"]), "so it was undone: /m/d/f.");
    assert!(keys(&server).is_empty());
    server.file("log").assert_problem(404, "not_found");
    finish(&server, &paused, approve());
    assert_eq!(server.get("/threads/main/files/m/d/f").text(), "note\n");
    assert_eq!(server.file("log").text(), "once\n");
}

#[test]
fn a_file_tool_asks_with_a_preview_even_through_a_new_link() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let linked = together([execute("ln -s /m link"), write_file("link/b", "Linked.\n")]);
    let process = background("echo a > /m/c");
    let server = with_store(&mut site).replies([write_file("/m/a", "Named.\n"), linked, process, say("Done.")]).start();
    let paused = server.run("Go.");
    assert_contains(text(&only_interrupt(&paused)["preview"]), "+Named.");
    let paused = server.resume(&paused, &[approve()]).json();
    assert_contains(text(&only_interrupt(&paused)["preview"]), "+Linked.");
    assert_eq!(keys(&server), ["/a"]);
    assert_contains(&finish(&server, &paused, approve())[3], "Read-only file system");
    assert_eq!(keys(&server).len(), 2);
}
