//! How commands end, and that none of their processes is left.

use std::process::Stdio;

use rustix::process::{Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// Leaves processes behind in the command's group, in a session of their own, and with no parent. All of them hold a
/// lock on a file.
const SCATTER: &str = "exec 5> lock; flock 5; sleep 600 & (setsid sh -c 'sleep 600 & touch away; sleep 600' &)
                       until test -e away; do sleep 0.01; done; echo scattered";

fn lock_in(root: &Path) -> fs::File {
    fs::File::open(root.join("data/thread/workspace/lock")).unwrap()
}

async fn until_all_are_gone(root: &Path) {
    let lock = lock_in(root);
    tokio::time::timeout(TEST_TIMEOUT, tokio::task::spawn_blocking(move || lock.lock().unwrap()))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_command_ends_with_its_shell() {
    for machine in machines(ALL_TIERS).filter(|machine| machine.has("flock")) {
        assert_eq!(machine.output(SCATTER).await, "scattered\n");
        lock_in(&machine.root).try_lock().unwrap();
    }
}

#[tokio::test]
async fn a_long_chain_of_sessions_ends_with_its_shell() {
    let script = "exec 5> lock; flock 5
                  echo 'if test $1 = 0; then touch deepest; else setsid sh chain $(($1 - 1)) & fi; exec sleep 600' > chain
                  setsid sh chain 40 & until test -e deepest; do sleep 0.01; done";
    for machine in machines(ALL_TIERS).filter(|machine| machine.has("flock")) {
        machine.output(script).await;
        lock_in(&machine.root).try_lock().unwrap();
    }
}

#[tokio::test]
async fn a_time_out_stops_a_command_that_is_silent_or_prints_without_end() {
    for machine in machines(ALL_TIERS) {
        for script in ["exec >&- 2>&-; sleep 600", "yes"] {
            let command = ShellCommand {
                work: ScriptOrProgram::Script(script),
                mounts: &machine.mounts(),
                permissions: &machine.permissions,
                network: NetworkAllowList::NONE,
                timeout: Duration::from_millis(50),
            };
            let outcome = machine.open().unwrap().run(command, &CancellationToken::new(), &mut |_| {}).await.unwrap();
            assert_eq!(outcome.end, CommandEnd::TimedOut);
        }
    }
}

#[tokio::test]
async fn a_cancel_kills_all_and_keeps_the_output() {
    for machine in machines(ALL_TIERS).filter(|machine| machine.has("flock")) {
        let script = format!("{SCATTER}; kill -STOP 0");
        let cancel = CancellationToken::new();
        let command = ShellCommand {
            work: ScriptOrProgram::Script(&script),
            mounts: &machine.mounts(),
            permissions: &machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: Duration::MAX,
        };
        let outcome = machine.open().unwrap().run(command, &cancel, &mut |_| cancel.cancel()).await.unwrap();
        assert_eq!(outcome, CommandOutcome::new(CommandEnd::Cancelled, "scattered\n".into(), String::new()));
        lock_in(&machine.root).try_lock().unwrap();
    }
}

/// Runs a command until the future is dropped. Calls `on_scattered` once the command has left processes behind.
async fn run_forever(machine: &TestMachine, mut on_scattered: impl FnMut() + Send) {
    let command = ShellCommand {
        work: ScriptOrProgram::Script(&format!("{SCATTER}; sleep 600")),
        mounts: &machine.mounts(),
        permissions: &machine.permissions,
        network: NetworkAllowList::NONE,
        timeout: Duration::MAX,
    };
    let outcome = machine.open().unwrap().run(command, &CancellationToken::new(), &mut |_| on_scattered()).await;
    panic!("it ended with {outcome:?}");
}

#[tokio::test]
async fn dropping_the_future_kills_all() {
    for machine in machines(ALL_TIERS).filter(|machine| machine.has("flock")) {
        let root = machine.root.clone();
        let scattered = CancellationToken::new();
        let stop = scattered.clone();
        let task =
            async move { (stop.run_until_cancelled(run_forever(&machine, || scattered.cancel())).await, machine) };
        let _machine = tokio::spawn(task).await.unwrap();
        until_all_are_gone(&root).await;
    }
}

/// The server is a second run of this test, in a child process.
#[tokio::test]
async fn killing_the_server_kills_all() {
    const ROLE: &str = "HOLDFAST_TEST_SERVER_TIER";
    if let Ok(tier) = std::env::var(ROLE) {
        let machine = TestMachine::new(ALL_TIERS[tier.parse::<usize>().unwrap()]);
        return run_forever(&machine, || println!("\nroot={}", machine.root.display())).await;
    }
    // When memory runs out, the kernel also kills a supervisor that shares the server's memory.
    let alone = ALL_TIERS.into_iter().enumerate().map(|(index, tier)| (index, tier, false));
    for (index, tier, with_supervisor) in alone.chain([(0, BUBBLEWRAP, true), (1, COLD_BUBBLEWRAP, true)]) {
        for machine in machines([tier]).filter(|machine| machine.has("flock")) {
            let mut server = tokio::process::Command::new(std::env::current_exe().unwrap());
            server.args(["--nocapture", "lifetime::killing_the_server_kills_all"]).stdout(Stdio::piped());
            let mut server = server.env(ROLE, index.to_string()).env("TMPDIR", &machine.root).spawn().unwrap();
            let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
            let root = loop {
                if let Some(root) = lines.next_line().await.unwrap().unwrap().strip_prefix("root=") {
                    break PathBuf::from(root);
                }
            };
            assert!(lock_in(&root).try_lock().is_err());
            if with_supervisor {
                let pid = Pid::from_raw(server.id().unwrap().cast_signed()).unwrap();
                kill_process(pid, Signal::STOP).unwrap();
                children_of(pid).into_iter().for_each(|supervisor| _ = kill_process(supervisor, Signal::KILL));
            }
            server.kill().await.unwrap();
            until_all_are_gone(&root).await;
        }
    }
}

#[tokio::test]
async fn a_command_goes_before_the_server_when_memory_runs_out() {
    let own = || fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    for machine in machines([BUBBLEWRAP, UNCONFINED]) {
        assert_eq!(machine.output("cat /proc/self/oom_score_adj").await, "1000\n");
        let parents = fs::read_to_string(format!("/proc/{}/oom_score_adj", std::os::unix::process::parent_id()));
        assert_eq!(own(), parents.unwrap());
    }
}

#[tokio::test]
async fn processes_are_limited() {
    for mut machine in machines(ALL_TIERS) {
        machine.config.processes = 8;
        machine.output("for n in $(seq 6); do sleep 0.15 & done; wait").await;
        let outcome = machine.run("for n in $(seq 8); do (setsid sleep 600 &); done; sleep 600").await;
        assert_eq!(outcome.end, CommandEnd::OverLimit("the limit of 8 processes".into()));
    }
}

#[tokio::test]
async fn the_children_of_every_thread_are_counted() {
    for mut machine in machines(ALL_TIERS).filter(|machine| machine.has("python3")) {
        machine.config.processes = 8;
        let script = "python3 -c 'import subprocess, threading
for _ in range(9): threading.Thread(target=subprocess.run, args=[[\"sleep\", \"600\"]]).start()'";
        assert_eq!(machine.run(script).await.end, CommandEnd::OverLimit("the limit of 8 processes".into()));
    }
}

#[tokio::test]
async fn memory_is_limited_over_the_whole_tree() {
    for mut machine in machines(ALL_TIERS).filter(|machine| machine.has("python3")) {
        machine.config.memory_mb = 64;
        let over = CommandEnd::OverLimit("the limit of 64 MB of memory".into());
        let hold = "python3 -c 'import time; held = b\"x\" * (30 << 20); time.sleep(600)'";
        assert_eq!(machine.run(&format!("{hold} & {hold} & {hold}")).await.end, over);
        if machine.is_bubblewrap() {
            assert_eq!(machine.run("head -c 80M /dev/zero > /dev/shm/file; sleep 600").await.end, over);
        }
    }
}

#[tokio::test]
async fn memory_that_is_shared_or_only_reserved_is_not_over_the_limit() {
    for mut machine in machines([BUBBLEWRAP, LANDLOCK]).filter(|machine| machine.has("python3")) {
        machine.config.memory_mb = 100;
        let program = "import mmap, os, time
held, reserved = b'x' * (30 << 20), mmap.mmap(-1, 1 << 30)
children = [os.fork() or time.sleep(0.2) or os._exit(0) for _ in range(4)]
print([os.wait()[1] for _ in children])";
        assert_eq!(machine.python(program).await, "[0, 0, 0, 0]\n");
    }
}

#[tokio::test]
async fn file_size_is_limited() {
    for mut machine in machines(ALL_TIERS) {
        machine.config.file_size_mb = 1;
        let outcome = machine.run("ulimit -f unlimited; head -c 3M /dev/zero > big").await;
        assert_eq!(outcome.end, CommandEnd::OverLimit("the limit of 1 MB on the size of a file".into()));
        assert_eq!(machine.root.join("data/thread/workspace/big").metadata().unwrap().len(), 1 << 20);
    }
}

#[tokio::test]
async fn a_command_stays_limited_after_its_shared_memory_has_been_measured() {
    for mut machine in machines([BUBBLEWRAP, LANDLOCK]).filter(|machine| machine.has("python3")) {
        machine.config.memory_mb = 100;
        let script = "python3 -c 'import os, time
held = b\"x\" * (30 << 20)
for _ in range(4): os.fork() or time.sleep(600)
time.sleep(0.2); more = held * 3; time.sleep(600)'";
        assert_eq!(machine.run(script).await.end, CommandEnd::OverLimit("the limit of 100 MB of memory".into()));
    }
}
