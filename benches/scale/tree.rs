//! The large tree that several scenarios work in, as a tar archive that a command can unpack.
//!
//! The generated tree is shaped like `node_modules`: packages of 10 folders of 10 source files, of about 5 KB on average.
//! A real folder is only read. Either tree also gets a folder of files that the scenarios change and search for.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::workbench::{TimedExecution, Workbench, command};
use crate::{BenchResult, bare, scratch_folder};

pub const FILES: usize = 30_000;
/// The number of words that three files each hold.
pub const NEEDLES: usize = 10;
/// A file that every tree has, a few folders deep.
pub const EDITED_FILE: &str = "planted/deep/er/edited.js";
/// A command that prints a checksum of the names and contents of all the files below the working directory.
const CHECKSUM: &str = "find . -type f -print0 | LC_ALL=C sort -z | xargs -0 cksum | cksum";
const WORDS: [&str; 12] =
    ["get", "set", "node", "value", "index", "parse", "token", "state", "path", "type", "list", "error"];

pub struct Tree {
    /// The canonical path of the folder that holds the archive. Commands see the folder at the same path.
    path: PathBuf,
    _folder: TempDir,
}

/// The tree in a folder that no server knows of.
pub struct BareCopy {
    folder: TempDir,
    pub unpack_milliseconds: f64,
}

pub fn needle(number: usize) -> String {
    format!("plantedNeedle{number}")
}

/// Returns a command that fills the working directory with tiny files, 100 to a folder. The file `dN/fM` holds the line
/// `M`.
pub fn fill_command(files: usize) -> String {
    let last = files - 1;
    format!(
        r#"seq -f d%.0f 0 {} | xargs mkdir && seq 0 {last} | awk '{{ f = "d" int($1 / 100) "/f" $1; print $1 > f; close(f) }}'"#,
        last / 100
    )
}

impl Tree {
    /// Archives the folder `real`, or else a generated tree of this many `files`.
    pub async fn new(real: Option<&Path>, files: usize) -> BenchResult<Self> {
        let parts = scratch_folder()?;
        let generated = parts.path().join("generated");
        if real.is_none() {
            generate(&generated, files)?;
        }
        write(&parts.path().join(EDITED_FILE), "// The steps add lines here.\n")?;
        for file in 0..3 * NEEDLES {
            write(&parts.path().join(format!("planted/{file}.needle")), &format!("{}();\n", needle(file % NEEDLES)))?;
        }
        let folder = scratch_folder()?;
        let source = real.unwrap_or(&generated).to_string_lossy();
        let parts_path = parts.path().to_string_lossy();
        bare::program(folder.path(), &["tar", "-cf", "tree.tar", "-C", &source, ".", "-C", &parts_path, "planted"])
            .await?;
        let count = bare::shell(folder.path(), "tar -tf tree.tar | grep -vc '/$'").await?.output;
        let megabytes = fs::metadata(folder.path().join("tree.tar"))?.len() / 1_000_000;
        println!("  the tree has {} files, in an archive of {megabytes} MB", count.trim());
        Ok(Self { path: folder.path().canonicalize()?, _folder: folder })
    }

    /// Returns the settings of an agent whose commands can unpack the tree.
    pub fn agent(&self) -> Value {
        json!({"mounts": {self.path.to_string_lossy(): {"dir": self.path}}})
    }

    pub fn archive(&self) -> PathBuf {
        self.path.join("tree.tar")
    }

    pub fn unpack_command(&self) -> String {
        format!("tar --no-same-owner -xf '{}'", self.archive().display())
    }

    /// Unpacks the tree into a thread's workspace.
    pub async fn install(&self, workbench: &Workbench, thread: &str) -> BenchResult<TimedExecution> {
        workbench.run(thread, [command(self.unpack_command())]).await
    }

    pub async fn bare_copy(&self) -> BenchResult<BareCopy> {
        let folder = scratch_folder()?;
        let unpack_milliseconds = bare::shell(folder.path(), &self.unpack_command()).await?.milliseconds;
        Ok(BareCopy { folder, unpack_milliseconds })
    }
}

impl BareCopy {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Checks that a command in the thread sees the same files as are in this copy.
    pub async fn compare_with_thread(&self, workbench: &Workbench, thread: &str) -> BenchResult {
        workbench.expect_output(thread, CHECKSUM, checksum(self.path()).await?.trim()).await.map(drop)
    }
}

pub async fn checksum(folder: &Path) -> BenchResult<String> {
    Ok(bare::shell(folder, CHECKSUM).await?.output)
}

fn write(path: &Path, content: &str) -> BenchResult {
    fs::create_dir_all(path.parent().ok_or("a file needs a folder")?)?;
    Ok(fs::write(path, content)?)
}

/// Each file is a line of its own, followed by a stretch of one long text. That takes little time even without
/// optimisation.
fn generate(root: &Path, files: usize) -> BenchResult {
    let mut random = fastrand::Rng::with_seed(1);
    let mut name = || format!("{}_{}{}", WORDS[random.usize(..12)], WORDS[random.usize(..12)], random.u8(..10));
    let line = |number| match number % 3 {
        0 => format!("const {} = {}({});\n", name(), name(), name()),
        1 => format!("  if ({} === {}) return {};\n", name(), name(), name()),
        _ => format!("exports.{} = require('./{}');\n", name(), name()),
    };
    let source: String = (0..50_000).map(line).collect();
    for file in 0..files {
        // Most files are small, and a few are large.
        let length = (200.0 * 100_f64.powf(random.f64())) as usize * if file % 100 == 0 { 15 } else { 1 };
        let start = random.usize(..source.len() - length);
        let path = format!("packages/package{}/lib{}/file{}.js", file / 100, file / 10 % 10, file % 10);
        write(&root.join(&path), &format!("// {path}\n{}\n", &source[start..start + length]))?;
    }
    Ok(())
}
