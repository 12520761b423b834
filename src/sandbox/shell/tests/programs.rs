//! Real toolchains work, and their neighbours stay hidden.

use std::os::unix::fs::symlink;

use super::*;

const USUAL: [TestTier; 3] = [BUBBLEWRAP, LANDLOCK, landlock_up_to(4)];

#[tokio::test]
async fn git_commits() {
    for machine in machines(CONFINED).filter(|machine| machine.has("git")) {
        let script = "git init -q -b main && echo > a && git add a && git commit -qm one && git config user.name Ada &&
                      git commit -qm two --allow-empty && git log --format='%s %an'";
        assert_eq!(machine.output(script).await, "two Ada\none Holdfast\n");
    }
}

#[tokio::test]
async fn c_compiles() {
    for machine in machines(CONFINED).filter(|machine| machine.has("cc")) {
        let script = "printf '#include <stdio.h>\\nint main() { puts(\"hi\"); }' > a.c && cc a.c && ./a.out";
        assert_eq!(machine.output(script).await, "hi\n");
    }
}

#[tokio::test]
async fn cargo_builds() {
    for machine in machines(USUAL).filter(|machine| machine.has("cargo")) {
        assert_eq!(machine.output("cargo new -q hello && cd hello && cargo run -q").await, "Hello, world!\n");
    }
}

#[tokio::test]
async fn cargo_settings_are_read_under_landlock_unless_they_may_hold_credentials() {
    for mut machine in machines([LANDLOCK]) {
        machine.set("HOME", machine.root.join("home"));
        for (settings, plain) in [("[build]\njobs = 1", true), ("[registry]\ntoken = 'x'", false)] {
            let script = format!("cat {}", machine.write("home/.cargo/config.toml", settings).display());
            let noted = machine.open().unwrap().notes().iter().any(|note| note.contains("config.toml"));
            assert_eq!((machine.run(&script).await.end == CommandEnd::Exited(0), noted), (plain, !plain));
        }
    }
}

#[tokio::test]
async fn a_venv_can_be_made_and_used() {
    for machine in machines(USUAL).filter(|machine| machine.has("python3")) {
        let script = "python3 -m venv --without-pip env && env/bin/python -c 'import sys; print(sys.prefix)'";
        assert_eq!(machine.output(script).await, machine.in_shell("/workspace/env") + "\n");
    }
}

#[tokio::test]
async fn a_venv_on_the_path_works_without_the_project_around_it() {
    for mut machine in machines([BUBBLEWRAP, LANDLOCK]).filter(|machine| machine.has("python3")) {
        let project = machine.write("project/secret", "").parent().unwrap().to_owned();
        let mut make = std::process::Command::new("python3");
        assert!(make.args(["-m", "venv", "--without-pip"]).arg(&project).status().unwrap().success());
        machine.set("PATH", format!("{}/bin:/usr/bin:/bin", project.display()));
        let output = machine.python("import os, sqlite3, sys; print(sys.prefix)").await;
        assert_eq!(output, format!("{}\n", project.display()));
        assert_eq!(machine.run(&format!("cat {}/secret", project.display())).await.end, CommandEnd::Exited(1));
    }
}

#[tokio::test]
async fn python_runs_tasks_and_processes() {
    for machine in machines(CONFINED).filter(|machine| machine.has("python3")) {
        let program = "
import asyncio, mimetypes, multiprocessing, socket, tempfile
async def echo():
    return await (await asyncio.create_subprocess_exec('true')).wait()
processes = multiprocessing.get_context('fork')
ours, theirs = processes.Pipe()
processes.Process(target=theirs.send, args=[1]).start()
assert (asyncio.run(echo()), ours.recv(), mimetypes.guess_type('a.txt')[0]) == (0, 1, 'text/plain')
server = socket.socket(socket.AF_UNIX); server.bind('own'); server.listen()
socket.socket(socket.AF_UNIX).connect('own')
socket.create_connection((server := socket.create_server(('localhost', 0))).getsockname())
with processes.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]";
        assert_eq!(machine.python(program).await, "");
    }
}

#[tokio::test]
async fn links_lead_to_toolchains_and_to_nothing_beside_them() {
    for mut machine in machines(CONFINED) {
        let hidden = ["home/.local/share/notes", "home/src/notes", "home/conda-1/.condarc", "home/key"];
        let hidden = hidden.map(|path| format!("cat {}", machine.write(path, "").display()));
        let library = machine.write("home/conda-1/lib/data", "from the prefix\n");
        machine.write("home/conda-1/conda-meta/history", "");
        machine.program("home/conda-1/bin/tool", &format!("cat {}", library.display()));
        machine.program("home/src/lone", "echo alone");
        machine.program("home/.local/bin/plain", "echo plain");
        for (link, target) in [
            ("home/conda", "conda-1"),
            ("home/.local/bin/tool", "../../conda/bin/tool"),
            ("home/.local/bin/lone", "../../src/lone"),
            ("home/.local/bin/key", "../../key"),
            ("home/.local/bin/loop", "./loop"),
        ] {
            symlink(target, machine.root.join(link)).unwrap();
        }
        machine.set("HOME", machine.root.join("home"));
        machine.put_on_path("home/.local/bin");
        machine.put_on_path("home");

        assert_eq!(machine.output("tool && lone && plain").await, "from the prefix\nalone\nplain\n");
        assert_eq!(machine.allowed(&hidden.each_ref().map(String::as_str)).await, [""; 0]);
        let note = format!("{}/home is left off the PATH", machine.root.display());
        assert!(machine.open().unwrap().notes().iter().any(|text| text.starts_with(&note)));
    }
}
