//! Stands in for inotify on other systems. No queue can be opened there, so every folder is scanned.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;

use super::event::{FileSystemSupport, WatchDescriptor, WatchEvent, WatchInterest};

pub(super) enum EventQueue {}

impl EventQueue {
    pub fn open() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn max_user_watches() -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn support_for(_: &OwnedFd) -> FileSystemSupport {
        FileSystemSupport::Unsupported
    }

    pub fn add_folder(&self, _: &OwnedFd, _: WatchInterest) -> io::Result<WatchDescriptor> {
        match *self {}
    }

    pub fn add_file(&self, _: &OwnedFd, _: &OsStr) -> io::Result<WatchDescriptor> {
        match *self {}
    }

    pub fn remove(&self, _: WatchDescriptor) {}

    pub fn wait(&self) {}

    pub fn drain(&self, _: &mut [u8], _: impl FnMut(WatchEvent<'_>)) {}
}
