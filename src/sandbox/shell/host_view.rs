//! Decides which host paths a confined command may read, apart from its mounts. No private path is ever among them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::host::HostEnvironment;
use crate::sandbox::Mounts;

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

/// Container images keep the application and its configuration in these folders.
const NOT_SYSTEM: &[&str] = &["/usr/src", "/usr/local/src", "/usr/local/etc"];

/// The entries of `/etc` that programs need. Each entry costs bubblewrap one mount for every sandbox.
const ETC: &[&str] = &[
    "alternatives",
    "crypto-policies",
    "fonts",
    "group",
    "hosts",
    "ld.so.cache",
    "localtime",
    "os-release",
    "passwd",
    "protocols",
    "R",
    "services",
    "maven/m2.conf",
    "maven/logging",
    "maven/toolchains.xml",
];

/// The files in which systems keep their TLS roots. The folders around them are not shown, because people also leave
/// private keys there.
const ROOT_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The TLS roots in other formats.
const ROOT_STORES: &[&str] = &["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/etc/pki/ca-trust"];

/// Linux follows this many links.
const MAX_LINKS: usize = 40;

/// How a host path appears to a command.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum HostPathVisibility {
    Shown,
    Hidden,
    /// A link on the way to a shown path, with the link's target.
    Link(PathBuf),
}

/// The part of the host's file system that commands may read.
#[derive(Clone)]
pub(super) struct HostView {
    /// The visibility of each canonical path. The longest prefix wins.
    visibilities: BTreeMap<PathBuf, HostPathVisibility>,
    private: Vec<PathBuf>,
    /// The exceptions inside `private`.
    public: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// A cache of the paths that are not links. Hundreds of links on `PATH` lead through the same few folders.
    not_links: HashSet<OsString>,
}

impl HostView {
    /// Creates a view that shows the system folders and hides the `private` paths.
    pub fn of_system(host: &HostEnvironment, private: &[PathBuf]) -> Self {
        let mut private = private.to_vec();
        for file in private.clone().into_iter().filter(|path| !path.is_dir()) {
            // SQLite keeps part of a database in files beside it.
            private.extend(["-wal", "-shm", "-journal"].map(|suffix| {
                let mut path = file.clone().into_os_string();
                path.push(suffix);
                PathBuf::from(path)
            }));
        }
        let home = host.var("HOME").and_then(|home| fs::canonicalize(home).ok());
        let visibilities = private.iter().map(|path| (path.clone(), HostPathVisibility::Hidden)).collect();
        let mut view = Self { visibilities, private, public: Vec::new(), home: None, not_links: HashSet::new() };

        for folder in SYSTEM {
            view.show(Path::new(folder));
        }
        for name in ETC {
            view.show(&Path::new("/etc").join(name));
        }
        for folder in readable_entries(Path::new("/etc"))
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"java"))
        {
            view.show(&folder.path());
        }
        // The home of a system account may be a folder of programs.
        let own_home = home.clone().filter(|home| !home.ends_with("bin") && !home.ends_with("sbin"));
        for folder in NOT_SYSTEM.iter().map(PathBuf::from).chain(own_home) {
            if readable_entries(&folder).next().is_some() {
                view.hide(&folder);
            }
        }
        view.home = home;
        view
    }

    /// Shows the TLS roots, and returns the bundle to use: the server's `SSL_CERT_FILE`, or else the system's.
    pub fn show_tls_roots(&mut self, host: &HostEnvironment) -> Option<PathBuf> {
        for store in ROOT_STORES {
            self.show(Path::new(store));
        }
        let own = host.var("SSL_CERT_FILE").and_then(|file| std::path::absolute(file).ok());
        let bundles = own.into_iter().chain(ROOT_BUNDLES.iter().map(PathBuf::from)).filter(|file| file.is_file());
        bundles.filter_map(|file| self.show(&file)).reduce(|first, _| first)
    }

    /// Shows `path` and the links that lead to it, and returns its canonical form. Returns `None` for a path that is
    /// missing, private, or so broad that it holds more than programs.
    pub fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::from("/");
        let mut links = Vec::new();
        self.follow_links(&mut real, path, &mut links)?;
        if !self.shows(&real) {
            if self.is_private(&real) || self.is_too_wide(&real) {
                return None;
            }
            self.visibilities.insert(real.clone(), HostPathVisibility::Shown);
        }
        for (link, target) in links {
            if !self.shows(&link) && !self.is_private(&link) {
                self.visibilities.insert(link, HostPathVisibility::Link(target));
            }
        }
        Some(real)
    }

    /// Advances `real` along `path`, and records each link on the way with its target. Returns `None` if an entry is
    /// missing or there are too many links. The similar `ResolvedHostPath` tolerates both, because a protected path
    /// need not exist.
    fn follow_links(&mut self, real: &mut PathBuf, path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = real.pop(),
                _ => real.push(component),
            }
            if self.not_links.contains(real.as_os_str()) {
                continue;
            }
            match real.read_link() {
                Ok(target) if links.len() < MAX_LINKS => {
                    links.push((real.clone(), target.clone()));
                    real.pop();
                    self.follow_links(real, &target, links)?;
                }
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    _ = self.not_links.insert(real.clone().into())
                }
                _ => return None,
            }
        }
        Some(())
    }

    pub fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize() {
            self.visibilities.entry(real).or_insert(HostPathVisibility::Hidden);
        }
    }

    pub fn shows(&self, path: &Path) -> bool {
        path.ancestors().find_map(|ancestor| self.visibilities.get(ancestor)) == Some(&HostPathVisibility::Shown)
    }

    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    pub fn is_private(&self, path: &Path) -> bool {
        let is_excepted = |private: &PathBuf| {
            self.public.iter().any(|public| path.starts_with(public) && public.parent() == Some(private))
        };
        self.private.iter().any(|private| path.starts_with(private) && !is_excepted(private))
    }

    /// Allows a folder to be shown although it lies directly in a private folder.
    pub fn make_public(&mut self, folder: &Path) {
        self.public.extend(folder.canonicalize());
    }

    fn is_too_wide(&self, path: &Path) -> bool {
        let shared = ["/etc", "/home", "/opt", "/root", "/run", "/tmp", "/var/lib", "/var/tmp"];
        let personal = self.home.iter().flat_map(|home| [".cargo", ".config", ".local/share"].map(|at| home.join(at)));
        shared.map(PathBuf::from).into_iter().chain(personal).any(|wide| wide.starts_with(path))
    }

    /// Returns the paths whose visibility differs from their parent's, outer paths before the paths inside them.
    pub fn visibilities(&self, mounts: &Mounts) -> impl Iterator<Item = (&Path, &HostPathVisibility)> {
        self.visibilities.iter().map(|(path, visibility)| (path.as_path(), visibility)).filter(|&(path, visibility)| {
            let within_shown = path.parent().is_some_and(|parent| self.shows(parent));
            // In a writable mount, a command may have left a link in place of a toolchain.
            let replaced =
                || mounts.iter().any(|mount| mount.writable && path.starts_with(&mount.host)) && !is_canonical(path);
            match visibility {
                HostPathVisibility::Hidden => within_shown,
                HostPathVisibility::Link(_) => !within_shown,
                HostPathVisibility::Shown => !within_shown && !replaced(),
            }
        })
    }

    /// Returns the private paths that are strictly inside `folder`.
    pub fn private_in(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        self.private.iter().filter(move |private| private.starts_with(folder) && *private != folder)
    }
}

pub(super) fn is_canonical(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Returns the entries of a folder, skipping any that cannot be read.
pub(super) fn readable_entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
