//! The queries, which read and change nothing. They are grouped by subject, and [`Engine`](super::Engine) has a method
//! that returns each group. Every query of a user's data takes that user, and finds nothing of anyone else's but the calls
//! that the user reviews. Only `oversight` shows an admin other users' executions, without their content.

mod agents;
mod approvals;
mod checkpoints;
mod conversations;
mod executions;
mod files;
mod groups;
mod inbox;
mod inline_files;
mod known_messages;
mod model_calls;
mod offered_changes;
mod oversight;
mod processes;
mod recording;
mod runs;
mod secrets;
mod store;
mod stored_agents;
mod thread_position;
mod thread_search;
mod threads;

pub use agents::{AgentInfo, AgentQueries, AgentRunRules, SkillList, ToolInfo};
pub use conversations::{ConversationQueries, MessageRange};
pub(super) use executions::no_such_execution;
pub use executions::{ExecutionQueries, ExecutionQuery, LatestExecution};
pub use files::{Comparison, FileContents, FileOrFolder, FileQueries};
pub(super) use groups::EngineQueries;
pub use inbox::InboxQueries;
pub use inline_files::{InlineFile, InlineFileListing, InlineFileReader, InlineFiles};
pub use known_messages::KnownMessages;
pub use recording::{RecordingQueries, ThreadRecording};
pub(super) use runs::labelled_executions;
pub(super) use runs::no_such_run;
pub use runs::{RunQueries, RunRecord};
pub use secrets::{SecretInfo, SecretQueries};
pub use store::{NamespaceQuery, StoreQueries, StoreSearch};
pub use stored_agents::{AgentVersion, StoredAgentInfo, StoredAgentQueries};
pub use thread_position::ThreadPosition;
pub use thread_search::{MAX_SEARCHED_THREADS, ThreadFilter, ThreadSort};
pub use threads::ThreadQueries;
pub(super) use threads::no_such_thread;
