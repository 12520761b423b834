//! The few files that differ in a copy of a folder: those that would give credentials away, or that name the original.

use std::path::Path;

/// A larger file is no script and no settings file, and is copied as it is.
pub(super) const MAX_EDITED_BYTES: u64 = 1 << 20;

/// The path of a folder on the host, and the path at which commands see its copy.
#[derive(Clone, Copy)]
pub(super) struct CopyRelocation<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

/// How the text of a file is changed as the file is copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CopyEdit {
    /// The settings of the folder's own repository lose their credentials, and what ties them to another checkout.
    OwnGitConfig,
    /// The settings of a submodule or of a nested repository lose their credentials.
    NestedGitConfig,
    /// A script or a search path of a Python virtual environment gets the copy's path.
    VirtualEnvironmentPath,
}

impl CopyEdit {
    /// `path` is relative to the folder. `is_in_venv` says whether it lies in a Python virtual environment.
    pub fn for_file(path: &Path, is_in_venv: bool) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let folder = path.parent()?;
        if name == "config" && folder.iter().any(|name| name == ".git") {
            return Some(if folder == Path::new(".git") { Self::OwnGitConfig } else { Self::NestedGitConfig });
        }
        let names_paths = folder.ends_with("bin") || name.ends_with(".pth") || name.starts_with("__editable__");
        (is_in_venv && names_paths).then_some(Self::VirtualEnvironmentPath)
    }

    pub fn apply(self, bytes: Vec<u8>, relocation: CopyRelocation<'_>) -> Vec<u8> {
        if self != Self::VirtualEnvironmentPath {
            let text = String::from_utf8_lossy(&bytes);
            let lines = text.split_inclusive('\n').filter(|line| !self.drops_setting(line));
            return lines.map(without_user_info).collect::<String>().into_bytes();
        }
        match (String::from_utf8(bytes), relocation.from.to_str(), relocation.to.to_str()) {
            (Ok(text), Some(from), Some(to)) => text.replace(from, to).into_bytes(),
            (Ok(text), ..) => text.into_bytes(),
            (Err(not_text), ..) => not_text.into_bytes(),
        }
    }

    fn drops_setting(self, line: &str) -> bool {
        let key = line.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
        match key.as_str() {
            // A CI job's checkout keeps its token in a header, and a helper may be a command that prints one.
            "extraheader" | "helper" | "password" | "token" | "smtppass" => true,
            "worktree" | "bare" => self == Self::OwnGitConfig,
            _ => false,
        }
    }
}

/// Removes the user and the password from the line's HTTP URL. A token may be in the place of either.
fn without_user_info(line: &str) -> String {
    let start = ["https://", "http://"].iter().find_map(|scheme| Some(line.find(scheme)? + scheme.len()));
    let (before, rest) = line.split_at(start.unwrap_or(line.len()));
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{before}{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(path: &str, is_in_venv: bool, text: &str) -> String {
        let relocation = CopyRelocation { from: Path::new("/home/ann/app"), to: Path::new("/workspace") };
        let edit = CopyEdit::for_file(Path::new(path), is_in_venv);
        edit.map_or(text.into(), |edit| String::from_utf8(edit.apply(text.into(), relocation)).unwrap())
    }

    #[test]
    fn git_settings_lose_their_credentials() {
        let original = "[core]\n\tworktree = ../a\n[remote \"origin\"]\n\turl = https://ann:p@ss@a.example/b@c\r\n\
                        \tpushurl = git@a.example:b\n[url \"http://token@a.example/\"]\n\textraHeader = Basic abc\n";
        let safe = "[remote \"origin\"]\n\turl = https://a.example/b@c\r\n\tpushurl = git@a.example:b\n\
                    [url \"http://a.example/\"]\n";
        assert_eq!(copied(".git/config", false, original), format!("[core]\n{safe}"));
        assert_eq!(copied(".git/modules/a/config", false, original), format!("[core]\n\tworktree = ../a\n{safe}"));
        assert_eq!(copied("src/config", false, original), original);
    }

    #[test]
    fn only_the_scripts_of_a_virtual_environment_move() {
        let script = "#!/home/ann/app/.venv/bin/python\n";
        assert_eq!(copied(".venv/bin/pip", true, script), "#!/workspace/.venv/bin/python\n");
        assert_eq!(copied("bin/pip", false, script), script);
    }
}
