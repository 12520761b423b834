//! Cargo fails on a settings file that is there and cannot be read, and Landlock cannot make a file seem absent. So a
//! command may read such a file, provided that it has only settings with no place for a credential.

use std::path::PathBuf;

use super::super::toolchains::read_settings;
use super::super::view::View;

const PLAIN_CARGO: &[&str] =
    &["alias", "build", "cargo-new", "doc", "net", "profile", "resolver", "target", "term", "unstable"];
const PLAIN_GIT: &[&str] =
    &["advice", "color", "core", "diff", "fetch", "filter", "gc", "init", "merge", "pull", "push", "safe", "user"];

/// The files that Cargo looks for outside the workspace, each with whether a command may read it.
pub(super) fn find(view: &View) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
    let judge = |file: PathBuf, is_plain: fn(&str) -> bool| {
        let file = file.canonicalize().ok()?;
        let plain = read_settings(&file).is_some_and(|text| is_plain(text.trim_start_matches('\u{FEFF}')));
        Some((file, plain))
    };
    let own = view.home().and_then(|home| judge(home.join(".cargo/config.toml"), is_plain_cargo));
    own.into_iter().chain(judge("/etc/gitconfig".into(), is_plain_git))
}

fn is_plain_cargo(text: &str) -> bool {
    text.parse::<toml::Table>().is_ok_and(|tables| tables.keys().all(|name| PLAIN_CARGO.contains(&name.as_str())))
}

fn is_plain_git(text: &str) -> bool {
    text.to_ascii_lowercase().split('[').skip(1).all(|section| {
        let (header, body) = section.split_once(']').unwrap_or((section, ""));
        match header.split([' ', '.']).next().unwrap_or_default() {
            "credential" => {
                !header.contains('@') && body.lines().all(|line| line.trim().is_empty() || names_helper(line))
            }
            name => PLAIN_GIT.contains(&name),
        }
    })
}

/// The bare name of the program that holds the credentials gives none away. Its arguments might.
fn names_helper(line: &str) -> bool {
    let bare = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter));
    line.split_once('=').is_some_and(|(key, name)| key.trim() == "helper" && bare(name.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_settings_are_plain_unless_they_have_a_place_for_a_credential() {
        for (text, plain) in [
            ("", true),
            ("[Filter \"lfs\"]\r\n\trequired = true\r\n[safe]\r\n\tdirectory = *", true),
            ("[credential \"https://example.com\"]\n\thelper = store\n", true),
            ("[credential]\n\thelper = !echo password=x", false),
            ("[credential \"https://x@example.com\"]", false),
            ("[core]\n[http] extraHeader = x", false),
            ("[url \"https://x@example.com\"]\ninsteadOf = y", false),
        ] {
            assert_eq!(is_plain_git(text), plain, "{text}");
        }
    }
}
