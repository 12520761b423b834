//! The demo's own folder: a small project whose test fails, and which the agent is asked to fix.

use std::path::{Path, PathBuf};

use crate::cli::{CliResult, init};

const FILES: [(&str, &str); 5] = [
    (".gitignore", "build/\n"),
    ("CHANGES.md", "# Changes\n\n"),
    ("items.txt", "rope\nanchor\nrope\nsail\nanchor\nrope\n"),
    ("tally.sh", include_str!("project/tally.sh")),
    ("test.sh", include_str!("project/test.sh")),
];

pub struct DemoProject {
    pub folder: PathBuf,
}

impl DemoProject {
    pub fn create(folder: &Path) -> CliResult<Self> {
        for (name, content) in FILES {
            init::create_new_file(&folder.join(name), content)
                .map_err(|error| format!("cannot write the demo's {name}: {error}"))?;
        }
        Ok(Self { folder: folder.into() })
    }

    /// Reads the folder from the disk, and says how it differs from what was created.
    pub fn describe(&self) -> CliResult<String> {
        let unreadable = |error: std::io::Error| format!("cannot read {}: {error}", self.folder.display());
        let is_unchanged = |name: &str, content: &str| {
            std::fs::read(self.folder.join(name)).is_ok_and(|found| found == content.as_bytes())
        };
        let mut changed = Vec::new();
        for (name, content) in FILES {
            if !is_unchanged(name, content) {
                changed.push(name.to_owned());
            }
        }
        for entry in std::fs::read_dir(&self.folder).map_err(unreadable)? {
            let name = entry.map_err(unreadable)?.file_name().to_string_lossy().into_owned();
            if FILES.iter().all(|(known, _)| *known != name) {
                changed.push(name);
            }
        }
        Ok(if changed.is_empty() {
            "On disk, the folder is untouched.".into()
        } else {
            format!("On disk, these have changed: {}.", changed.join(", "))
        })
    }
}
