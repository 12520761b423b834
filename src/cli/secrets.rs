//! `holdfast secrets`, with which an operator changes the key of the users' secrets.

use clap::Subcommand;

use super::CliResult;
use super::screen::print_line;
use super::settings::{CliSettings, SettingsFlags};
use crate::config::SECRET_KEY_VARIABLE;
use crate::node::rekey_secrets;

#[derive(Subcommand)]
pub enum SecretsCommand {
    /// Encrypt all users' secrets under the first key of HOLDFAST_SECRET_KEY, even while servers run
    Rekey {
        /// Delete the secrets that none of the keys opens. This cannot be undone
        #[arg(long)]
        delete_unreadable: bool,
        #[command(flatten)]
        flags: SettingsFlags,
    },
}

pub async fn run(SecretsCommand::Rekey { delete_unreadable, flags }: SecretsCommand) -> CliResult {
    let options = CliSettings::load_without_access(flags)?.node;
    let counts = rekey_secrets(&options, delete_unreadable).await?;
    print_line(format_args!("Encrypted {} under the first key, in {}.", counts.encrypted_again, options.database));
    match counts.unreadable {
        0 => {}
        count if delete_unreadable => print_line(format_args!("Deleted {count} that no key opens.")),
        count => {
            return Err(format!(
                "left {count} that no key opens; add their key to {SECRET_KEY_VARIABLE}, or if it is lost, pass \
                 --delete-unreadable"
            ));
        }
    }
    Ok(())
}
