//! Builds each group of queries from the parts that it reads.

use std::sync::Arc;

use super::{
    AgentQueries, ConversationQueries, ExecutionQueries, FileQueries, InboxQueries, RunQueries, StoreQueries,
    StoredAgentQueries, ThreadQueries,
};
use crate::db::Db;
use crate::engine::AgentDirectory;
use crate::engine::events::EventHub;
use crate::engine::owner_files::OwnerFiles;
use crate::task::Shutdown;

pub struct EngineQueries {
    pub agents: AgentQueries,
    pub stored_agents: StoredAgentQueries,
    pub threads: ThreadQueries,
    pub conversations: ConversationQueries,
    pub executions: ExecutionQueries,
    pub inbox: InboxQueries,
    pub runs: RunQueries,
    pub files: FileQueries,
    pub store: StoreQueries,
}

impl EngineQueries {
    pub(in crate::engine) fn new(
        db: &Arc<Db>,
        agents: &Arc<AgentDirectory>,
        events: &Arc<EventHub>,
        files: &OwnerFiles,
        shutdown: &Shutdown,
    ) -> Self {
        let threads = ThreadQueries { db: db.clone(), agents: agents.clone() };
        let conversations = ConversationQueries { db: db.clone(), threads: threads.clone() };
        let files = FileQueries { threads: threads.clone(), files: files.clone() };
        let executions = ExecutionQueries {
            db: db.clone(),
            events: events.clone(),
            shutdown: shutdown.clone(),
            conversations: conversations.clone(),
            files: files.clone(),
        };
        let runs = RunQueries { db: db.clone(), events: events.clone(), threads: threads.clone() };
        let stored_agents = StoredAgentQueries { db: db.clone(), agents: agents.clone() };
        let store = StoreQueries { db: db.clone(), agents: agents.clone() };
        let agents = AgentQueries { db: db.clone(), agents: agents.clone() };
        Self {
            agents,
            stored_agents,
            threads,
            conversations,
            executions,
            inbox: InboxQueries { db: db.clone() },
            runs,
            files,
            store,
        }
    }
}
