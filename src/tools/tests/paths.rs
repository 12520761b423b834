//! Paths as models write them: by how a name looks, and from the shell's home.

use super::*;
use crate::agent::{Isolation, SandboxConfig};
use crate::sandbox::shell::Shell;
use crate::sandbox::{Mounts, Sandbox};

#[test]
fn every_file_tool_offers_the_name_that_was_meant() {
    for (real, typed) in [
        ("Shot 9.15\u{202f}AM.txt", "Shot 9.15 AM.txt"),
        ("Ann\u{2019}s\u{a0}files/re\u{301}sume\u{301}.md", "Ann's files/résumé.md"),
        ("Docs/README.md", "docs/readme.md"),
        ("notes /a", "notes/a"),
    ] {
        let fixture = SandboxFixture::new();
        fixture.put(&format!("work/{real}"), "text");
        for (name, args) in [
            ("edit_file", json!({"file_path": typed, "old_string": "text", "new_string": "x"})),
            ("delete", json!({"file_path": typed})),
            ("download_files", json!({"paths": [typed]})),
            ("ls", json!({"path": typed})),
            ("grep", json!({"pattern": "text", "path": typed})),
            ("glob", json!({"pattern": "*", "path": typed})),
            ("execute", json!({"command": "true", "cwd": typed})),
            ("write_file", json!({"file_path": typed, "content": "x"})),
        ] {
            let text = join_text_blocks(&run(&fixture, name, args).content);
            assert!(text.contains(&format!("Did you mean /workspace/{real}?")), "{name}: {text}");
        }
        assert_eq!(fixture.get(&format!("work/{real}")).as_deref(), Some("text"));
    }
}

#[test]
fn a_name_that_cannot_be_told_from_its_neighbour_is_not_created() {
    let fixture = SandboxFixture::new();
    fixture.put("work/a\u{a0}b/old", "");
    let output = run(&fixture, "write_file", json!({"file_path": "a b/new", "content": ""}));
    assert!(
        join_text_blocks(&output.content).ends_with(r#"In JSON, that name is "/workspace/a\u00a0b/new"."#),
        "{output:?}"
    );
    assert!(!fixture.host("work/a b").exists());
    run_ok(&fixture, "write_file", json!({"file_path": "a\u{a0}b/OLD", "content": ""}));
}

#[test]
fn a_name_that_may_not_be_read_is_never_offered() {
    let fixture = SandboxFixture::with_rules(&["deny r /workspace/Secret"]);
    fixture.put("work/Secret", "");
    assert_eq!(
        join_text_blocks(&run(&fixture, "ls", json!({"path": "secret"})).content),
        "/workspace/secret does not exist"
    );
}

#[test]
fn the_home_folder_and_cwd_are_the_same_for_file_tools_and_commands() {
    for isolation in [Isolation::Bubblewrap, Isolation::Landlock, Isolation::None] {
        let opened = Shell::open(&SandboxConfig { isolation, ..SandboxConfig::default() }, &[]);
        let Ok(shell) = opened.inspect_err(|unavailable| crate::skip(&unavailable.cause)) else { continue };
        let mut fixture = SandboxFixture::new();
        let mounts = Mounts::new(fixture.sandbox.mounts().iter().filter(|mount| mount.writable).cloned().collect());
        fixture.sandbox = Arc::new(Sandbox::new(mounts, Some(Arc::new(shell))));
        run_ok(&fixture, "write_file", json!({"file_path": "~/memo", "content": "home\n"}));
        run_ok(&fixture, "write_file", json!({"file_path": "$WORKSPACE/it's $(here)/~a", "content": "here\n"}));
        assert_eq!(run_ok(&fixture, "glob", json!({"pattern": "~/m*"})), "/tmp/memo");
        let args = json!({"command": "cat ~/memo ./~a", "cwd": "it's $(here)"});
        assert_eq!(run_ok(&fixture, "execute", args), "home\nhere\n[Exit code 0]");
        assert_eq!(run_ok(&fixture, "execute", json!({"command": "cat memo", "cwd": "~"})), "home\n[Exit code 0]");
        assert_eq!(run_error(&fixture, "execute", json!({"command": "true", "cwd": "~/memo"})), InvalidArguments);
        assert_eq!(run_error(&fixture, "execute", json!({"command": "true", "cwd": "/etc"})), PolicyDenied);
    }
}

#[test]
fn without_a_shell_there_is_no_home_folder() {
    let fixture = SandboxFixture::new();
    assert_eq!(run_error(&fixture, "write_file", json!({"file_path": "~/memo", "content": ""})), InvalidArguments);
    assert!(!fixture.host("work/~").exists());
}
