//! A warm sandbox serves many commands, and behaves for each exactly as a new sandbox would.

use std::os::unix::fs::MetadataExt;

use super::git::with_git;
use super::*;
use crate::sandbox::fixture::permissions;

const WORKSPACE: &str = "data/thread/workspace";
const NOTHING: [&str; 0] = [];

/// The commands that one shell runs in one thread.
struct CommandSeries {
    machine: TestMachine,
    shell: Shell,
}

impl CommandSeries {
    /// Wraps `bwrap` in a script that counts its runs.
    fn of(mut machine: TestMachine) -> Self {
        let real = machine.host.path().map(|folder| folder.join("bwrap")).find(|file| file.exists()).unwrap();
        let runs = machine.write("runs", "");
        machine.program("bin/bwrap", &format!("echo >> {}; exec {} \"$@\"", runs.display(), real.display()));
        // A folder on `PATH` under /tmp would need a placeholder, so the tier is the only one to know of it.
        let mut shell = machine.open().unwrap();
        machine.put_on_path("bin");
        let tier = os::IsolationTier::find(Isolation::Bubblewrap, &machine.host).unwrap().remove(0);
        Arc::get_mut(&mut shell.setup).unwrap().tier = Some(tier);
        Self { machine, shell }
    }

    fn sandboxes_built(&self) -> u64 {
        self.machine.root.join("runs").metadata().unwrap().len()
    }

    async fn run(&self, work: ScriptOrProgram<'_>, network: &NetworkAllowList) -> CommandOutcome {
        let mounts = &self.machine.mounts();
        let command =
            ShellCommand { work, mounts, permissions: &self.machine.permissions, network, timeout: TEST_TIMEOUT };
        self.shell.run(command, &CancellationToken::new(), &mut |_| {}).await.unwrap()
    }

    async fn output(&self, script: &str) -> String {
        self.run(ScriptOrProgram::Script(script), NetworkAllowList::NONE).await.output
    }

    async fn is_warm(&self) -> bool {
        self.stays_warm_for("true").await
    }

    /// Whether `script` runs twice with no new sandbox. Any mount on the machine ends a sandbox, so there are several
    /// tries.
    async fn stays_warm_for(&self, script: &str) -> bool {
        for _ in 0..5 {
            let built = self.sandboxes_built();
            for _ in 0..2 {
                assert_eq!(self.output(&format!("{script} && echo ran")).await, "ran\n");
            }
            if self.sandboxes_built() == built {
                return true;
            }
        }
        false
    }

    async fn allowed<'a>(&self, scripts: &[&'a str]) -> Vec<&'a str> {
        succeeded(scripts, &self.output(&try_each(scripts)).await)
    }
}

fn series() -> impl Iterator<Item = CommandSeries> {
    machines([BUBBLEWRAP]).map(CommandSeries::of)
}

fn until_exists(name: &str) -> String {
    format!("until test -e /tmp/{name}; do sleep 0.01; done")
}

#[tokio::test]
async fn a_command_finds_nothing_of_the_one_before_but_its_files() {
    for series in series().filter(|series| series.machine.has("ipcmk")) {
        let state = "ls -A /dev /dev/shm /dev/pts /; stat -c %a / /dev /dev/shm /dev/pts /proc; cat /proc/sysvipc/*
                     echo /proc/[0-9]*; ls /proc/$$/fd; ulimit -Sn; nice; umask; echo $LEFT; cat /proc/net/unix";
        let before = series.output(state).await;
        assert!(before.contains("\n/proc/2\n0\n1\n2\n"), "{before}");
        let litter = "set -e; echo kept > file; touch /dev/shm/left; ipcmk -M 4096 -S 1 -Q; chmod 700 /dev/shm
                      ulimit -Sn 50; renice 5 $$; umask 777; export LEFT=1; exec 7<> /dev/ptmx; (setsid sleep 600 &); echo done";
        assert!(series.output(litter).await.ends_with("done\n"));
        let changes = [
            "touch /left",
            "touch /dev/left",
            "rm /dev/stdin",
            "chmod 700 /",
            "chmod 700 /dev",
            "chmod 700 /holdfast /etc",
            "mv /workspace /moved",
            "mv /dev/shm /dev/moved",
            "umount /dev/shm",
            "umount /proc",
            "mount -o remount,rw /dev",
        ];
        assert_eq!(series.allowed(&changes).await, NOTHING);
        assert_eq!(series.output(state).await, before);
        assert_eq!(series.output("cat file").await, "kept\n");
        assert!(series.is_warm().await);
    }
}

#[tokio::test]
async fn a_command_is_who_it_would_be_in_a_new_sandbox() {
    let script = "id; cat /proc/self/[ug]id_map /proc/self/cgroup; grep -E '^(Cap|NoNewPrivs|Seccomp|Sig[BIC])' /proc/self/status
                  ls -A /dev /dev/pts; stat -c '%a %u' /dev/shm; hostname; env | sort";
    let mut seen = Vec::new();
    for machine in machines([BUBBLEWRAP, COLD_BUBBLEWRAP]) {
        let is_cold = machine.open().unwrap().notes().iter().any(|note| note.contains("a sandbox of its own"));
        assert_eq!(is_cold, !machine.host.kernel.may_enter_sandboxes);
        seen.push(machine.output(script).await);
    }
    assert_eq!(seen.first(), seen.last());
}

#[tokio::test]
async fn the_supervisor_is_out_of_reach() {
    for machine in machines([BUBBLEWRAP]).filter(|machine| machine.has("python3")) {
        let program = format!(
            r#"
import ctypes, os, resource, signal
libc = ctypes.CDLL(None, use_errno=True)
def call(*words):
    if libc.syscall(*map(ctypes.c_long, words)) < 0 and ctypes.get_errno() == 1: raise PermissionError
buffer = ctypes.create_string_buffer(64)
address = ctypes.addressof(buffer)
vector = (ctypes.c_long * 2)(address, 1)
attempts = dict(
    trace=lambda: call({ptrace}, 0x4206, 1, 0, 0),
    read=lambda: call({read}, 1, ctypes.addressof(vector), 1, ctypes.addressof(vector), 1, 0),
    without_seccomp=lambda: call({robust_list}, 1, address, address + 8),
    handle=lambda: os.pidfd_open(1),
    limit=lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    nice=lambda: os.setpriority(os.PRIO_PROCESS, 1, 19),
    affinity=lambda: os.sched_setaffinity(1, os.sched_getaffinity(0)),
)
for name in "mem environ cmdline maps stat fd root cwd exe task/1/cmdline".split():
    attempts[name] = lambda name=name: os.open("/proc/1/" + name, os.O_RDONLY)
for name, attempt in attempts.items():
    try: attempt(); print(name)
    except OSError: pass
assert os.readlink("/proc/self") == str(os.getpid()) and os.getpid() < 50
for number in signal.valid_signals(): os.kill(1, number)
print("alive")"#,
            ptrace = libc::SYS_ptrace,
            read = libc::SYS_process_vm_readv,
            robust_list = libc::SYS_get_robust_list,
        );
        assert_eq!(machine.python(&program).await, "alive\n");
    }
}

#[tokio::test]
async fn simultaneous_commands_share_a_loopback_and_nothing_else() {
    for series in series().filter(|series| series.machine.has("python3")) {
        let serve = "exec 7<> /dev/ptmx; touch /dev/shm/own; python3 -c '
import os, socket
server = socket.create_server((\"127.0.0.1\", 0))
open(\"/tmp/new\", \"w\").write(str(server.getsockname()[1])); os.rename(\"/tmp/new\", \"/tmp/port\")
print(server.accept()[0].recv(9))'";
        let visit = format!(
            "{}; echo /proc/[0-9]* /dev/pts/*; ls /dev/shm; printf hello > /dev/tcp/127.0.0.1/$(cat /tmp/port)",
            until_exists("port")
        );
        let outputs = tokio::join!(series.output(serve), series.output(&visit));
        assert_eq!(outputs, ("b'hello'\n".into(), "/proc/2 /dev/pts/ptmx\n".into()));
    }
}

#[tokio::test]
async fn each_of_two_commands_has_a_proxy_that_ends_with_it() {
    let network = NetworkAllowList::of(&["example.test"]);
    let ask = |host| {
        format!(
            "exec 5<> /dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; printf 'CONNECT {host}:1 HTTP/1.1\r\n\r\n' >&5; head -c 12 <&5"
        )
    };
    for series in series() {
        let run = async |script: String| series.run(ScriptOrProgram::Script(&script), &network).await;
        let first = async {
            let outcome = run(format!("touch /tmp/first; {}; {}", until_exists("second"), ask("first.test"))).await;
            series.machine.write("data/thread/tmp/ended", "");
            outcome
        };
        let second = run(format!(
            "{}; touch /tmp/second; {}; {}",
            until_exists("first"),
            until_exists("ended"),
            ask("second.test")
        ));
        let (first, second) = tokio::join!(first, second);
        for (outcome, host) in [(first, "first.test"), (second, "second.test")] {
            assert_eq!(outcome.output, "HTTP/1.1 403");
            assert!(outcome.errors.contains(host) && outcome.errors.lines().count() == 1, "{}", outcome.errors);
        }
    }
}

#[tokio::test]
async fn other_threads_permissions_and_programs_have_other_sandboxes() {
    for mut series in series() {
        // While a namespace exists, no other namespace gets its number.
        let script = "readlink /proc/self/ns/net";
        let mut seen = vec![series.output(script).await];
        series.machine.permissions = permissions(&["deny r /workspace/**/.env"]);
        seen.push(series.output(script).await);
        series.machine.mount("/tmp", "data/other/tmp").writable = true;
        seen.push(series.output(script).await);
        let program = ProgramInvocation { argv: script.split(' ').map(Into::into).collect(), ..Default::default() };
        seen.push(series.run(ScriptOrProgram::Program(&program), NetworkAllowList::NONE).await.output);
        assert!(seen.iter().all(|name| name.starts_with("net:") && seen.iter().filter(|it| *it == name).count() == 1));
    }
}

#[tokio::test]
async fn a_sandbox_ends_with_its_shell() {
    for series in series() {
        let name = series.output("stat -L -c %i /proc/self/ns/net").await;
        let inode: u64 = name.trim().parse().unwrap();
        let is_namespace =
            |entry: &fs::DirEntry| entry.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("net:"));
        let is_held = || {
            let mut namespaces = readable_entries(Path::new("/proc/self/fd")).filter(is_namespace);
            namespaces.any(|entry| entry.path().metadata().is_ok_and(|found| found.ino() == inode))
        };
        assert!(is_held());
        drop(series.shell);
        wait_until(|| (!is_held()).then_some(())).await;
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

        let machine = &series.machine;
        let replace = |path: &str, text| fs::rename(machine.write("next", text), machine.root.join(path)).unwrap();
        let new_workspace = || {
            fs::remove_dir(machine.root.join(WORKSPACE)).unwrap();
            machine.write("data/thread/workspace/file", "restored\n");
        };
        let changes: [(&dyn Fn(), &str); 4] = [
            (&|| replace("skill/.env", "secret\n"), "old\n"),
            (&|| replace("skill/.more", "secret\n"), "old\n"),
            (&|| replace("single", "new\n"), "new\n"),
            (&new_workspace, "new\nrestored\n"),
        ];
        for (change, expected) in changes {
            assert!(series.is_warm().await);
            change();
            assert_eq!(series.output("cat /skill/.env /skill/.more /single file 2>/dev/null").await, expected);
        }
    }
}

#[tokio::test]
async fn a_deny_holds_whatever_happens_to_its_paths_between_commands() {
    let changes = [
        "mkdir -p a/keys; echo secret > a/keys/key",
        "rm -r a/keys; mkdir a/keys; echo secret > a/keys/key",
        "mv a b; mkdir -p a/keys; echo secret > a/keys/key; rm -r b",
        "mv a b; mkdir a; mv b/keys a; rmdir b",
        "echo secret > a/.env",
        "ln a/.env a/twin; rm a/.env; mv a/twin a/.env",
        "ln a/.env a/twin; mv a/.env a/old; mv a/twin a/.env",
        "rm a/old; echo secret > .env; echo > lock",
        "rm -r a/keys .env lock",
    ];
    let scripts = [
        "grep secret a/keys/key",
        "grep secret a/.env",
        "grep secret .env",
        "touch a/keys/new",
        "echo > lock",
        "mv a z",
    ];
    for mut machine in machines([BUBBLEWRAP]) {
        machine.permissions =
            permissions(&["deny rw /workspace/a/keys/** /workspace/**/.env", "deny w /workspace/lock"]);
        let series = CommandSeries::of(machine);
        for change in changes {
            series.machine.on_host(&format!("cd {WORKSPACE}; {change}"));
            assert_eq!(series.allowed(&scripts).await, NOTHING, "{change}");
            assert!(series.is_warm().await, "{change}");
            assert_eq!(series.allowed(&scripts).await, NOTHING, "{change}");
        }
        assert_eq!(series.machine.on_host(&format!("cd {WORKSPACE}; find . | sort")), ".\n./a\n./a/.env\n");
    }
}

#[tokio::test]
async fn a_repository_in_a_host_folder_is_warm_and_stays_protected() {
    for mut machine in with_git([BUBBLEWRAP]) {
        machine.on_host("git init -q project; cd project; echo mine > agent.yaml");
        machine.protect("project");
        let series = CommandSeries::of(machine);
        let scripts = ["echo >> .git/config", "touch .git/hooks/pre-commit", "echo > agent.yaml", "mv .git moved"];
        for change in
            ["true", "git config user.name Ada", "rm -r .git/hooks; mkdir .git/hooks", "sed -i s/m/n/ agent.yaml"]
        {
            series.machine.on_host(&format!("cd project; {change}"));
            assert_eq!(series.allowed(&scripts).await, NOTHING, "{change}");
            assert!(series.stays_warm_for("git commit -q --allow-empty -m next").await, "{change}");
            assert_eq!(series.allowed(&scripts).await, NOTHING, "{change}");
        }
    }
}

/// The host is a second run of this test, in a mount namespace of its own.
#[tokio::test]
async fn what_the_host_mounts_meanwhile_is_read_only_as_ever() {
    const ROLE: &str = "HOLDFAST_TEST_OWN_MOUNTS";
    let unshare = |propagation| {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "--propagation", propagation]);
        unshare
    };
    for mut machine in machines([BUBBLEWRAP]).filter(|machine| machine.has("unshare") && machine.has("mount")) {
        if std::env::var_os(ROLE).is_none() {
            if !unshare("shared").arg("true").status().unwrap().success() {
                return crate::skip("unshare cannot make a user namespace");
            }
            for propagation in ["shared", "private"] {
                let name = "warm::what_the_host_mounts_meanwhile";
                let host = unshare(propagation).arg(std::env::current_exe().unwrap()).arg(name).env(ROLE, "1").output();
                let report = String::from_utf8(host.unwrap().stdout).unwrap();
                assert!(report.contains("1 passed"), "{report}");
            }
            return;
        }
        let disk = machine.mount("/data", "outer").host.join("disk");
        fs::create_dir(&disk).unwrap();
        let series = CommandSeries::of(machine);
        assert!(series.is_warm().await);
        let succeeds = |words: &[&str]| {
            std::process::Command::new(words[0]).args(&words[1..]).arg(&disk).status().unwrap().success()
        };
        assert!(succeeds(&["mount", "-t", "tmpfs", "tmpfs"]));
        fs::write(disk.join("file"), "mounted\n").unwrap();
        let output = series.output("cat /data/disk/file; touch /data/disk/file").await;
        assert!(succeeds(&["umount", "--lazy"]));
        assert!(output.starts_with("mounted\n") && output.contains("Read-only file system"), "{output}");
    }
}

#[tokio::test]
async fn a_mount_on_a_placeholder_gets_a_sandbox_for_each_command() {
    for mut machine in machines([BUBBLEWRAP]) {
        machine.mount("/workspace/inner", "inner");
        let series = CommandSeries::of(machine);
        assert!(!series.is_warm().await);
        fs::create_dir(series.machine.root.join(WORKSPACE).join("inner")).unwrap();
        assert!(series.is_warm().await);
    }
}

/// Prints whether the shell was started in advance, which its own script shows.
const SAY_IF_STANDBY: &str = r#"case $BASH_EXECUTION_STRING in *SECONDS=0*) echo standby;; *) echo new;; esac"#;

impl CommandSeries {
    /// Runs `script` in a standby shell. One is prepared in the background, so there may be several tries.
    async fn standby_output(&self, script: &str) -> String {
        for _ in 0..200 {
            let output = self.output(&format!("[ $({SAY_IF_STANDBY}) = standby ] || exit; echo .; {script}")).await;
            if let Some(output) = output.strip_prefix(".\n") {
                return output.into();
            }
        }
        panic!("no command ran in a standby shell");
    }
}

#[tokio::test]
async fn a_standby_shell_is_like_a_new_one() {
    for series in series() {
        let describe =
            "pwd; ls /proc/self/fd; env | sort; ulimit -f; umask; grep -E 'Cap|Sec|Priv' /proc/self/status; cat";
        let new = series.output(describe).await;
        assert_eq!(series.standby_output(describe).await, new);
        // A standby shell cannot start while the workspace is closed to it, and the next command must not fail for that.
        for _ in 0..20 {
            assert_eq!(series.output("chmod 0 . && echo closed").await, "closed\n");
        }
    }
}

#[tokio::test]
async fn no_shell_stands_by_if_it_would_run_the_agents_code() {
    for mut series in series() {
        Arc::get_mut(&mut series.shell.setup).unwrap().env.insert("BASH_ENV".into(), "/workspace/start".into());
        series.output("echo 'echo >> starts' > start").await;
        for count in 1..20 {
            assert_eq!(series.output(&format!("wc -l < starts; {SAY_IF_STANDBY}")).await, format!("{count}\nnew\n"));
        }
    }
}
