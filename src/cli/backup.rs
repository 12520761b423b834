//! `holdfast backup`.

use std::path::PathBuf;

use clap::Args;

use super::settings::{self, Settings};
use super::signals::Signals;
use super::{Outcome, say};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Where to write the copy. It must not exist
    file: PathBuf,
    #[command(flatten)]
    settings: settings::Flags,
}

pub async fn run(Flags { file, settings }: Flags) -> Outcome {
    let database = Settings::load_without_access(settings)?.runtime.database;
    // Dropping the copy removes its draft, which a signal's default action would leave behind.
    let mut signals = Signals::listen()?;
    tokio::select! {
        copied = database.back_up(&file) => copied?,
        () = signals.next() => return Err("the backup was interrupted".into()),
    }
    say(format_args!("Backed up {database} to {}.", file.display()));
    Ok(())
}
