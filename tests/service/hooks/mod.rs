//! The `hooks` of `agent.yaml`.

mod checks;
mod commands;
mod model_hooks;
mod settings;
mod tool_hooks;
mod workers;

use crate::support::*;

/// The server of a URL hook. Each event waits until the test answers it.
struct HookServer(Model);

impl HookServer {
    fn new() -> Self {
        Self(Model::new())
    }

    /// Returns the entry of `hooks` that leads here.
    fn hook(&self) -> Value {
        json!({"url": self.0.url})
    }

    /// Answers the next event, and returns that event.
    #[track_caller]
    fn answer(&self, answer: Value) -> Value {
        let request = self.0.request();
        request.write(&answer.to_string());
        request.body
    }
}

/// Returns a hook that runs a shell script.
fn script_hook(script: &str) -> Value {
    json!({"command": ["sh", "-c", script]})
}

/// Returns a URL hook that always gives this answer.
fn constant_hook(answer: Value) -> Value {
    json!({"url": publish(200, answer)})
}

fn for_tools(tools: &[&str], mut hook: Value) -> Value {
    hook["tools"] = tools.into();
    hook
}

fn task(subagent: &str, description: &str) -> Value {
    call("task", json!({"subagent_type": subagent, "description": description}))
}

/// Returns the tiers that work on this machine.
fn tiers() -> impl Iterator<Item = &'static str> {
    ["bubblewrap", "landlock"].into_iter().filter(|tier| shell_works(tier))
}
