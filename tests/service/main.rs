//! The `holdfast` binary, tested as its users meet it: through the command line, HTTP, files and signals.
//!
//! Each test has a server, a folder and a database of its own. None sleeps: it waits for an event, or holds the
//! server at a known point with a `Model` that has not answered yet or a command at a `CommandGate`.

#[macro_use]
mod support;

mod access;
mod ag_ui;
mod approvals;
mod architecture;
mod backups;
mod buckets;
mod budgets;
mod busy;
mod cancels;
mod changes;
mod chaos;
mod checkpoints;
mod commands;
mod console;
mod containers;
mod conversations;
mod crashes;
mod deadlines;
mod documents;
mod drains;
mod events;
mod files;
mod grpc;
mod hardship;
mod input;
mod langgraph_resources;
mod langgraph_runs;
mod library;
mod long_threads;
mod loopback;
mod mcp;
mod metrics;
mod models;
mod mounts;
mod network;
mod nodes;
mod odd_replies;
mod outages;
mod packs;
mod previews;
mod queue;
mod quotas;
mod refusals;
mod releases;
mod reminders;
mod remote;
mod requests;
mod retries;
mod schedules;
mod secrets;
mod seeds;
mod skills;
mod startup;
mod store_mounts;
mod stored_trees;
mod story;
mod subagents;
mod terminal;
mod threads;
mod time_travel;
mod tokens;
mod toolchains;
mod tools;
mod traces;
mod upkeep;
mod usage;
mod users;
mod web;
mod webhooks;
mod workspaces;
