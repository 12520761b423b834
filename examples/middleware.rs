//! Middleware that adds the caller's context to the prompt, and keeps a word out of the stored replies.

use holdfast::{
    Agent, BoxError, Holdfast, Middleware, ModelReply, ModelRequest, Outcome, Provider, ProviderError, Scope, TextSink,
};

struct HouseRules;

impl Middleware for HouseRules {
    async fn before_model(&self, request: &mut ModelRequest) -> Result<(), BoxError> {
        let customer = request.scope.context.get("customer").ok_or("the context names no customer")?;
        request.system += &format!("\nYou are helping {customer} with Project Falcon.");
        Ok(())
    }

    async fn after_model(&self, reply: &mut ModelReply, _: &Scope) -> Result<(), BoxError> {
        reply.text = reply.text.replace("Falcon", "[redacted]");
        Ok(())
    }
}

/// Stands in for a model: repeats the last line of its prompt.
struct Parrot;

impl Provider for Parrot {
    async fn reply(&self, request: &ModelRequest, _: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        Ok(ModelReply::new(request.system.lines().last().unwrap_or_default()))
    }
}

#[tokio::main]
async fn main() -> Result<(), holdfast::Error> {
    let agent = Agent::new("assistant").provider(Parrot).middleware(HouseRules);
    let holdfast = Holdfast::builder().agent(agent).in_memory().start().await?;
    let run = holdfast.run("Who am I?").context(serde_json::json!({"customer": "Ada"}));
    if let Outcome::Completed(done) = run.await? {
        println!("{}", done.output);
    }
    holdfast.shutdown().await;
    Ok(())
}
