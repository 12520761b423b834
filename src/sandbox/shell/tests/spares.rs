//! A sandbox that was created in advance serves one command, and behaves exactly as a new sandbox would.

use std::os::unix::fs::MetadataExt;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::sandbox::fixture::permissions;

/// The commands of one agent in one execution.
struct CommandSeries {
    machine: TestMachine,
    shell: Shell,
    spare: Arc<SpareSandboxes>,
}

impl CommandSeries {
    fn of(machine: TestMachine) -> Self {
        machine.write("data/thread/tmp/mark-of-the-series", "");
        Self { shell: machine.open().unwrap(), machine, spare: Arc::default() }
    }

    async fn run(&self, script: &str, cancel: &CancellationToken) -> CommandOutcome {
        let command = ShellCommand {
            work: ScriptOrProgram::Script(script),
            mounts: &self.machine.mounts(),
            permissions: &self.machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        let mut printed = |text: &str| {
            if text.contains("cancel") {
                cancel.cancel();
            }
        };
        self.shell.run_with_spares(Some(self.spare.clone()), command, cancel, &mut printed).await.unwrap()
    }

    async fn output(&self, script: &str) -> String {
        self.run(script, &CancellationToken::new()).await.output
    }

    /// Returns the first process in the spare sandbox, once the sandbox has its mounts.
    async fn waiting(&self) -> Pid {
        let supervisor = self.spare.supervisor().unwrap();
        let stands = |pid: &Pid| Path::new(&format!("/proc/{pid}/root/tmp/mark-of-the-series")).exists();
        wait_until(|| children_of(supervisor).into_iter().flat_map(children_of).find(stands)).await
    }

    /// Whether the next command runs in the spare. Any mount on the machine ends a spare, so there are several tries.
    async fn uses_spares(&self) -> bool {
        for _ in 0..5 {
            // While the namespace is open, no other namespace gets its number.
            let namespace = fs::File::open(format!("/proc/{}/ns/mnt", self.waiting().await)).unwrap();
            let name = format!("mnt:[{}]\n", namespace.metadata().unwrap().ino());
            if self.output("readlink /proc/self/ns/mnt").await == name {
                return true;
            }
        }
        false
    }
}

async fn until_gone(pid: Pid) {
    wait_until(|| (!Path::new(&format!("/proc/{pid}")).exists()).then_some(())).await;
}

#[tokio::test]
async fn each_command_leaves_a_clean_sandbox_for_the_next() {
    for series in machines([BUBBLEWRAP]).map(CommandSeries::of) {
        assert_eq!(series.spare.supervisor(), None);
        series.output("echo kept > file; touch /dev/shm/left; sleep 600 &").await;
        assert_eq!(children_of(series.waiting().await), []);
        let seen = series.output("cat file; ls /dev/shm; echo /proc/[0-9]*; ls /proc/$$/fd; true").await;
        assert_eq!(seen, "kept\n/proc/1 /proc/2\n0\n1\n2\n");
        assert!(series.uses_spares().await);

        let outcome = series.run("echo cancel; sleep 600", &CancellationToken::new()).await;
        assert_eq!(outcome.end, CommandEnd::Cancelled);

        let waiting = series.waiting().await;
        let supervisor = series.spare.supervisor().unwrap();
        drop(series.spare);
        until_gone(waiting).await;
        until_gone(supervisor).await;
    }
}

#[tokio::test]
async fn a_spare_that_has_died_is_passed_over() {
    for series in machines([BUBBLEWRAP]).map(CommandSeries::of) {
        series.output("true").await;
        kill_process(series.waiting().await, Signal::KILL).unwrap();
        let stat = format!("/proc/{}/stat", series.spare.supervisor().unwrap());
        wait_until(|| fs::read_to_string(&stat).unwrap().contains(") Z ").then_some(())).await;
        assert_eq!(series.output("echo ran").await, "ran\n");
    }
}

#[tokio::test]
async fn what_the_host_changes_meanwhile_is_seen_or_hidden_as_ever() {
    for mut machine in machines([BUBBLEWRAP]) {
        machine.write("skill/.env", "secret\n");
        machine.write("single", "old\n");
        machine.mount("/skill", "skill").hide_dot_files = true;
        machine.mount("/single", "single");
        let series = CommandSeries::of(machine);
        series.output("true").await;
        assert!(series.uses_spares().await);

        let machine = &series.machine;
        let replace = |path: &str, text| fs::rename(machine.write("next", text), machine.root.join(path)).unwrap();
        let new_workspace = || {
            fs::remove_dir(machine.root.join("data/thread/workspace")).unwrap();
            machine.write("data/thread/workspace/file", "restored\n");
        };
        let changes: [(&dyn Fn(), &str); 4] = [
            (&|| replace("skill/.env", "secret\n"), "old\n"),
            (&|| replace("skill/.more", "secret\n"), "old\n"),
            (&|| replace("single", "new\n"), "new\n"),
            (&new_workspace, "new\nrestored\n"),
        ];
        for (change, expected) in changes {
            series.waiting().await;
            change();
            assert_eq!(series.output("cat /skill/.env /skill/.more /single file 2>/dev/null").await, expected);
        }
    }
}

/// The host is a second run of this test, in a mount namespace of its own.
#[tokio::test]
async fn what_the_host_mounts_meanwhile_is_read_only_as_ever() {
    const ROLE: &str = "HOLDFAST_TEST_OWN_MOUNTS";
    let unshare = || {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "--propagation", "shared"]);
        unshare
    };
    for mut machine in machines([BUBBLEWRAP]).filter(|machine| machine.has("unshare") && machine.has("mount")) {
        if std::env::var_os(ROLE).is_none() {
            if !unshare().arg("true").status().unwrap().success() {
                return crate::skip("unshare cannot make a user namespace");
            }
            let name = "spares::what_the_host_mounts_meanwhile";
            let host = unshare().arg(std::env::current_exe().unwrap()).arg(name).env(ROLE, "1").output().unwrap();
            let report = String::from_utf8_lossy(&host.stdout);
            return assert!(report.contains("1 passed"), "{report}");
        }
        let disk = machine.mount("/data", "outer").host.join("disk");
        fs::create_dir(&disk).unwrap();
        let series = CommandSeries::of(machine);
        series.output("true").await;
        series.waiting().await;
        let succeeds = |words: &[&str]| {
            std::process::Command::new(words[0]).args(&words[1..]).arg(&disk).status().unwrap().success()
        };
        assert!(succeeds(&["mount", "-t", "tmpfs", "tmpfs"]));
        let output = series.output("touch /data/disk/file").await;
        assert!(succeeds(&["umount", "--lazy"]));
        assert!(output.contains("Read-only file system"), "{output}");
    }
}

#[tokio::test]
async fn none_is_made_where_a_command_could_change_it() {
    let layouts: [fn(&mut TestMachine); 3] = [
        |machine| machine.permissions = permissions(&["deny r /workspace/**/.env"]),
        |machine| _ = machine.mount("/workspace/inner", "inner"),
        |machine| _ = machine.mount("/data", "data/thread/workspace/data"),
    ];
    for lay_out in layouts {
        for mut machine in machines([BUBBLEWRAP]) {
            lay_out(&mut machine);
            let series = CommandSeries::of(machine);
            assert_eq!((series.output("echo ran").await.as_str(), series.spare.supervisor()), ("ran\n", None));
        }
    }
}
