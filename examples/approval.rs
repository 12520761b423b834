//! A closure as a tool, and a handler that decides each of its calls.

use holdfast::{
    Agent, Decision, Holdfast, ModelReply, ModelRequest, Outcome, Provider, ProviderError, Role, TextSink, Tool,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// In cents.
    amount: u64,
}

/// Stands in for a model: asks for a refund, and then repeats the result.
struct Clerk;

impl Provider for Clerk {
    async fn reply(&self, request: &ModelRequest, _: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        Ok(match request.messages.last() {
            Some(result) if result.role == Role::Tool => ModelReply::new(result.text()),
            _ => ModelReply::new("").call("refund", [("amount".into(), 1250.into())].into_iter().collect()),
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), holdfast::Error> {
    let refund = Tool::new("refund", "Pay a customer back.", |refund: Refund, _| async move {
        Ok(format!("Refunded {} cents.", refund.amount))
    });
    let agent = Agent::new("clerk").provider(Clerk).tool(refund.needs_approval());
    let holdfast = Holdfast::builder().agent(agent).in_memory().start().await?;

    let run = holdfast.run("My order never came.").on_interrupt(|call| async move {
        println!("asked to approve {} of {} cents", call.name, call.args["amount"]);
        match call.args["amount"].as_u64() {
            Some(..=5000) => Decision::approve(),
            _ => Decision::reject("A manager must decide this one."),
        }
    });
    if let Outcome::Completed(done) = run.await? {
        println!("{}", done.output);
    }
    holdfast.shutdown().await;
    Ok(())
}
