//! `holdfast run`, which runs a single task or holds a conversation. Both are clients of the HTTP API, whether the node
//! is in this process or on a server.

mod approval;
mod approval_card;
mod banner;
mod callback_listener;
mod changes;
mod command;
mod conversation;
mod flags;
mod form;
mod keyboard;
mod pause_notice;
mod progress;
mod revert;
mod saved_flags;
mod session;
mod single_task;
mod slash_commands;
mod standing_approvals;
mod terminal;
mod turn;

pub(super) use approval_card::diff_style;
pub use command::run;
pub use flags::RunFlags;
