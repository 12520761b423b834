//! Carries out the machine's effects by calling the model and the tools, and turns the outcomes into journal entries.
//!
//! An effect never writes to the journal. It returns its entries to the driver, which commits them. Only a call's
//! first use of the network is reported while the effect goes on.

mod allowance;
mod answer;
mod approval_target;
mod call_gate;
mod check;
mod compaction;
mod continuation;
mod environment;
mod expectation;
mod mcp_host;
mod memory;
mod middleware;
mod model_call;
mod perform;
mod recovery;
mod reminder;
mod review;
mod runner;
mod seed;
mod staging;
mod standing_approval;
mod tool_call;
mod user_requests;
mod worker_call;

pub(super) use runner::EffectRunner;
