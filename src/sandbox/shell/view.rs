//! What a confined command may read of the host, apart from its mounts. Nothing private is ever part of it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::setup::Host;
use crate::sandbox::Mounts;

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

/// Container images keep the application, and its configuration, in these.
const NOT_SYSTEM: &[&str] = &["/usr/src", "/usr/local/src", "/usr/local/etc"];

/// What programs need of `/etc`. Each costs bubblewrap a mount, for every command.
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
    "R",
    "maven/m2.conf",
    "maven/logging",
];

/// Where systems keep their TLS roots. Not the folders around them, where people also leave private keys.
const ROOT_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The same in other formats.
const ROOT_STORES: &[&str] = &["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts", "/etc/pki/ca-trust"];

/// As in Linux.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    Shown,
    Hidden,
    /// A link on the way to something shown, with its target.
    Link(PathBuf),
}

#[derive(Clone)]
pub(super) struct View {
    /// By canonical path. The longest prefix wins.
    places: BTreeMap<PathBuf, Place>,
    private: Vec<PathBuf>,
    /// Exceptions inside `private`.
    public: Vec<PathBuf>,
    home: Option<PathBuf>,
    /// Hundreds of links on `PATH` lead through the same few folders.
    not_links: HashSet<OsString>,
}

impl View {
    pub fn of_system(host: &Host, private: &[PathBuf]) -> Self {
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
        let places = private.iter().map(|path| (path.clone(), Place::Hidden)).collect();
        let mut view = Self { places, private, public: Vec::new(), home: None, not_links: HashSet::new() };

        for folder in SYSTEM {
            view.show(Path::new(folder));
        }
        for name in ETC {
            view.show(&Path::new("/etc").join(name));
        }
        for folder in
            entries(Path::new("/etc")).filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"java"))
        {
            view.show(&folder.path());
        }
        // A system account may have a folder of programs for its home.
        let own_home = home.clone().filter(|home| !home.ends_with("bin") && !home.ends_with("sbin"));
        for folder in NOT_SYSTEM.iter().map(PathBuf::from).chain(own_home) {
            if entries(&folder).next().is_some() {
                view.hide(&folder);
            }
        }
        view.home = home;
        view
    }

    /// Shows the TLS roots, and returns the bundle to use: the server's `SSL_CERT_FILE`, or else the system's.
    pub fn show_tls_roots(&mut self, host: &Host) -> Option<PathBuf> {
        for store in ROOT_STORES {
            self.show(Path::new(store));
        }
        let own = host.var("SSL_CERT_FILE").and_then(|file| std::path::absolute(file).ok());
        let bundles = own.into_iter().chain(ROOT_BUNDLES.iter().map(PathBuf::from)).filter(|file| file.is_file());
        bundles.filter_map(|file| self.show(&file)).reduce(|first, _| first)
    }

    /// Shows `path`, with the links that lead to it, and returns its canonical form. Refuses what is missing, private,
    /// or so wide that it holds other things than programs.
    pub fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::from("/");
        let mut links = Vec::new();
        self.follow(&mut real, path, &mut links)?;
        if !self.shows(&real) {
            if self.is_private(&real) || self.is_too_wide(&real) {
                return None;
            }
            self.places.insert(real.clone(), Place::Shown);
        }
        for (link, target) in links {
            if !self.shows(&link) && !self.is_private(&link) {
                self.places.insert(link, Place::Link(target));
            }
        }
        Some(real)
    }

    /// Takes `real` along `path`, and keeps each link on the way with its target.
    fn follow(&mut self, real: &mut PathBuf, path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> Option<()> {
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
                    self.follow(real, &target, links)?;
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
            self.places.entry(real).or_insert(Place::Hidden);
        }
    }

    pub fn shows(&self, path: &Path) -> bool {
        path.ancestors().find_map(|holder| self.places.get(holder)) == Some(&Place::Shown)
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

    /// Lets a folder be shown, though it lies directly in a private one.
    pub fn make_public(&mut self, folder: &Path) {
        self.public.extend(folder.canonicalize());
    }

    fn is_too_wide(&self, path: &Path) -> bool {
        let shared = ["/etc", "/home", "/opt", "/root", "/run", "/tmp", "/var/lib", "/var/tmp"];
        let personal = self.home.iter().flat_map(|home| [".cargo", ".config", ".local/share"].map(|at| home.join(at)));
        shared.map(PathBuf::from).into_iter().chain(personal).any(|wide| wide.starts_with(path))
    }

    /// The places that make a difference, each after those that hold it.
    pub fn places(&self, mounts: &Mounts) -> impl Iterator<Item = (&Path, &Place)> {
        self.places.iter().map(|(path, place)| (path.as_path(), place)).filter(|&(path, place)| {
            let within_shown = path.parent().is_some_and(|parent| self.shows(parent));
            // In a writable mount, a command may have left a link in place of a toolchain.
            let replaced = || mounts.iter().any(|m| m.writable && path.starts_with(&m.host)) && !is_canonical(path);
            match place {
                Place::Hidden => within_shown,
                Place::Link(_) => !within_shown,
                Place::Shown => !within_shown && !replaced(),
            }
        })
    }

    /// The private paths strictly inside `folder`.
    pub fn private_in(&self, folder: &Path) -> impl Iterator<Item = &PathBuf> {
        self.private.iter().filter(move |private| private.starts_with(folder) && *private != folder)
    }
}

pub(super) fn is_canonical(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// The entries of a folder, as far as they can be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
