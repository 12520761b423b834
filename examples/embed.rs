//! Runs an agent. With a key in `ANTHROPIC_API_KEY`, try the model `anthropic:claude-sonnet-5-6`.

use holdfast::{Agent, Holdfast, Outcome};

#[tokio::main]
async fn main() -> Result<(), holdfast::Error> {
    let agent = Agent::new("assistant").model("scripted:examples/replies.yaml");
    let holdfast = Holdfast::builder().agent(agent).in_memory().start().await?;
    if let Outcome::Completed(done) = holdfast.run("Hi").await? {
        println!("{}", done.output);
    }
    holdfast.shutdown().await;
    Ok(())
}
