//! Decides which files `glob` and `grep` look at: the files that the `patterns` select, except for `ignored` files.
//!
//! The sandbox does the walk, so a search sees only what the agent may see. The walk skips every folder in which no
//! file can be selected. It uses the spare cores, and its results are those that one thread would find.

mod ignored;
mod matcher;
mod patterns;
mod results;
mod selection;
mod text;
mod visitor;

pub(super) use results::SearchResults;
pub(super) use selection::FileSelection;
pub(super) use text::{FileScan, GrepOutputMode, TextSearch};
