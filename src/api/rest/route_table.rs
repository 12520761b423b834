//! Lists every group of REST routes. A new file's routes are merged here.

use super::documented_router::DocumentedRouter;
use super::{
    agents, approvals, changes, checkpoints, executions, files, health, interrupts, me, metrics, processes, recordings,
    schedules, secrets, sign_ins, store, threads, tool_calls, usage, webhooks,
};

pub fn documented_routes() -> DocumentedRouter {
    let versioned = executions::routes()
        .merge(interrupts::routes())
        .merge(changes::routes())
        .merge(threads::routes())
        .merge(approvals::routes())
        .merge(files::routes())
        .merge(agents::routes())
        .merge(store::routes())
        .merge(checkpoints::routes())
        .merge(processes::routes())
        .merge(recordings::routes())
        .merge(tool_calls::routes())
        .merge(usage::routes())
        .merge(me::routes())
        .merge(sign_ins::routes())
        .merge(schedules::routes())
        .merge(secrets::routes())
        .merge(webhooks::routes());
    health::routes().merge(metrics::routes()).nest("/api/v1", versioned)
}
