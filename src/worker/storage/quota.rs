//! How much a thread's own files may amount to, as they stand.
//!
//! Only growth is refused, so a thread that is over a lowered quota can still delete, move and replace. Oversized
//! results do not count, since nobody can delete them.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::core::journal::{Place, Topology};
use crate::core::protocol::{Error, ErrorCode};
use crate::files::snapshot::{Size, Tree};
use crate::sandbox::AgentPath;
use crate::sandbox::shell::HOME_FILE;
use crate::worker::layout::{places, volume};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub bytes: u64,
    /// Folders and links count too.
    pub files: u64,
}

impl Quota {
    /// The folder whose files do not count.
    pub fn exempt() -> PathBuf {
        volume(&AgentPath::results())
    }

    pub fn free(self, tree: &Tree) -> Size {
        Size { bytes: self.bytes, files: self.files } - tree.size_without(&Self::exempt())
    }

    /// With room for the file that the shell adds by itself, which would otherwise undo a command that only deletes.
    pub fn free_for_command(self, tree: &Tree) -> Size {
        let (name, text) = HOME_FILE;
        match tree.get(&volume(&AgentPath::tmp()).join(name)) {
            Some(_) => self.free(tree),
            None => self.free(tree) + Size { bytes: text.len() as u64, files: 1 },
        }
    }

    /// Why there is no room for `growth`, as the end of a sentence.
    pub fn explain(self, growth: Size, free: Size) -> String {
        let (growth, free, quota) = if growth.bytes > free.bytes {
            (bytes(growth.bytes), bytes(free.bytes), bytes(self.bytes))
        } else {
            (format!("{} more files and folders", growth.files), free.files.to_string(), self.files.to_string())
        };
        format!("would add {growth}, and the thread has room for {free} within its quota of {quota}")
    }

    /// Refuses files for which there is no room. Each has its stored path and its size.
    pub fn admit(self, tree: &Tree, files: &[(PathBuf, u64)]) -> Result<(), Error> {
        let mut grown = Size::default();
        let mut shrunk = Size::default();
        let mut folders = HashSet::new();
        for (path, bytes) in files {
            grown = grown + Size { bytes: *bytes, files: 1 };
            shrunk = shrunk + tree.get(path).map(|old| old.size()).unwrap_or_default();
            // The first name is that of a mount.
            let above = path.ancestors().skip(1).filter(|folder| folder.iter().nth(1).is_some());
            folders.extend(above.filter(|folder| tree.get(folder).is_none()));
        }
        let growth = grown + Size { bytes: 0, files: folders.len() as u64 } - shrunk;
        let free = self.free(tree);
        if growth.fits(free) {
            return Ok(());
        }
        let detail = format!("this {}; nothing was stored, so delete some files first", self.explain(growth, free));
        Err(Error::new(ErrorCode::TooLarge, detail))
    }

    /// The stored path of a file that counts. It follows no link.
    pub fn counted(path: &AgentPath, topology: &Topology) -> Option<PathBuf> {
        let holders = places(topology).filter(|(at, _)| path.below(at).is_some());
        let (at, place) = holders.max_by(|a, b| a.0.cmp(&b.0))?;
        path.below(&at).filter(|_| place == Place::Thread).map(|rest| volume(&at).join(rest))
    }
}

fn bytes(count: u64) -> String {
    match count {
        ..0x10_0000 => format!("{count} bytes"),
        0x10_0000..0x4000_0000 => format!("{:.1} MiB", count as f64 / f64::from(1 << 20)),
        _ => format!("{:.1} GiB", count as f64 / f64::from(1 << 30)),
    }
}
