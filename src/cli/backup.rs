//! `holdfast backup`, which copies a SQLite database even while a server uses it.

use std::path::PathBuf;

use clap::Args;

use super::CliResult;
use super::screen::print_line;
use super::settings::{self, CliSettings};
use super::signals::SignalListener;

#[derive(Args)]
#[group(skip)]
pub struct BackupFlags {
    /// Where to write the copy. It must not exist
    file: PathBuf,
    #[command(flatten)]
    pub settings: settings::SettingsFlags,
}

pub async fn run(BackupFlags { file, settings }: BackupFlags) -> CliResult {
    let database = CliSettings::load_without_access(settings)?.node.database;
    // Dropping the future removes the unfinished copy, which a signal's default action would leave behind.
    let mut signals = SignalListener::listen()?;
    tokio::select! {
        copied = database.back_up(&file) => copied?,
        () = signals.next() => return Err("the backup was interrupted".into()),
    }
    print_line(format_args!("Backed up {database} to {}.", file.display()));
    Ok(())
}
