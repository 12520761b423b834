//! The commands, which are the only way to change anything.
//!
//! A command is a plain struct that is passed to [`Engine::execute`](super::Engine::execute). It validates itself, so every
//! API gets the same checks, and it commits in one transaction, so it takes effect whole or not at all.

mod absent_owner;
mod agents;
mod cancel;
mod chosen_changes;
mod cleanup;
mod context;
mod decide;
mod decisions;
mod end_approval;
mod fork;
mod input;
mod key_holders;
mod limits;
mod resume;
mod retry;
mod revert;
mod rewind;
mod runner;
mod secrets;
mod sign_ins;
mod start;
mod steer;
mod store;
mod threads;
mod unreported;
mod upload_archive;
mod upload_room;
mod usage_report;
mod worker_calls;
mod write_files;

pub use agents::{DeleteAgent, PutAgent, ReloadAgents, SavedAgent, SetAgentVersion};
pub use cancel::{Cancel, CancelAsCaller, CancelPause, CancelRun, CancelledExecution};
pub use cleanup::{DeleteExpiredThread, DeleteRuns, DeleteTemporaryThread};
pub use context::{AcceptedExecution, Command, CommandContext};
pub use decide::{AcceptedDecisions, Decide};
pub use end_approval::EndApproval;
pub use fork::{Fork, ForkRequest};
pub use input::check_message;
pub use key_holders::KeyHolders;
pub use resume::{Resume, ResumeOptions};
pub use retry::Retry;
pub use revert::Revert;
pub use rewind::Rewind;
pub use runner::TakeOverThread;
pub use secrets::{DeleteSecret, PutSecret};
pub use sign_ins::{DeleteSignIn, FinishSignIn, FinishedSignIn};
pub use start::{CheckStart, EarlierPausePolicy, Start, StartOptions};
pub use store::{DeleteStoreItem, NewStoreItem, PutStoreItem, StorePrecondition};
pub use threads::{CreateThread, DeleteThread, NewThread, PatchThread};
pub use unreported::UnreportedExecutions;
pub use upload_archive::{UnpackedArchive, UploadArchive};
pub use usage_report::ReportUsage;
pub use worker_calls::{AnswerWorkerCall, ClaimWorkerCalls, ReleaseWorkerCall, RenewWorkerCall};
pub use write_files::{DeleteFile, FileEdit, UploadFile, WriteFiles};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
