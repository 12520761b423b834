//! The strongest tier: namespaces of the command's own, and a root that holds only the view and the mounts.
//! Uses no option newer than bubblewrap 0.4.

mod git;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::super::setup::file_holding;
use super::super::supervisor::{FIRST_FILE, Launch};
use super::super::view::{Place, is_canonical};
use super::super::{Command, Failure, Work};
use super::plan::{Plan, Reach, no_room};
use super::seccomp::{self, Confined, Metadata};
use super::{Hold, Likeness, Placeholders, entries, hidden_in};
use crate::sandbox::{Mount, Mounts};

/// Bubblewrap takes no more, on its command line and from `--args` together.
const MAX_WORDS: usize = 9000;

pub(super) fn confine(
    program: &Path,
    launch: &mut Launch,
    plan: &Plan<'_>,
    command: &Command<'_>,
    placeholders: &mut Placeholders,
) -> Result<(), Failure> {
    // No namespace keeps a command from a socket that lies in a mounted folder, and seccomp cannot tell that socket
    // from the command's own. Skills, under /holdfast, are no place for one.
    let may_hold_socket =
        |mount: &Mount| !mount.own && !is_protected_path(mount) && mount.at.components().next() != Some("holdfast");
    let unix_sockets = !plan.mounts.iter().any(may_hold_socket);
    let metadata = Metadata::ReadOnlyMounts;
    let filter =
        seccomp::filter(Confined { namespaces: true, unix_sockets, truncation: true, signals: true, metadata })?;
    let filter = seccomp::to_bytes(&filter);
    let mut pass = |file: OwnedFd| {
        let fd = FIRST_FILE + launch.files.len() as RawFd;
        launch.files.push(file);
        fd.to_string()
    };

    // The supervisor has given the command a session of its own, so there is no call for --new-session.
    let mut options = Options::default();
    options.add(&[&"--unshare-all", &"--die-with-parent", &"--cap-drop", &"ALL", &"--chdir", &launch.cwd]);
    options.add(&[&"--seccomp", &pass(file_holding(&filter)?)]);
    let proxied = !command.network.is_empty();
    let (hold, block) = Hold::new(proxied)?;
    if proxied {
        options.add(&[&"--info-fd", &pass(block.try_clone()?)]);
    }
    options.add(&[&"--block-fd", &pass(block)]);
    // In bubblewrap's own environment, LD_PRELOAD would act outside the sandbox, and a setuid one would lose TMPDIR.
    for (name, value) in std::mem::take(&mut launch.env) {
        options.add(&[&"--setenv", &name, &value]);
    }
    let root = Root::new(plan, placeholders)?;
    root.describe(&mut options);
    // Without capabilities root can still write to /proc/sys, if /proc is writable.
    options.add(&[&"--dev", &"/dev", &"--proc", &"/proc", &"--remount-ro", &"/proc", &"--remount-ro", &"/"]);

    launch.argv.splice(..0, [program.into(), "--args".into(), pass(file_holding(&options.text)?).into(), "--".into()]);
    options.check(launch.argv.len())?;
    // A plan with a denial holds only while its command has its turn.
    if matches!(command.work, Work::Script(_)) && !plan.permissions.shell_clauses().any(|clause| clause.denies()) {
        let words = launch.argv.iter().map(|word| word.as_bytes().to_vec()).chain([options.text, filter]);
        launch.likeness = root.likeness(words.collect(), plan.mounts);
    }
    (launch.cwd, launch.hold, launch.dies_with_supervisor) = ("/".into(), Some(hold), true);
    Ok(())
}

/// Whether a mount only keeps a part of a writable one from changing. Every command there holds that path in place.
fn is_protected_path(mount: &Mount) -> bool {
    !mount.writable && mount.protection.is_some()
}

/// On a descriptor, they have no limit on their length and show in no process list.
#[derive(Default)]
struct Options {
    /// Each word ends with a NUL.
    text: Vec<u8>,
    words: usize,
}

impl Options {
    fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        for word in words {
            self.text.extend(word.as_ref().as_bytes());
            self.text.push(0);
        }
        self.words += words.len();
    }

    /// Refuses what bubblewrap would misread, or not take beside `more` words on its command line.
    fn check(&self, more: usize) -> Result<(), Failure> {
        if self.text.iter().filter(|&&byte| byte == 0).count() != self.words {
            return Err(io::Error::other("a variable or a path holds a NUL character").into());
        }
        if self.words + more > MAX_WORDS {
            return Err(Failure::Refused(format!(
                "the command did not run, because its arguments and mounts come to more than the {MAX_WORDS} words \
                 that bubblewrap takes. Each hidden file counts, as does each entry of a read-only folder that lacks \
                 the mount point of a mount inside it"
            )));
        }
        Ok(())
    }
}

#[derive(Clone)]
enum Layer {
    Bind {
        host: PathBuf,
        writable: bool,
    },
    Link(PathBuf),
    /// A read-only folder that holds only the layers below it.
    Empty,
    /// The same, but writable, in memory.
    Scratch,
    /// A file that cannot be opened.
    Blocked,
}

impl Layer {
    fn read_only(host: impl Into<PathBuf>) -> Self {
        Self::Bind { host: host.into(), writable: false }
    }

    /// What covers `host`, if it is there to be covered.
    fn mask(host: &Path) -> Option<Self> {
        is_canonical(host).then(|| if host.is_dir() { Self::Empty } else { Self::Blocked })
    }

    fn is_folder(&self) -> bool {
        match self {
            Self::Bind { host, .. } => host.is_dir(),
            Self::Empty | Self::Scratch => true,
            Self::Link(_) | Self::Blocked => false,
        }
    }
}

/// The command's file tree, by the paths that it sees.
#[derive(Default)]
struct Root {
    layers: BTreeMap<PathBuf, Layer>,
    /// For each writable layer, the folders in it that lead to other layers. Moving one would uncover what is masked.
    pins: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Root {
    fn new(plan: &Plan<'_>, placeholders: &mut Placeholders) -> Result<Self, Failure> {
        let mut root = Self::default();
        let Plan { view, mounts, .. } = plan;
        for (path, place) in view.places(mounts) {
            root.add_place(path, place, mounts);
        }
        for spot in plan.spots() {
            let layer = match spot.reach {
                Reach::Hidden if spot.folder => Layer::Empty,
                Reach::Hidden => Layer::Blocked,
                reach => Layer::Bind { host: spot.host.clone(), writable: reach == Reach::Writable },
            };
            root.layers.insert(spot.at(), layer);
        }
        for mount in mounts.iter() {
            for host in hidden_in(mount, view)? {
                let at = Path::new(mount.at.as_str()).join(host.strip_prefix(&mount.host).unwrap_or(&host));
                // Not where another mount, or a wider mask, already covers it.
                let shown =
                    matches!(root.holder(&at), Some((_, Layer::Bind { host: top, .. })) if host.starts_with(&top));
                if let Some(mask) = Layer::mask(&host).filter(|_| shown) {
                    root.layers.entry(at).or_insert(mask);
                }
            }
        }
        for (mount, link, writable) in plan.repositories() {
            root.add_git(mount, link, writable);
        }
        for (at, layer) in root.layers.clone() {
            root.make_room(&at, layer.is_folder(), placeholders)?;
        }
        Ok(root)
    }

    fn add_place(&mut self, path: &Path, place: &Place, mounts: &Mounts) {
        // A mount hides the host's files at its path, but for toolchains under /tmp, which every command has.
        if mounts.iter().any(|mount| mount.at.as_str() != "/tmp" && path.starts_with(mount.at.as_str())) {
            return;
        }
        let layer = match place {
            Place::Shown => path.exists().then(|| Layer::read_only(path)),
            Place::Hidden => Layer::mask(path),
            Place::Link(target) => Some(Layer::Link(target.clone())),
        };
        let Some(layer) = layer else { return };
        // They go in a folder of their own, which needs only one mount point in the thread's /tmp.
        match path.ancestors().find(|folder| folder.parent() == Some(Path::new("/tmp"))) {
            Some(top) if top != path => drop(self.layers.entry(top.into()).or_insert(Layer::Empty)),
            Some(_) if matches!(layer, Layer::Link(_)) => return,
            _ => {}
        }
        self.layers.insert(path.into(), layer);
    }

    /// The nearest layer above `at`.
    fn holder(&self, at: &Path) -> Option<(PathBuf, Layer)> {
        at.ancestors().skip(1).find_map(|above| Some((above.into(), self.layers.get(above)?.clone())))
    }

    /// Sees to it that there is something to mount on at `at`, with no link on the way: bubblewrap would follow it.
    fn make_room(&mut self, at: &Path, folder: bool, placeholders: &mut Placeholders) -> Result<(), Failure> {
        while let Some((above, layer)) = self.holder(at) {
            let rest = at.strip_prefix(&above).unwrap_or(at);
            let fits = |host: &Path| is_canonical(&host.join(rest)) && host.join(rest).is_dir() == folder;
            match layer {
                Layer::Empty | Layer::Scratch => break,
                Layer::Bind { host, writable: true } => {
                    placeholders.hold(&host, rest, folder).map_err(|_| no_room(at))?;
                    let parents = at.ancestors().skip(1).take_while(|parent| *parent != above).map(Path::to_owned);
                    self.pins.entry(above.clone()).or_default().extend(parents);
                    break;
                }
                Layer::Bind { host, .. } if fits(&host) => break,
                Layer::Bind { host, .. } => self.spread(&above, &host),
                Layer::Link(_) | Layer::Blocked => drop(self.layers.insert(above, Layer::Empty)),
            }
        }
        Ok(())
    }

    /// Nothing can be made in a read-only folder, so shows its entries one by one in a folder of ours.
    fn spread(&mut self, at: &Path, host: &Path) {
        self.layers.insert(at.into(), Layer::Empty);
        for entry in entries(host) {
            let layer = entry.path().read_link().map_or_else(|_| Layer::read_only(entry.path()), Layer::Link);
            self.layers.entry(at.join(entry.file_name())).or_insert(layer);
        }
    }

    /// `None` where bubblewrap opens a path that a command can change.
    fn likeness(&self, words: Vec<Vec<u8>>, mounts: &Mounts) -> Option<Likeness> {
        let mut sources = Vec::new();
        let mut mount_points = Vec::new();
        for (at, layer) in &self.layers {
            if let Layer::Bind { host, .. } = layer {
                sources.push(host.clone());
            }
            if let Some((above, Layer::Bind { host, .. })) = self.holder(at) {
                mount_points.push(host.join(at.strip_prefix(above).ok()?));
            }
        }
        let can_change = |path: &PathBuf| {
            mounts.iter().any(|mount| mount.writable && path.starts_with(&mount.host) && *path != mount.host)
                && !mounts.iter().any(|mount| is_protected_path(mount) && mount.host == *path)
        };
        if sources.iter().chain(&mount_points).any(can_change) {
            return None;
        }
        Likeness::new(words, &sources, &mount_points).ok()
    }

    fn describe(&self, options: &mut Options) {
        for (at, layer) in &self.layers {
            // A folder cannot be renamed while it is a mount point, even under a mount that covers it. Binding each
            // onto itself would also stop files from moving between them, and open paths that commands can change.
            if let (Layer::Bind { host, .. }, Some(pins)) = (layer, self.pins.get(at).filter(|pins| !pins.is_empty())) {
                options.add(&[&"--bind", host, at]);
                pins.iter().rev().for_each(|pin| options.add(&[&"--tmpfs", pin]));
            }
            match layer {
                Layer::Bind { host, writable: true } => options.add(&[&"--bind", host, at]),
                Layer::Bind { host, writable: false } => options.add(&[&"--ro-bind", host, at]),
                Layer::Link(target) => options.add(&[&"--symlink", target, at]),
                Layer::Empty | Layer::Scratch => options.add(&[&"--tmpfs", at]),
                Layer::Blocked => options.add(&[&"--ro-bind", &"/dev/null", at]),
            }
        }
        for (at, _) in self.layers.iter().filter(|(_, layer)| matches!(layer, Layer::Empty)) {
            options.add(&[&"--remount-ro", at]);
        }
    }
}
