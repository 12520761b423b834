//! Gives a new thread its first files: a copy or a clone of the workspace's source, and what `setup` makes of it.
//!
//! The files are made in the thread's own folder, and committed together with the `Seeded` entry. After a failure or a
//! crash nothing is committed, so the next attempt begins afresh. A later thread for which `effect` works out the same
//! key gets the same files as one root, and runs nothing.

mod commands;
mod effect;
mod setup_view;

pub(super) use commands::SeedCommands;
pub(super) use setup_view::SetupView;
