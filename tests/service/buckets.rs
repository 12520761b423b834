//! Contents in S3.

use std::fs;

use base64::prelude::*;

use crate::support::*;

on_each_database!(
    contents_come_back_from_the_bucket_and_from_the_database,
    an_outage_is_waited_out,
    a_cancel_does_not_wait_for_the_bucket,
    an_object_goes_only_after_its_last_thread_and_the_delay,
    the_same_content_is_written_while_it_is_collected,
    what_was_written_and_never_committed_is_collected,
    a_server_must_have_the_databases_bucket,
);

fn file(thread: &str) -> String {
    format!("/threads/{thread}/files/workspace/a")
}

fn thread_with(server: &Server, thread: &str, content: &[u8]) {
    server.post("/threads", json!({"id": thread})).json();
    assert_eq!(server.put(&file(thread), content.to_vec()).status, 201);
}

fn request_with(content: &[u8]) -> Value {
    json!({"input": "Hi.", "thread_id": THREAD, "files": {"given": {"base64": BASE64_STANDARD.encode(content)}}})
}

fn contents_come_back_from_the_bucket_and_from_the_database(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let old = noise(1, 300_000);
    let given = noise(2, 300_000);
    thread_with(&site.start(), THREAD, &old);
    let in_database = site.rows("chunks");
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let build = execute("head -c 3000000 /dev/urandom > big; echo small > small; cksum a big given small | tee sums");
    let check = execute("cksum a big given small | cmp - sums && echo same");
    let script = json!([{"when": "Hi", "replies": [build, say("Built.")]}, {"replies": [check, say("Done.")]}]);
    let server = site.auto_approve().script(script).start();
    assert_eq!(server.post("/executions?wait=45", request_with(&given)).json()["output"], "Built.");
    server.kill();
    fs::remove_dir_all(site.path("data/workspaces")).unwrap();

    let server = site.start();
    assert!(server.file("a").body == old && server.file("given").body == given);
    assert_eq!(results(&server.history(&server.begin("Again.")))[0]["content"], "same\n[Exit code 0]");
    let objects = site.rows("chunks WHERE upload IS NOT NULL");
    assert_eq!((bucket.objects().len() as i64, site.rows("drafts"), site.rows("loose_objects")), (objects, 0, 0));
    assert!(objects > 10 && site.rows("chunks WHERE length(data) >= 8192") <= in_database);
}

fn an_outage_is_waited_out(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let model = Model::new();
    let content = BASE64_STANDARD.encode(noise(1, 11_000));
    let server = site.auto_approve().model(&model).start();
    let execution = server.begin("Write.");
    bucket.set(LinkState::Down);
    assert_contains(&server.put(&file(THREAD), noise(2, 11_000)).assert_problem(503, "unavailable"), "bucket");
    let one_try = bucket.refused();
    model.request().call("write_file", json!({"file_path": "b", "content": content}));
    until("a second try", || bucket.refused() > 2 * one_try);
    assert_eq!(server.file("b").status, 404);

    bucket.set(LinkState::Up);
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
    assert_eq!((server.file("b").text(), server.file("a").status, bucket.objects().len()), (&*content, 404, 1));
}

fn a_cancel_does_not_wait_for_the_bucket(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let model = Model::new();
    let kept = BASE64_STANDARD.encode(noise(1, 11_000));
    let server = site.auto_approve().model(&model).start();
    thread_with(&server, THREAD, kept.as_bytes());
    let saving = server.begin("Write.");
    let request = model.request();
    bucket.set(LinkState::Down);
    request.call("write_file", json!({"file_path": "a", "content": BASE64_STANDARD.encode(noise(2, 11_000))}));
    until("the save to fail", || bucket.refused() > 0);
    assert_eq!(server.cancel(&saving)["status"], "cancelled");
    assert_contains(text(&results(&server.history(&saving))[0]["content"]), "could not be saved");

    let refused = bucket.refused();
    let restoring = server.begin("Read.");
    until("the restore to fail", || bucket.refused() > refused);
    assert_eq!(server.cancel(&restoring)["status"], "cancelled");

    bucket.set(LinkState::Up);
    server.begin("Read.");
    model.request().call("read_file", json!({"file_path": "a"}));
    assert_contains(model.request().transcript().last().unwrap(), &kept[..100]);
}

#[test]
fn an_outage_under_many_executions_leaves_the_server_working() {
    /// This is more than the default number of blocking threads.
    const MANY: i64 = 520;
    let mut site = Site::new();
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let write = write_file("a", &BASE64_STANDARD.encode(noise(1, 11_000)));
    site.script(json!([{"when": "Write", "replies": [write, say("Done.")]}, {"replies": [say("Hello.")]}]));
    let server = site.auto_approve().start();
    bucket.set(LinkState::Mute);
    race(8, |_| (0..MANY / 8).for_each(|_| drop(server.post("/executions", json!({"input": "Write."})).json())));
    until("them all to wait for the bucket", || site.rows("drafts") == MANY);
    assert_eq!(server.run("Hi.")["output"], "Hello.");
}

fn an_object_goes_only_after_its_last_thread_and_the_delay(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let server = site.start();
    let shared = noise(1, 10_000);
    for (thread, content) in [("one", &shared), ("two", &shared), ("recent", &noise(2, 10_000))] {
        thread_with(&server, thread, content);
    }
    let kept = bucket.objects();
    thread_with(&server, "old", &noise(3, 10_000));
    server.delete("/threads/old").text();
    until("its object to be let go", || site.rows("loose_objects") == 1);
    site.sql("UPDATE holdfast_loose_objects SET since = since - 8 * 86400000");
    server.delete("/threads/one").text();
    server.delete("/threads/recent").text();
    until("the deleted threads to go", || site.rows("threads") == 1);
    assert_eq!((kept.len(), bucket.objects().len()), (2, 3));
    server.kill();

    let server = site.start();
    until("the old object to go", || site.rows("loose_objects") < 2);
    assert_eq!(bucket.objects(), kept);
    assert_eq!(server.get(&file("two")).body, shared);
}

fn the_same_content_is_written_while_it_is_collected(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    site.env("HOLDFAST_CONTENTS_GRACE_DAYS", "0");
    let servers = [site.start(), site.start()];
    let content = noise(1, 200_000);
    race(3, |racer| {
        let thread = format!("t{racer}");
        let writer = &servers[racer % 2];
        let other = &servers[1 - racer % 2];
        for _ in 0..10 {
            thread_with(writer, &thread, &content);
            assert!(other.get(&file(&thread)).body == content);
            other.delete(&format!("/threads/{thread}")).text();
        }
    });
    until("every object to go", || site.rows("threads") == 0 && site.rows("loose_objects") == 0);
    assert_eq!((bucket.objects(), site.rows("chunks"), site.rows("chunk_users")), (vec![], 0, 0));
}

fn what_was_written_and_never_committed_is_collected(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    let model = Model::new();
    let given = noise(1, 10_000);
    let server = site.model(&model).env("HOLDFAST_CONTENTS_GRACE_DAYS", "0").start();
    let execution = server.post("/executions", request_with(&given)).json();
    let asking = model.request();
    let kept = bucket.objects();
    server.post("/executions", request_with(&noise(2, 100_000))).assert_problem(409, "thread_busy");
    until("the refused request's objects to go", || bucket.objects() == kept && site.rows("loose_objects") == 0);
    asking.say("Done.");
    server.settle(&execution);

    bucket.set(LinkState::Mute);
    let upload = server.request(Method::PUT, &file(THREAD)).body(noise(3, 100_000));
    let upload =
        std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(async { upload.send().await.is_ok() }));
    until("the objects to arrive", || bucket.objects().len() as i64 - 1 == site.rows("loose_objects").max(1));
    server.kill();
    assert!(!upload.join().unwrap());
    bucket.set(LinkState::Up);
    site.sql("UPDATE holdfast_drafts SET expires_at = expires_at - 86400000");
    site.sql("UPDATE holdfast_loose_objects SET since = since - 2 * 86400000");

    let server = site.start();
    until("what the crash left to go", || site.rows("drafts") + site.rows("loose_objects") == 0);
    assert_eq!((bucket.objects(), server.file("given").body), (kept, given.into()));
}

fn a_server_must_have_the_databases_bucket(mut site: Site) {
    let Some(bucket) = Bucket::of(&mut site) else { return };
    thread_with(&site.start(), THREAD, &noise(1, 10_000));
    let doctor = |site: &Site| site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout;
    assert_contains(&doctor(&site), &format!("ok       contents  {}\n", bucket.url));
    for (contents, said) in [("", "is not set"), ("s3://test/other", "is s3://test/other")] {
        let refusal = site.env("HOLDFAST_CONTENTS", contents).refusal();
        assert_contains(&refusal, &format!("{said}; set it to {}", bucket.url));
    }
    bucket.lose_all();
    assert_contains(&site.env("HOLDFAST_CONTENTS", format!("{}/", bucket.url)).refusal(), "lacks the objects");

    let said = doctor(site.env("AWS_SECRET_ACCESS_KEY", "another-SECRET"));
    assert_contains(&said, "PROBLEM  contents  cannot use s3://test/");
    assert!(said.contains("SignatureDoesNotMatch") && !said.contains("SECRET"), "{said}");
}
