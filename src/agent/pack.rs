//! Packs: folders of tools, agents and their scripts that are built into the binary. `docs/packs.md` has the layout.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use include_dir::{Dir, File};

use crate::embedded::EmbeddedUnpacker;

#[cfg(feature = "packs")]
static EMBEDDED: Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/packs");
#[cfg(not(feature = "packs"))]
static EMBEDDED: Dir = Dir::new("", &[]);
static UNPACKER: LazyLock<EmbeddedUnpacker> = LazyLock::new(EmbeddedUnpacker::default);

/// A folder of tools, agents and scripts that is built into the binary.
#[derive(Clone, Copy, Debug)]
pub struct BundledPack(&'static Dir<'static>);

impl PartialEq for BundledPack {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl BundledPack {
    pub fn all() -> impl Iterator<Item = Self> {
        EMBEDDED.dirs().map(Self)
    }

    pub fn name(self) -> &'static Path {
        self.0.path()
    }

    pub fn has_file(self, path: &str) -> bool {
        self.0.get_file(self.name().join(path)).is_some()
    }

    /// Returns the names of the pack's requirements files, without `.txt`.
    pub fn requirements(self) -> impl Iterator<Item = &'static str> {
        self.files("requirements", "txt").filter_map(|file| file.path().file_stem()?.to_str())
    }

    /// Writes the pack to disk below `folder`, or repairs the copy that is there, and returns its canonical path. This
    /// function blocks.
    pub fn unpack(self, folder: &Path) -> io::Result<PathBuf> {
        Ok(UNPACKER.unpack(&EMBEDDED, folder)?.join(self.name()))
    }

    /// Returns the files in one folder of the pack that have the extension `suffix`.
    pub(super) fn files(
        self,
        folder: &str,
        suffix: &'static str,
    ) -> impl Iterator<Item = &'static File<'static>> + use<> {
        let files = self.0.get_dir(self.name().join(folder)).into_iter().flat_map(Dir::files);
        files.filter(move |file| file.path().extension().is_some_and(|found| found == suffix))
    }
}
