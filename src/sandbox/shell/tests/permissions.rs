//! How rules apply to commands, and the mount points that the rules need.

use std::os::unix::fs::{DirBuilderExt, symlink};

use super::*;
use crate::sandbox::fixture::permissions;

const WORKSPACE: &str = "data/thread/workspace";
const NOTHING: [&str; 0] = [];

impl TestMachine {
    fn with_files(mut self, rules: &[&str], files: &[&str]) -> Self {
        self.permissions = permissions(rules);
        files.iter().for_each(|name| drop(self.write(&format!("{WORKSPACE}/{name}"), &format!("{name}\n"))));
        self
    }

    /// Returns the names in a host folder.
    fn names(&self, path: &str) -> Vec<String> {
        let mut names: Vec<_> =
            readable_entries(&self.root.join(path)).map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Returns the key of the setting that is refused at start.
    fn refuses(&self, rules: &[&str]) -> Option<String> {
        self.open().unwrap().check(&permissions(rules), &self.mounts()).err().map(|refusal| refusal.key)
    }
}

#[tokio::test]
async fn a_deny_outlasts_renames_and_links() {
    for denied in ["/workspace/a/b/secrets/**", "/workspace/a/b/secrets/key", "/workspace/**/key"] {
        for machine in machines([BUBBLEWRAP]) {
            let machine = machine.with_files(&[&format!("deny rw {denied}")], &["a/b/secrets/key", "a/b/plain"]);
            let scripts = [
                "cat a/b/secrets/key",
                "echo > a/b/secrets/key",
                "rm a/b/secrets/key",
                "ln a/b/secrets/key hard",
                "ln -s a/b/secrets/key soft; cat soft",
                "mv a c",
                "mv a/b a/c",
                "mv a/b/secrets a/b/open",
                "ln a/b/plain beside && cat beside",
            ];
            assert_eq!(machine.allowed(&scripts).await, scripts[8..], "{denied}");
            let key = machine.root.join(WORKSPACE).join("a/b/secrets/key");
            assert_eq!(fs::read_to_string(key).unwrap(), "a/b/secrets/key\n");
        }
    }
}

#[tokio::test]
async fn a_write_deny_leaves_reading() {
    for machine in machines([BUBBLEWRAP]) {
        let machine =
            machine.with_files(&["deny w /workspace/d/** /workspace/lock /workspace/file/x"], &["d/a", "lock", "file"]);
        let scripts = ["cat d/a lock", "echo > file", "touch d/b", "echo > lock", "ln lock hard", "rm -r d", "rm file"];
        assert_eq!(machine.allowed(&scripts).await, scripts[..2]);
    }
}

#[tokio::test]
async fn a_denied_path_cannot_be_made_and_no_mount_point_stays() {
    for machine in machines([BUBBLEWRAP]) {
        let mut machine =
            machine.with_files(&["deny rw /workspace/.env /workspace/a/b/**", "deny w /workspace/c/d"], &[]);
        machine.write("single", "");
        machine.mount("/workspace/deep/inner", "inner");
        machine.mount("/tmp/host/single", "single");
        let scripts = ["echo > .env", "mkdir -p a/b/c", "rmdir a/b", "mv a z", "echo > c/d", "touch c/d/e"];
        assert_eq!(machine.allowed(&scripts).await, NOTHING);
        assert_eq!((machine.names(WORKSPACE), machine.names("data/thread/tmp")), (vec![], vec![".gitconfig".into()]));

        machine.output("touch a/kept").await;
        let mode = |path: &str| fs::metadata(machine.root.join(WORKSPACE).join(path)).unwrap().permissions().mode();
        assert_eq!((machine.names(WORKSPACE), mode("a")), (vec!["a".into()], mode(".")));
        assert_eq!(machine.names(&format!("{WORKSPACE}/a")), ["kept"]);
    }
}

#[tokio::test]
async fn a_mount_point_stays_for_as_long_as_any_command_needs_it() {
    for machine in machines([BUBBLEWRAP]) {
        let machine = machine.with_files(&["deny w /workspace/a/b"], &[]);
        let wait_for = |name| format!("until test -e /tmp/{name}; do sleep 0.01; done");
        let first = async {
            machine.output(&format!("touch /tmp/first; {}", wait_for("second"))).await;
            machine.write("data/thread/tmp/ended", "");
        };
        let second = async {
            machine.output(&wait_for("first")).await;
            machine.output(&format!("touch /tmp/second; {}; ! mkdir -p a/b/c", wait_for("ended"))).await;
        };
        tokio::join!(first, second);
        assert_eq!(machine.names(WORKSPACE), NOTHING);
    }
}

#[tokio::test]
async fn an_earlier_allow_opens_part_of_what_is_denied() {
    for machine in machines([BUBBLEWRAP]) {
        let rules = [
            "allow r /workspace/s/*.pub /**/.env.example",
            "allow rw /workspace/s/shared/** /workspace/s/out/** /workspace/s/log /workspace/s/unused",
            "allow r /workspace/s/key files-only",
            "deny rw /workspace/s/** /**/.env*",
            "deny rw /workspace/plain files-only",
        ];
        let files = ["s/key", "s/key.pub", "s/shared/a", "d/.env.local", "d/.env.example", "plain"];
        let machine = machine.with_files(&rules, &files);
        let read = machine.run(&format!("cat {} 2>/dev/null", files.join(" "))).await.output;
        assert_eq!(read, "s/key.pub\ns/shared/a\nd/.env.example\nplain\n");
        let scripts = ["touch s/shared/b", "touch s/out/b", "echo > s/log", "echo > s/key.pub", "touch s/new"];
        assert_eq!(machine.allowed(&scripts).await, scripts[..3]);
        assert_eq!(machine.names(&format!("{WORKSPACE}/s")), ["key", "key.pub", "log", "out", "shared"]);
    }
}

#[tokio::test]
async fn a_denied_link_is_closed_or_refused() {
    for machine in machines([BUBBLEWRAP]) {
        let mut machine = machine.with_files(&["deny r /**/.env"], &["real"]);
        symlink("real", machine.root.join(WORKSPACE).join(".env")).unwrap();
        assert_eq!(machine.allowed(&["cat .env"]).await, NOTHING);
        machine.permissions = permissions(&["deny rw /workspace/.env"]);
        assert!(machine.try_run("true").await.unwrap_err().message.starts_with("/workspace/.env is a link"));
    }
}

#[tokio::test]
async fn too_many_matches_stop_the_command() {
    for machine in machines([BUBBLEWRAP]) {
        let names: Vec<String> = (0..501).map(|n| format!("{n}.key")).collect();
        let machine = machine.with_files(&["deny r /**/*.key"], &names.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(machine.try_run("true").await.unwrap_err().message.contains("match more than 500 files"));
    }
}

#[tokio::test]
async fn every_tier_denies_whole_mounts_and_inside_read_only_ones() {
    for machine in machines(CONFINED) {
        let rules = [
            "allow r /data/secrets/shared/**",
            "allow w /workspace/out/**",
            "deny r /data/secrets/** /data/**/*.key /data/absent /closed",
            "deny w /workspace/**",
        ];
        let mut machine = machine.with_files(&rules, &["a"]);
        for name in ["given/plain", "given/d/a.key", "given/secrets/key", "given/secrets/shared/a", "closed/a"] {
            machine.write(name, "");
        }
        machine.mount("/data", "given");
        machine.mount("/closed", "closed").writable = true;
        let [data, closed] = ["/data", "/closed"].map(|at| machine.in_shell(at));
        let scripts = [
            format!("cat a {data}/plain {data}/secrets/shared/a && touch out/new"),
            format!("cat {data}/secrets/key"),
            format!("ls {data}/secrets | grep key"),
            format!("cat {data}/d/a.key"),
            format!("cat {closed}/a"),
            format!("touch {closed}/b"),
            "echo > a".into(),
            "touch b".into(),
        ];
        assert_eq!(machine.allowed(&scripts.each_ref().map(String::as_str)).await, scripts[..1]);
        assert_eq!(machine.names(WORKSPACE), ["a", "out"]);
    }
}

#[tokio::test]
async fn what_a_tier_cannot_enforce_is_refused_at_start() {
    for mut machine in machines([BUBBLEWRAP, LANDLOCK, UNCONFINED]) {
        machine.mount("/data", "given");
        fs::remove_dir_all(machine.root.join("data")).unwrap();
        // Each case has the index of the rule that is refused under bubblewrap, under Landlock and with no isolation.
        let cases: &[(&[&str], [Option<usize>; 3])] = &[
            (&["interrupt rw /**/*.key", "deny rw /** files-only"], [None; 3]),
            (&["allow r /tmp/**", "deny rw /workspace/secrets/**"], [None, Some(1), Some(1)]),
            (&["deny rw /workspace/**/.env"], [None, Some(0), Some(0)]),
            (&["deny w /**/*.lock"], [Some(0); 3]),
            (&["allow r /workspace/**", "deny rw /workspace/*.lock"], [Some(1); 3]),
            (&["deny w /data/*.lock", "deny r /data/a /tmp/** /nowhere/**"], [None, None, Some(0)]),
            (&["allow rw /workspace/** /tmp/**", "deny rw /** /**/*.key"], [None, None, Some(1)]),
            (&["allow w /workspace/*.md", "deny w /workspace/**"], [Some(0), Some(0), Some(1)]),
            (&["deny r /etc/passwd"], [Some(0); 3]),
        ];
        let tiers = [Isolation::Bubblewrap, Isolation::Landlock, Isolation::None];
        let tier = tiers.iter().position(|tier| *tier == machine.config.isolation).unwrap();
        for (rules, refused) in cases {
            assert_eq!(machine.refuses(rules), refused[tier].map(|rule| format!("permissions[{rule}]")), "{rules:?}");
        }
        machine.permissions = permissions(&["deny w /**/*.lock"]);
        assert!(machine.try_run("true").await.unwrap_err().message.starts_with("permissions[0]: "));
    }
}

#[tokio::test]
async fn a_folder_without_rights_hides_nothing_from_the_rules() {
    for (denied, mode) in [("/**/.env", 0o300), ("/workspace/d/.env", 0o600)] {
        for machine in machines([BUBBLEWRAP]) {
            let machine = machine.with_files(&[&format!("deny r {denied}")], &["d/.env"]);
            let set_mode =
                |mode| fs::set_permissions(machine.root.join(WORKSPACE).join("d"), fs::Permissions::from_mode(mode));
            set_mode(mode).unwrap();
            // Root can look inside the folder, and then finds that bubblewrap cannot.
            match machine.try_run("chmod 700 d; cat d/.env").await {
                Ok(outcome) => assert_eq!(outcome.end, CommandEnd::Exited(1)),
                Err(error) => assert!(rustix::process::geteuid().is_root(), "{error}"),
            }
            set_mode(0o700).unwrap();
        }
    }
}

#[tokio::test]
async fn the_next_command_removes_a_mount_point_that_a_crash_left() {
    for machine in machines([BUBBLEWRAP]) {
        let machine = machine.with_files(&["deny rw /workspace/left /workspace/real"], &[]);
        for (name, mode) in [("left", 0o1700), ("real", 0o700)] {
            fs::DirBuilder::new().mode(mode).create(machine.root.join(WORKSPACE).join(name)).unwrap();
        }
        machine.output("true").await;
        assert_eq!(machine.names(WORKSPACE), ["real"]);
    }
}

#[tokio::test]
async fn a_read_only_workspace_can_hold_a_writable_mount() {
    for machine in machines([BUBBLEWRAP]) {
        let mut machine = machine.with_files(&["deny r /**/.env"], &["a", ".env"]);
        machine.mounts[0].writable = false;
        let state = machine.mount("/workspace/deep/state", "data/thread/state");
        state.writable = true;
        state.thread_owned = true;
        let scripts = ["cp a deep/state", "cat .env", "touch b", "echo > a"];
        assert_eq!(machine.allowed(&scripts).await, scripts[..1]);
        assert_eq!(machine.names(WORKSPACE), [".env", "a"]);
    }
}

#[tokio::test]
async fn inherited_rules_bind_commands_whatever_the_agents_own_allow() {
    use crate::sandbox::fixture::inheriting;
    for mut machine in machines([BUBBLEWRAP]) {
        for name in ["a", "b", "c", "d/e/x.md", "d/e/y", "d/z.md"] {
            machine.write(&format!("data/thread/workspace/{name}"), "text");
        }
        let own = ["allow r /workspace/d/e/**", "deny r /workspace/a /workspace/d", "allow rw /**"];
        let above = ["allow r /workspace/d/**/*.md", "deny r /workspace/b /workspace/d"];
        machine.permissions = inheriting(&own, &above);
        let reads = ["cat a", "cat b", "cat c", "cat d/e/x.md", "cat d/e/y", "cat d/z.md"];
        assert_eq!(machine.allowed(&reads).await, ["cat c", "cat d/e/x.md"]);
    }
    for machine in machines([LANDLOCK, UNCONFINED]) {
        let rules = inheriting(&["allow rw /**"], &["deny r /workspace/**/.env"]);
        assert_eq!(
            machine.open().unwrap().check(&rules, &machine.mounts()).unwrap_err().key,
            "inherited permissions[0]"
        );
    }
}

#[tokio::test]
async fn a_pattern_follows_the_files_from_one_command_to_the_next() {
    for machine in machines([BUBBLEWRAP]) {
        let mut machine = machine.with_files(&["deny rw /workspace/**/key"], &["a/plain", "b/key"]);
        machine.output("mkdir -p new/in; echo > new/in/key; mv a/plain a/key").await;
        fs::rename(machine.root.join(WORKSPACE).join("b/key"), machine.root.join(WORKSPACE).join("b/plain")).unwrap();
        let scripts = ["cat new/in/key", "cat a/key", "cat b/plain"];
        assert_eq!(machine.allowed(&scripts).await, scripts[2..]);
        machine.permissions = permissions(&["deny rw /workspace/**/plain"]);
        assert_eq!(machine.allowed(&scripts).await, scripts[..2]);
    }
}
