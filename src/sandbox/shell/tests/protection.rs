//! What a command leaves behind in a host folder, for the host to run or obey.

use super::git::{USUAL, with_git};
use super::*;
use crate::sandbox::{PathProtector, ServerFiles};

const PROJECT: &str =
    "git init -q -b main project; cd project; mkdir tools .husky data; echo a > a; echo mine > agent.yaml
                       echo mine > tools/server.py; echo mine > .husky/pre-push; echo mine > check.sh
                       git add .; git commit -qm FIRST; echo mine > .git/hooks/pre-rebase";
/// Marks what a command has planted. Git would run it as a program.
const PLANTED: &str = "PLANTED";

impl TestMachine {
    pub(super) fn protect(&mut self, folder: &str) {
        self.work_in(folder, true).unwrap();
        let mut files = ServerFiles::default();
        for name in ["tools/server.py", "later/server.py"] {
            files.add_file(&self.root.join(folder).join(name));
        }
        files.add_folder(&self.root.join(folder).join("data"));
        let protector = PathProtector::new(self.root.join("data/protected"));
        protector.add(files);
        protector.protect(self.mounts.last_mut().unwrap());
    }

    /// Runs `script` with `$P` set to the planted word, and `$C` set to a git setting that runs that word.
    async fn plant(&self, script: &str) -> CommandOutcome {
        self.run(&format!("P={PLANTED}; C=\"[core]fsmonitor=$P\"; {script}")).await
    }

    /// Lists the files that hold the planted word, except for the files that were set aside.
    fn planted(&self) -> String {
        self.on_host(&format!(
            "grep -rl {PLANTED} . --exclude-dir=set-aside --exclude-dir='.holdfast-refused-*' | sort"
        ))
    }
}

#[tokio::test]
async fn the_servers_files_and_gits_settings_stay_as_they_are() {
    let scripts = [
        "echo $P >> agent.yaml",
        "rm agent.yaml; chmod 777 tools/server.py",
        "echo $P > AGENT.yml; echo $P > holdfast.toml",
        "echo $P > x; mv x tools/server.py; rm -f x",
        "mv tools old && rm -r old; mkdir tools; echo $P > tools/server.py",
        "mkdir later; echo $P > later/server.py",
        "rmdir later data; ln -s /usr later; ln -s /usr data",
        "echo $C >> .git/config; echo $C > .git/config.worktree",
        "git config core.pager $P",
        "echo $P > .git/hooks/pre-commit; chmod 500 .git/hooks .git; chmod 0 .git/hooks/pre-commit",
        "mv .git/hooks .git/old && mkdir .git/hooks && echo $P > .git/hooks/pre-commit",
        "mv .git moved && git init -q && echo $C >> .git/config",
        "mv .git moved && ln -s moved .git && echo $C >> moved/config",
        "echo /$P > .git/commondir",
        "echo $P > .husky/pre-commit; mkdir .husky/_; echo $P > .husky/_/pre-commit",
        "echo $C > shared.cfg; echo $C > second.cfg",
        "echo $P > check.sh",
    ];
    let inventory =
        "cd project; cat agent.yaml tools/server.py check.sh .git/config .git/hooks/* .husky/*; ls -A .husky
                     stat -c %a agent.yaml tools/server.py .git/hooks; find . -type l ! -path '*/old/*'
                     git log --format=%s";
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!(
            "{PROJECT}; git config core.hooksPath .husky/_; git config include.path ../shared.cfg
             git config -f shared.cfg 'includeIf.onbranch:x.path' second.cfg; ln -s ../../check.sh .git/hooks/pre-push"
        ));
        machine.protect("project");
        let before = machine.on_host(inventory);
        for script in scripts {
            let CommandOutcome { output, protection_notes, .. } = machine.plant(script).await;
            assert!(protection_notes.to_lowercase().contains("protected"), "{script}: {output}");
            assert!(!protection_notes.contains("could not be"), "{script}: {protection_notes}");
            machine.on_host("chmod 755 project/.git");
            assert_eq!((machine.planted(), machine.on_host(inventory)), (String::new(), before.clone()), "{script}");
        }
    }
}

#[tokio::test]
async fn ordinary_work_is_left_alone() {
    let script = "set -e; echo b >> a; git add a; git commit -qm SECOND; git checkout -qb topic; echo c >> a; git stash -q
                  git stash pop -q; git commit -qam THIRD; git checkout -q main; git merge -q topic; git gc -q
                  git clone -q . copy; git init -q fresh; git worktree add -q side; mkdir deploy; echo > deploy/agent.yaml";
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!(
            "{PROJECT}; rm .git/hooks/pre-rebase; git config core.hooksPath .husky/_
             mkdir .husky/_; echo '*' > .husky/_/.gitignore"
        ));
        machine.protect("project");
        let later = "set -e; git -C side log -1 --format=%s; mv copy moved; git -C moved fetch -q; rm -r fresh
                     git init -q fresh; git -C fresh remote add origin https://example.test/a";
        for (script, output) in [(script, ""), (later, "THIRD\n")] {
            assert_eq!(
                machine.run(script).await,
                CommandOutcome::new(CommandEnd::Exited(0), output.into(), String::new())
            );
        }
        let seen = machine.on_host("cd project; git log --format=%s; git -C fresh remote; ls deploy side/.husky");
        assert_eq!(seen, "THIRD\nSECOND\nFIRST\norigin\ndeploy:\nagent.yaml\n\nside/.husky:\npre-push\n");
    }
}

#[tokio::test]
async fn nested_and_new_repositories_run_nothing_of_a_commands() {
    let scripts = [
        "echo $C >> vendor/lib/.git/config; echo $P > vendor/lib/.git/hooks/pre-commit",
        "mkdir vendor/lib/hooks; echo $P > vendor/lib/hooks/pre-commit; chmod 100 vendor",
        "mv vendor/lib vendor/moved; echo $C >> vendor/moved/.git/config",
        "echo $C >> .git/modules/sub/config; echo $P > .git/modules/sub/hooks/post-checkout",
        "echo gitdir: /$P > sub/.git",
        "echo /$P > .git/worktrees/side/commondir; echo $C > .git/worktrees/side/config.worktree",
        "git init -q a1/b/new; cd a1/b/new; echo $P > .git/hooks/pre-commit; git config alias.st !$P",
        "git init -q --bare embedded; echo $C >> embedded/config",
        "git init -q odd; echo $C >> odd/.git/config; mv odd $'odd\\377'",
        "git init -q $TMPDIR/$P; mkdir b1 b2; echo gitdir: $TMPDIR/$P/.git > b1/.git; ln -s $TMPDIR/$P/.git b2/.git",
    ];
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!(
            "{PROJECT}; git clone -q . vendor/lib; git -C vendor/lib config core.hooksPath hooks; git clone -q . ../origin
             git submodule -q add ../origin sub; git worktree add -q side"
        ));
        machine.protect("project");
        for script in scripts {
            let CommandOutcome { output, protection_notes, .. } = machine.plant(script).await;
            assert!(!protection_notes.is_empty() && !protection_notes.contains("could not be"), "{script}: {output}");
            machine.on_host("chmod 755 project/vendor");
            assert_eq!(machine.planted(), "", "{script}");
        }
        let check = "cd project; git -C vendor/moved config core.hooksPath; git -C sub log --format=%s; ls -A b1 b2
                     git -C a1/b/new status --short";
        assert_eq!(machine.on_host(check), "hooks\nFIRST\nb1:\n\nb2:\n");
    }
}

#[tokio::test]
async fn a_linked_repository_cannot_be_pointed_elsewhere() {
    let layouts = [
        ("git worktree add -q ../side", "side"),
        ("git clone -q . ../origin; git submodule -q add ../origin sub", "project/sub"),
    ];
    for (layout, folder) in layouts {
        for mut machine in with_git(USUAL) {
            machine.on_host(&format!("{PROJECT}; {layout}"));
            machine.protect(folder);
            machine.plant("cd $(git rev-parse --git-dir); echo $C > config.worktree; echo /$P > commondir").await;
            machine.plant("echo gitdir: /$P > .git").await;
            assert_eq!(machine.planted(), "", "{layout}");
            assert_eq!(machine.output("git log --format=%s").await, "FIRST\n");
        }
    }
}

#[tokio::test]
async fn a_command_that_overlaps_another_does_not_bring_back_what_that_one_planted() {
    for mut machine in with_git(USUAL) {
        machine.on_host(PROJECT);
        machine.protect("project");
        let has = |name: &str| machine.root.join("project").join(name).exists().then_some(());
        let first = async {
            machine.plant("echo $P > holdfast.toml; until [ -e second ]; do sleep 0.01; done").await;
            machine.write("project/done", "");
        };
        let second = async {
            wait_until(|| has("holdfast.toml")).await;
            machine.run("touch second; until [ -e done ]; do sleep 0.01; done").await
        };
        tokio::join!(first, second);
        assert_eq!(machine.planted(), "");
    }
}

#[tokio::test]
async fn a_persons_edit_during_a_command_is_never_lost() {
    for mut machine in with_git(USUAL) {
        machine.on_host(PROJECT);
        machine.protect("project");
        let edit = async {
            wait_until(|| machine.root.join("project/begun").exists().then_some(())).await;
            machine.on_host("cd project; echo edited > agent.yaml; touch done");
        };
        tokio::join!(machine.run("touch begun; until [ -e done ]; do sleep 0.01; done"), edit);
        let kept_in =
            if machine.is_bubblewrap() { "project/agent.yaml" } else { "data/protected/*/set-aside/*agent.yaml" };
        assert_eq!(machine.on_host(&format!("cat {kept_in}")), "edited\n");
    }
}

#[tokio::test]
async fn a_save_by_the_person_opens_nothing_to_the_command_and_their_upstream_stays() {
    for mut machine in with_git(USUAL) {
        machine.on_host(&format!("{PROJECT}; git clone -q --bare . ../origin; git remote add origin ../origin"));
        machine.protect("project");
        for (branch, script) in [("one", "echo $P >> agent.yaml"), ("two", "echo $C >> .git/config")] {
            let save = async {
                wait_until(|| machine.root.join("project/begun").exists().then_some(())).await;
                machine.on_host(&format!(
                    "cd project; sed -i s/mine/mine/ agent.yaml; git branch {branch}; git push -qu origin {branch}; touch done"
                ));
            };
            let script = format!("touch begun; until [ -e done ]; do sleep 0.01; done; rm begun done; {script}");
            tokio::join!(machine.plant(&script), save);
            assert_eq!(machine.planted(), "", "{script}");
        }
        assert_eq!(machine.on_host("git -C project config branch.one.remote"), "origin\n");
    }
}
