//! Compares two stored trees, at a cost that follows what differs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::StoredTree;
use super::cursor::{DifferenceCursor, EntryDifference};
use super::node::{EntryName, StoredFolder, StoredNode};

/// A path at which two trees differ, or below which they may. At least one of `old` and `new` is present.
#[derive(Clone, Debug)]
pub struct TreeDifference {
    pub path: PathBuf,
    pub old: Option<StoredNode>,
    pub new: Option<StoredNode>,
}

/// How a comparison goes on after a difference.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterDifference {
    /// It also compares whatever lies below the path.
    Descend,
    SkipBelow,
    Stop,
}

type DifferenceVisitor<'a> = dyn FnMut(&TreeDifference) -> io::Result<AfterDifference> + 'a;

impl StoredTree {
    /// Passes each difference from `old` below `folder` to `visit`, in the order of the paths as text. It begins with the
    /// first path that, relative to `folder`, is greater than `after`. The empty path stands for the whole tree.
    pub fn compare_with(
        &self,
        old: &Self,
        folder: &Path,
        after: &str,
        visit: &mut DifferenceVisitor<'_>,
    ) -> io::Result<()> {
        let entries_in = |tree: &Self| {
            if folder.as_os_str().is_empty() {
                Ok(tree.top.clone())
            } else {
                tree.get(folder).map(|node| entries_of(&node))
            }
        };
        self.compare_folders(folder, &entries_in(old)?, &entries_in(self)?, after, visit).map(drop)
    }

    fn compare_folders(
        &self,
        path: &Path,
        old: &StoredFolder,
        new: &StoredFolder,
        after: &str,
        visit: &mut DifferenceVisitor<'_>,
    ) -> io::Result<ControlFlow<()>> {
        // As text, `a.txt` comes between `a` and `a/b`. So a subfolder waits here until its turn, under `NAME/`.
        let mut waiting = BTreeMap::new();
        let wait = |waiting: &mut BTreeMap<_, _>, name: EntryName, difference: TreeDifference| {
            if [&difference.old, &difference.new].into_iter().flatten().any(|node| node.entries().is_some()) {
                waiting.insert((format!("{}/", name.shown()), name), difference);
            }
        };
        for name in self.earlier_names_with_later_paths(old, new, after)? {
            let old = self.reader.entry(old, &name)?;
            let new = self.reader.entry(new, &name)?;
            wait(&mut waiting, name.clone(), TreeDifference { path: path.join(name.as_os_str()), old, new });
        }
        let mut cursor = DifferenceCursor::new(&self.reader, old, new, after)?;
        loop {
            let next = cursor.next()?;
            while let Some(first) = waiting.first_entry()
                && next.as_ref().is_none_or(|next| first.key().0.as_str() < next.name.shown())
            {
                let after = after.strip_prefix(&first.key().0).unwrap_or_default();
                let TreeDifference { path, old, new } = first.remove();
                if self.compare_folders(&path, &entries_of(&old), &entries_of(&new), after, visit)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let Some(EntryDifference { name, old, new }) = next else { return Ok(ControlFlow::Continue(())) };
            let difference = TreeDifference { path: path.join(name.as_os_str()), old, new };
            match visit(&difference)? {
                AfterDifference::Descend => wait(&mut waiting, name, difference),
                AfterDifference::SkipBelow => {}
                AfterDifference::Stop => return Ok(ControlFlow::Break(())),
            }
        }
    }

    /// Returns the names up to `after` that can have a path below them which is greater than `after`.
    fn earlier_names_with_later_paths(
        &self,
        old: &StoredFolder,
        new: &StoredFolder,
        after: &str,
    ) -> io::Result<Vec<EntryName>> {
        let first = after.split('/').next().unwrap_or_default();
        let ends = first.match_indices(|letter| letter < '/').map(|(end, _)| end).chain([first.len()]);
        let mut names = Vec::new();
        for shown in ends.filter(|end| *end > 0).map(|end| &first[..end]) {
            let Some((valid_start, _)) = shown.split_once(char::REPLACEMENT_CHARACTER) else {
                names.push(EntryName::new(OsStr::new(shown)));
                continue;
            };
            // The bytes of such a name are not known from its text, so it has to be searched for.
            let mut cursor = DifferenceCursor::new(&self.reader, old, new, valid_start)?;
            while let Some(found) = cursor.next()?.filter(|found| found.name.shown() <= shown) {
                names.extend((found.name.shown() == shown).then_some(found.name));
            }
        }
        Ok(names)
    }
}

fn entries_of(node: &Option<StoredNode>) -> StoredFolder {
    node.as_ref().and_then(StoredNode::entries).cloned().unwrap_or_default()
}
