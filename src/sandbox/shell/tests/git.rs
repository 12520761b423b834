//! Git in a host folder whose repository lies outside it.

use super::*;
use crate::sandbox::GitLink;

pub(super) const USUAL: [TestTier; 2] = [BUBBLEWRAP, LANDLOCK];
const MAIN: &str = "git init -q -b main main; cd main; echo a > a; git add a; git commit -qm FIRST; echo x > untracked";
const WORKTREE: &str = "git worktree add -q ../side; git worktree add -q ../other";
const SUBMODULE: &str = "git clone -q . ../origin; git submodule -q add ../origin libs/sub; git commit -qm SUPER";

impl TestMachine {
    /// Runs a script on the host, in the machine's root folder.
    pub(super) fn on_host(&self, script: &str) -> String {
        let settings = "[user]\nname = Ada\nemail = ada@example.com\n[protocol \"file\"]\nallow = always\n";
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.root).env("GIT_CONFIG_GLOBAL", self.write("gitconfig", settings));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn work_in(&mut self, folder: &str, writable: bool) -> Result<(), String> {
        let root = self.root.clone();
        let mount = self.mount("/workspace", folder);
        mount.writable = writable;
        mount.git = GitLink::find(mount, &[&root.join("shared")], &root.join("data/git"))?.map(Arc::new);
        Ok(())
    }
}

pub(super) fn with_git(tiers: impl IntoIterator<Item = TestTier>) -> impl Iterator<Item = TestMachine> {
    machines(tiers).filter(|machine| machine.has("git"))
}

#[tokio::test]
async fn a_commit_in_a_linked_worktree_reaches_the_repository() {
    let bare = "git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../side";
    for (layout, folder) in
        [(WORKTREE, "side"), ("git worktree add -q .trees/side", "main/.trees/side"), (bare, "side")]
    {
        for mut machine in with_git(USUAL) {
            machine.on_host(&format!("{MAIN}; {layout}"));
            machine.work_in(folder, true).unwrap();
            let script = "git worktree prune; echo b >> a; git status --short; git commit -qam SECOND 2>/dev/null";
            assert_eq!(machine.output(script).await, " M a\n");
            let seen = machine.on_host(&format!("cd {folder}; git log --format=%s; git status --short; git fsck"));
            assert_eq!(seen, "SECOND\nFIRST\n");
        }
    }
}

#[tokio::test]
async fn a_worktree_shows_no_more_of_the_main_checkout_than_git_needs() {
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!("{MAIN}; {WORKTREE}"));
        machine.work_in("side", true).unwrap();
        let before = machine.on_host("cd main/.git; cat config HEAD; ls hooks worktrees/side");
        let scripts = [
            "cat config",
            "cat ../untracked",
            "cat index",
            "cat worktrees/other/HEAD",
            "echo >> config",
            "git config core.pager evil",
            "echo > hooks/pre-commit",
            "mv hooks old",
            "echo > HEAD",
            "git pack-refs --all",
        ];
        let scripts = scripts.map(|script| format!("cd $(git rev-parse --git-common-dir) && {script}"));
        assert_eq!(machine.allowed(&scripts.each_ref().map(String::as_str)).await, [&scripts[0]]);
        assert_eq!(machine.on_host("cd main/.git; cat config HEAD; ls hooks worktrees/side"), before);
        assert_eq!(machine.on_host("git -C main log --format=%s main"), "FIRST\n");
    }
}

#[tokio::test]
async fn bubblewrap_lets_git_delete_refs_and_keeps_its_pointers() {
    for mut machine in machines([BUBBLEWRAP]).filter(|machine| machine.has("git")) {
        machine.on_host(&format!("{MAIN}; {WORKTREE}"));
        machine.work_in("side", true).unwrap();
        let script = "git checkout -qb topic; echo b > b; git add b; git commit -qm B; git checkout -q side
                      git cherry-pick topic >/dev/null; git branch -qD topic 2>/dev/null; git branch --list topic; git log --format=%s";
        assert_eq!(machine.output(script).await, "B\nFIRST\n");
        let scripts =
            ["commondir", "gitdir", "config.worktree"].map(|name| format!("echo > $(git rev-parse --git-dir)/{name}"));
        assert_eq!(machine.allowed(&scripts.each_ref().map(String::as_str)).await, [] as [&str; 0]);
        assert_eq!(machine.allowed(&["echo > .git", "rm .git"]).await, [] as [&str; 0]);
    }
}

#[tokio::test]
async fn a_rule_below_a_worktrees_git_file_binds_the_repository() {
    for mut machine in machines([BUBBLEWRAP]).filter(|machine| machine.has("git")) {
        machine.on_host(&format!("{MAIN}; {WORKTREE}"));
        machine.work_in("side", true).unwrap();
        let scripts = ["git log", "git branch made"];
        machine.permissions = crate::sandbox::fixture::permissions(&["deny w /workspace/.git/refs/**"]);
        assert_eq!(machine.allowed(&scripts).await, ["git log"]);
        machine.permissions = crate::sandbox::fixture::permissions(&["deny rw /workspace/.git/config"]);
        assert_eq!(machine.allowed(&scripts).await, [] as [&str; 0]);
    }
}

#[tokio::test]
async fn git_works_in_a_submodules_checkout() {
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!("{MAIN}; {SUBMODULE}"));
        machine.work_in("main/libs/sub", true).unwrap();
        assert_eq!(machine.output("echo b >> a; git log --format=%s; git status --short").await, "FIRST\n M a\n");
        let scripts = [
            "git commit -qam SECOND",
            "git config core.pager evil",
            "echo > $(git rev-parse --git-dir)/hooks/pre-commit",
            "cat $(git rev-parse --git-dir)/../../../config",
        ];
        assert_eq!(machine.allowed(&scripts).await, scripts[..usize::from(machine.is_bubblewrap())]);
    }
}

#[tokio::test]
async fn a_worktree_with_a_submodule_has_a_status() {
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!("{MAIN}; {SUBMODULE}; {WORKTREE}; git -C ../side submodule -q update --init"));
        machine.work_in("side", true).unwrap();
        let script = "echo b >> libs/sub/a; git status --short; git -C libs/sub log --format=%s";
        assert_eq!(machine.output(script).await, " m libs/sub\nFIRST\n");
    }
}

#[tokio::test]
async fn the_repository_is_no_more_open_than_the_workspace() {
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!("{MAIN}; {WORKTREE}"));
        machine.work_in("side", false).unwrap();
        assert_eq!(machine.allowed(&["git log", "git branch new"]).await, ["git log"]);
        machine.permissions = crate::sandbox::fixture::permissions(&["deny r /workspace/.git"]);
        let config = machine.root.join("main/.git/config").display().to_string();
        let scripts = ["git log", &format!("cat {config}"), &format!("cat /holdfast/git{config}")];
        assert_eq!(machine.allowed(&scripts).await, [] as [&str; 0]);
    }
}

#[test]
fn a_git_file_opens_only_a_repository_that_names_the_folder_in_return() {
    let mut machine = TestMachine::new(UNCONFINED);
    if !machine.has("git") {
        return;
    }
    machine.on_host(&format!("{MAIN}; {SUBMODULE}; {WORKTREE}"));
    machine.on_host("git clone -q main shared/forged; git -C shared/forged worktree add -q ../../clone");
    assert!(machine.work_in("clone", true).unwrap_err().contains("the agent can write to"));
    for named in ["../main/.git", "../main/.git/worktrees/side", "../main/.git/modules/libs/sub", "../main", ".."] {
        machine.write("clone/.git", &format!("gitdir: {named}\n"));
        assert!(machine.work_in("clone", true).unwrap_err().contains("does not name this folder"), "{named}");
    }
    // A forged repository within the folder is not followed to the repository that it names as its common folder.
    machine.write("clone/.git", "gitdir: worktrees/x\n");
    machine.write("clone/worktrees/x/gitdir", "../../.git\n");
    machine.write("clone/worktrees/x/commondir", "../../../main/.git\n");
    machine.work_in("clone", true).unwrap();
    assert_eq!(machine.mounts.last().unwrap().git, None);
}
