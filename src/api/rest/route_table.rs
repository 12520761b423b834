//! Lists every group of REST routes. A new file's routes are merged here.

use super::documented_router::DocumentedRouter;
use super::{
    agents, checkpoints, executions, files, health, me, metrics, processes, schedules, store, threads, tool_calls,
    webhooks,
};

pub fn documented_routes() -> DocumentedRouter {
    let versioned = executions::routes()
        .merge(threads::routes())
        .merge(files::routes())
        .merge(agents::routes())
        .merge(store::routes())
        .merge(checkpoints::routes())
        .merge(processes::routes())
        .merge(tool_calls::routes())
        .merge(me::routes())
        .merge(schedules::routes())
        .merge(webhooks::routes());
    health::routes().merge(metrics::routes()).nest("/api/v1", versioned)
}
