//! Decides whether commands may read the settings files that Cargo looks for.
//!
//! Cargo fails on a settings file that exists and cannot be read, and Landlock cannot make a file seem absent. So a
//! command may read such a file, provided that none of its settings can hold a credential.

use std::path::PathBuf;

use crate::sandbox::shell::host_view::HostView;
use crate::sandbox::shell::toolchains::read_small_file;

const CREDENTIAL_FREE_CARGO_TABLES: &[&str] =
    &["alias", "build", "cargo-new", "doc", "net", "profile", "resolver", "target", "term", "unstable"];
const CREDENTIAL_FREE_GIT_SECTIONS: &[&str] =
    &["advice", "color", "core", "diff", "fetch", "filter", "gc", "init", "merge", "pull", "push", "safe", "user"];

/// A settings file that Cargo looks for outside the workspace.
pub(super) struct CargoSettingsFile {
    pub path: PathBuf,
    /// Whether a command may read the file.
    pub is_credential_free: bool,
}

/// Returns the settings files that exist on this machine.
pub(super) fn find(view: &HostView) -> impl Iterator<Item = CargoSettingsFile> + use<> {
    let users_file = view.home().and_then(|home| inspect(home.join(".cargo/config.toml"), is_credential_free_cargo));
    users_file.into_iter().chain(inspect("/etc/gitconfig".into(), is_credential_free_git))
}

fn inspect(path: PathBuf, accepts: fn(&str) -> bool) -> Option<CargoSettingsFile> {
    let path = path.canonicalize().ok()?;
    let is_credential_free = read_small_file(&path).is_some_and(|bytes| {
        let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
        !is_malformed && accepts(&text)
    });
    Some(CargoSettingsFile { path, is_credential_free })
}

fn is_credential_free_cargo(text: &str) -> bool {
    text.parse::<toml::Table>()
        .is_ok_and(|tables| tables.keys().all(|name| CREDENTIAL_FREE_CARGO_TABLES.contains(&name.as_str())))
}

fn is_credential_free_git(text: &str) -> bool {
    text.to_ascii_lowercase().split('[').skip(1).all(|section| {
        let (header, body) = section.split_once(']').unwrap_or((section, ""));
        match header.split([' ', '.']).next().unwrap_or_default() {
            "credential" => {
                !header.contains('@') && body.lines().all(|line| line.trim().is_empty() || names_helper(line))
            }
            name => CREDENTIAL_FREE_GIT_SECTIONS.contains(&name),
        }
    })
}

/// Whether `line` sets a credential helper by its bare name. The name reveals no credential, but arguments might.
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
            assert_eq!(is_credential_free_git(text), plain, "{text}");
        }
    }
}
