//! Runs real commands in every tier. Older kernels are simulated by asking this kernel for an older version of
//! Landlock.

mod confinement;
mod git;
mod lifetime;
mod loopback;
mod metadata;
mod permissions;
mod programs;
mod protection;
mod warm;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Pid;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::command::MAX_SCRIPT_BYTES;
use super::host::HostEnvironment;
use super::host_view::readable_entries;
use super::*;
use crate::agent::{Isolation, NetworkAllowList, SandboxConfig};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, Mount, Mounts, Permissions, SandboxError};

const TEST_TIMEOUT: Duration = Duration::from_secs(120);

/// A tier, with the newest version of Landlock that it may use.
#[derive(Clone, Copy)]
struct TestTier {
    isolation: Isolation,
    max_landlock_abi: i32,
    /// Whether the tier may take its fast path: a warm sandbox, or a supervisor that shares the server's memory.
    is_fast: bool,
}

const fn landlock_up_to(max_landlock_abi: i32) -> TestTier {
    TestTier { isolation: Isolation::Landlock, max_landlock_abi, is_fast: true }
}

const BUBBLEWRAP: TestTier = TestTier { isolation: Isolation::Bubblewrap, max_landlock_abi: 0, is_fast: true };
const LANDLOCK: TestTier = landlock_up_to(i32::MAX);
const UNCONFINED: TestTier = TestTier { isolation: Isolation::None, max_landlock_abi: 0, is_fast: true };
const COLD_BUBBLEWRAP: TestTier = TestTier { is_fast: false, ..BUBBLEWRAP };
const OLDER_LANDLOCK: TestTier = TestTier { is_fast: false, ..landlock_up_to(4) };
const CONFINED: [TestTier; 5] = [BUBBLEWRAP, COLD_BUBBLEWRAP, LANDLOCK, OLDER_LANDLOCK, landlock_up_to(1)];
const ALL_TIERS: [TestTier; 5] = [BUBBLEWRAP, COLD_BUBBLEWRAP, LANDLOCK, OLDER_LANDLOCK, UNCONFINED];

/// A simulated machine, with a data directory and one thread.
struct TestMachine {
    root: PathBuf,
    host: HostEnvironment,
    config: SandboxConfig,
    private: Vec<PathBuf>,
    mounts: Vec<Mount>,
    permissions: Arc<Permissions>,
    _folder: tempfile::TempDir,
}

/// Returns a machine for each of the tiers that work here.
fn machines(tiers: impl IntoIterator<Item = TestTier>) -> impl Iterator<Item = TestMachine> {
    tiers.into_iter().map(TestMachine::new).filter(|machine| {
        eprintln!("under {:?}, Landlock version {}", machine.config.isolation, machine.host.kernel.landlock_abi);
        machine.open().inspect_err(|unavailable| crate::skip(&unavailable.cause)).is_ok()
    })
}

async fn wait_until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        match found() {
            Some(found) => return found,
            None => assert!(began.elapsed() < TEST_TIMEOUT),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn children_of(parent: Pid) -> Vec<Pid> {
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        status.contains(&format!("\nPPid:\t{parent}\n")).then_some(pid)
    };
    readable_entries(Path::new("/proc")).filter_map(child).collect()
}

impl TestMachine {
    fn new(tier: TestTier) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut host = HostEnvironment::current();
        host.kernel.landlock_abi = host.kernel.landlock_abi.min(tier.max_landlock_abi);
        host.kernel.may_enter_sandboxes = tier.is_fast;
        host.kernel.kills_commands_first = tier.is_fast;
        let config = SandboxConfig { isolation: tier.isolation, ..SandboxConfig::default() };
        let private = vec![root.join("data")];
        let mut machine =
            Self { root, host, config, private, mounts: Vec::new(), permissions: Arc::default(), _folder: folder };
        for at in ["/workspace", "/tmp"] {
            let mount = machine.mount(at, &format!("data/thread{at}"));
            mount.writable = true;
            mount.thread_owned = true;
        }
        machine
    }

    fn mount(&mut self, at: &str, path: &str) -> &mut Mount {
        let host = self.root.join(path);
        if !host.exists() {
            fs::create_dir_all(&host).unwrap();
        }
        self.mounts.push(Mount::read_only(AgentPath::parse(at).unwrap(), host));
        self.mounts.last_mut().unwrap()
    }

    fn mounts(&self) -> Mounts {
        Mounts::new(self.mounts.clone())
    }

    fn is_bubblewrap(&self) -> bool {
        self.config.isolation == Isolation::Bubblewrap
    }

    /// Returns the path by which the shell knows an agent path.
    fn in_shell(&self, at: &str) -> String {
        let mounts = self.mounts();
        let path = AgentPath::parse(at).unwrap();
        let (mount, rest) = mounts.find(&path).unwrap();
        let host = mount.host.join(rest).display().to_string();
        if self.is_bubblewrap() { at.into() } else { host.trim_end_matches('/').into() }
    }

    fn write(&self, path: &str, text: &str) -> PathBuf {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        file
    }

    fn program(&self, path: &str, script: &str) -> PathBuf {
        let file = self.write(path, &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        file
    }

    fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.host.vars.insert(name.into(), value.as_ref().into());
    }

    fn put_on_path(&mut self, path: &str) {
        self.set("PATH", std::env::join_paths([self.root.join(path)].into_iter().chain(self.host.path())).unwrap());
    }

    fn has(&self, program: &str) -> bool {
        let found = self.host.path().any(|folder| toolchains::is_program(&folder.join(program)));
        if !found {
            crate::skip(&format!("{program} is not on PATH"));
        }
        found
    }

    fn open(&self) -> Result<Shell, ShellUnavailable> {
        Shell::open_on(&self.host, &self.config, &self.private)
    }

    async fn try_run(&self, script: &str) -> Result<CommandOutcome, SandboxError> {
        let command = ShellCommand {
            work: ScriptOrProgram::Script(script),
            mounts: &self.mounts(),
            permissions: &self.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        self.open().unwrap().run(command, &CancellationToken::new(), &mut |_| {}).await
    }

    async fn run(&self, script: &str) -> CommandOutcome {
        self.try_run(script).await.unwrap()
    }

    /// Returns the output of a script that must succeed.
    async fn output(&self, script: &str) -> String {
        let CommandOutcome { end, output, .. } = self.run(script).await;
        assert_eq!(end, CommandEnd::Exited(0), "{output}");
        output
    }

    async fn python(&self, program: &str) -> String {
        self.output(&format!("cat > main.py <<'END'\n{program}\nEND\npython3 main.py")).await
    }

    /// Returns the scripts that succeed.
    async fn allowed<'a>(&self, scripts: &[&'a str]) -> Vec<&'a str> {
        succeeded(scripts, &self.output(&try_each(scripts)).await)
    }
}

/// Returns a script that runs each of `scripts`, and prints the positions of those that succeed.
fn try_each(scripts: &[&str]) -> String {
    let each = scripts.iter().enumerate().map(|(n, script)| format!("({script}) >/dev/null 2>&1 && echo {n}\n"));
    each.collect::<String>() + "true"
}

/// Returns the scripts that the `output` of [`try_each`] names.
fn succeeded<'a>(scripts: &[&'a str], output: &str) -> Vec<&'a str> {
    output.lines().map(|n| scripts[n.parse::<usize>().unwrap()]).collect()
}

#[tokio::test]
async fn a_command_gives_its_code_and_both_streams_in_order() {
    for machine in machines(ALL_TIERS) {
        let shell = machine.open().unwrap();
        let mounts = machine.mounts();
        let mut live = String::new();
        let command = ShellCommand {
            work: ScriptOrProgram::Script("echo é; echo two >&2; pwd; cat; exit 3"),
            mounts: &mounts,
            permissions: &machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        let outcome = shell.run(command, &CancellationToken::new(), &mut |text| live += text).await.unwrap();
        let output = format!("é\ntwo\n{}\n", machine.in_shell("/workspace"));
        assert_eq!(
            (outcome, live),
            (CommandOutcome::new(CommandEnd::Exited(3), output.clone(), String::new()), output)
        );

        let killed = if machine.is_bubblewrap() { CommandEnd::Exited(143) } else { CommandEnd::Signalled(15) };
        assert_eq!(machine.run("kill $$").await.end, killed);
        assert_eq!(machine.run("if then").await.end, CommandEnd::Exited(2));
        assert_eq!(machine.run("--version").await.end, CommandEnd::Exited(127));
    }
}

#[tokio::test]
async fn a_script_may_be_longer_than_an_argument() {
    for machine in machines(ALL_TIERS) {
        let script = format!("wc -c <<'END'\n{}\nEND\n", "é\\".repeat(100_000));
        assert_eq!(machine.output(&script).await, "300001\n");
    }
}

#[tokio::test]
async fn a_script_that_cannot_be_run_is_refused() {
    let machine = TestMachine::new(UNCONFINED);
    assert_eq!(machine.try_run("echo \0").await.unwrap_err().code, ToolErrorCode::InvalidArguments);
    assert_eq!(
        machine.try_run(&"#".repeat(MAX_SCRIPT_BYTES + 1)).await.unwrap_err().code,
        ToolErrorCode::LimitExceeded
    );
}

#[tokio::test]
async fn a_command_cannot_lock_the_next_one_out() {
    for machine in machines(ALL_TIERS) {
        machine.output("echo kept > file; chmod 644 . $TMPDIR").await;
        assert_eq!(machine.output("cp file $TMPDIR; cat $TMPDIR/file").await, "kept\n");
    }
}

#[tokio::test]
async fn root_runs_commands_in_a_data_directory_that_only_another_user_can_enter() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    for machine in machines([LANDLOCK]) {
        let data = machine.root.join("data");
        std::os::unix::fs::chown(&data, Some(1000), None).unwrap();
        fs::set_permissions(&data, fs::Permissions::from_mode(0o700)).unwrap();
        assert_eq!(machine.output("echo kept > file; cat file").await, "kept\n");
    }
}

#[tokio::test]
async fn sh_stands_in_for_bash() {
    for machine in machines(CONFINED) {
        let mut shell = machine.open().unwrap();
        Arc::get_mut(&mut shell.setup).unwrap().shell = "/bin/sh".into();
        let command = ShellCommand {
            work: ScriptOrProgram::Script("echo $0 'a\\b'; exit 4"),
            mounts: &machine.mounts(),
            permissions: &machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        let CommandOutcome { end, output, .. } =
            shell.run(command, &CancellationToken::new(), &mut |_| {}).await.unwrap();
        assert_eq!((end, &output[..4]), (CommandEnd::Exited(4), "sh a"));
    }
}

#[tokio::test]
async fn a_command_inherits_only_what_is_listed() {
    for mut machine in machines(ALL_TIERS) {
        machine.host.vars.retain(|name, _| name == "PATH");
        machine.set("SECRET", "1");
        machine.set("LISTED", "2");
        machine.config.env = vec!["LISTED".into(), "UNSET".into()];
        let output = machine
            .output("env | cut -d= -f1 | sort | grep -Ev '^(_|PWD|SHELL|SHLVL|GIT_.*|JAVA_TOOL_OPTIONS|PYENV_ROOT)$'")
            .await;
        assert_eq!(output, "HOME\nLANG\nLISTED\nPATH\nTMPDIR\nWORKSPACE\n");
        let tmp = machine.in_shell("/tmp");
        let workspace = machine.in_shell("/workspace");
        assert_eq!(machine.output("echo $HOME $TMPDIR $WORKSPACE").await, format!("{tmp} {tmp} {workspace}\n"));

        // Unlike the descriptors that Rust opens, this descriptor would survive an exec.
        let _open = rustix::io::dup(fs::File::open(machine.write("file", "")).unwrap()).unwrap();
        let descriptors = "for n in $(seq 0 300); do test -e /dev/fd/$n && printf '%s ' $n; done; trap";
        assert_eq!(machine.output(descriptors).await, "0 1 2 ");
        assert_eq!(machine.output("yes | head -1; echo ${PIPESTATUS[0]}").await, "y\n141\n");
        assert_eq!(
            machine.allowed(&[": < /dev/tty", "echo > /dev/stderr", "cat <(true)"]).await,
            ["echo > /dev/stderr", "cat <(true)"]
        );
    }
}

#[tokio::test]
async fn bubblewrap_neither_has_the_variables_of_a_command_nor_takes_them_for_options() {
    for mut machine in machines([COLD_BUBBLEWRAP]) {
        machine.set("LISTED", "--bind");
        machine.config.env = vec!["LISTED".into()];
        // For a program, process 1 is bubblewrap's own.
        let argv = ["sh", "-c", "echo $LISTED; wc -c < /proc/1/environ"].map(Into::into).into();
        let command = ShellCommand {
            work: ScriptOrProgram::Program(&ProgramInvocation { argv, ..ProgramInvocation::default() }),
            mounts: &machine.mounts(),
            permissions: &machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        let outcome = machine.open().unwrap().run(command, &CancellationToken::new(), &mut |_| {}).await;
        assert_eq!(outcome.unwrap().output, "--bind\n0\n");
        machine.set("LISTED", "x\0--setenv\0OTHER\0y");
        assert_eq!(machine.try_run("true").await.unwrap_err().code, ToolErrorCode::IoError);
    }
}

#[tokio::test]
async fn more_mounts_than_bubblewrap_takes_are_refused_with_the_cause() {
    for mut machine in machines([BUBBLEWRAP]) {
        (0..3000).for_each(|n| drop(machine.write(&format!("outer/{n}"), "")));
        machine.mount("/data", "outer");
        machine.mount("/data/missing", "inner");
        let refusal = machine.try_run("true").await.unwrap_err().message;
        assert!(refusal.contains("more than the 9000 words that bubblewrap takes"), "{refusal}");
    }
}

#[tokio::test]
async fn long_output_keeps_its_ends() {
    for machine in machines([BUBBLEWRAP, LANDLOCK]) {
        let output = machine.output("echo FIRST; head -c 50000000 /dev/zero; echo LAST").await;
        let marker = format!("\n[{} bytes of output dropped]\n", 50_000_011 - (2 << 20));
        assert!(output.replace('\0', "") == format!("FIRST\n{marker}LAST\n"));
    }
}

#[test]
fn the_prompt_names_host_paths_only_where_the_shell_sees_them() {
    for machine in machines(ALL_TIERS) {
        let shell = machine.open().unwrap();
        let workspace = machine.root.join("data/thread/workspace");
        let prompt = shell.prompt(&machine.mounts());
        assert_eq!(prompt.contains(&format!("- /workspace: {}", workspace.display())), !machine.is_bubblewrap());
        assert_eq!(prompt.contains("no network"), shell.isolation() != Isolation::None);
    }
}

#[test]
fn a_blocked_bubblewrap_gives_way_only_under_auto() {
    for mut machine in machines([LANDLOCK]) {
        machine.program("bin/bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
        machine.put_on_path("bin");
        let cause = "bubblewrap is unavailable: bwrap: setting up uid map: Permission denied";

        machine.config.isolation = Isolation::Bubblewrap;
        assert_eq!(machine.open().err().unwrap().cause, cause);

        machine.config.isolation = Isolation::Auto;
        let shell = machine.open().unwrap();
        assert_eq!(shell.isolation(), Isolation::Landlock);
        assert!(shell.notes()[0].starts_with(&format!("Using Landlock, since {cause}. Bubblewrap needs")));

        machine.host.kernel.landlock_abi = 0;
        let neither = format!("{cause}; Landlock is unavailable: the kernel does not offer it");
        assert_eq!(machine.open().err().unwrap().cause, neither);
    }
}

#[tokio::test]
async fn a_failure_of_bubblewrap_is_an_error_without_host_paths() {
    for mut machine in machines([BUBBLEWRAP]) {
        let real = machine.host.path().map(|folder| folder.join("bwrap")).find(|file| file.exists()).unwrap();
        let missing = machine.write("needed", "");
        machine
            .program("bin/bwrap", &format!("exec {} --ro-bind {} /needed \"$@\"", real.display(), missing.display()));
        machine.put_on_path("bin");
        let shell = machine.open().unwrap();
        fs::remove_file(missing).unwrap();

        let mounts = machine.mounts();
        let mut live = String::new();
        let command = ShellCommand {
            work: ScriptOrProgram::Script("true"),
            mounts: &mounts,
            permissions: &machine.permissions,
            network: NetworkAllowList::NONE,
            timeout: TEST_TIMEOUT,
        };
        let error = shell.run(command, &CancellationToken::new(), &mut |text| live += text).await.unwrap_err();
        assert_eq!((error.code, error.message.contains('/'), live.as_str()), (ToolErrorCode::IoError, false, ""));
    }
}
