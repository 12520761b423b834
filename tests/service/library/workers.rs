//! Worker tools in an embedding program, and the id of a closure's call.

use axum::body::Body;
use axum::http::Request;
use holdfast::ToolErrorCode::{PolicyDenied, Unavailable};
use holdfast::{BoxError, Middleware, Scope, ToolOutput, ToolRequest};
use tower::ServiceExt;

use super::*;

/// Denies large refunds, hides a card's number, and logs the id of each call that it sees.
struct Guard(Log);

impl Middleware for Guard {
    async fn before_tool(&self, call: &ToolRequest) -> Result<(), BoxError> {
        if call.args["cents"] == 999 {
            return Err("too much".into());
        }
        self.0.push(call.scope.call_id.clone().unwrap());
        Ok(())
    }

    async fn after_tool(&self, call: &ToolRequest, output: &mut ToolOutput) -> Result<(), BoxError> {
        self.0.push(call.scope.call_id.clone().unwrap());
        output.text = output.text.replace("4242", "****");
        Ok(())
    }
}

fn with_refund(script: &Script) -> Agent {
    let parameters = json!({"type": "object", "properties": {"cents": {"type": "integer"}}});
    let tool = json!({"name": "refund", "description": "Pays back.", "parameters": parameters, "worker": true});
    script.agent("a").set("tools", json!([tool]))
}

async fn post(router: &axum::Router, path: &str, body: Value) -> Value {
    let request = Request::post(format!("/api/v1/tool-calls/{path}")).body(Body::from(body.to_string())).unwrap();
    let response = router.clone().oneshot(request).await.unwrap();
    assert_eq!(response.status(), 200);
    serde_json::from_slice(&axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap()).unwrap()
}

#[tokio::test]
async fn middleware_sees_a_call_before_the_worker_and_its_result_after() {
    let script = Script::new([999, 5].map(|cents| call("refund", json!({"cents": cents}))));
    let log = Log::default();
    let holdfast = start(with_refund(&script).middleware(Guard(log.clone()))).await;
    let router = holdfast.unguarded_router();
    let work = async {
        let job = post(&router, "claim?wait=45", json!({"agent": "a", "tools": ["refund"]})).await["items"][0].take();
        assert_eq!(job["args"], json!({"cents": 5}));
        let id = job["id"].as_str().unwrap().to_owned();
        post(&router, &format!("{id}/result"), json!({"content": "Paid to 4242."})).await;
        id
    };
    let ((codes, texts), id) = tokio::join!(results(holdfast.run("Go.")), work);
    assert_eq!(codes, [Some(PolicyDenied), None]);
    assert_eq!(texts[1], "Paid to ****.");
    assert_eq!(log.take(), [id.clone(), id]);
}

#[tokio::test]
async fn without_a_router_a_worker_tool_fails_and_says_why() {
    let script = Script::new([call("refund", json!({"cents": 5}))]);
    let (codes, texts) = results(start(with_refund(&script)).await.run("Go.")).await;
    assert_eq!(codes, [Some(Unavailable)]);
    crate::support::assert_contains(&texts[0], "router()");
}

#[tokio::test]
async fn a_closure_gets_another_id_for_each_call_even_if_the_model_repeats_its_own() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Nothing {}
    let own_id = Tool::new("id", "Gives its id.", |_: Nothing, scope: Scope| async move { Ok(scope.call_id) });
    let reply = call("id", json!({}));
    let script = Script::new([reply.clone(), reply.clone(), ModelReply::new("Done."), reply]);
    let holdfast = start(script.agent("a").tool(own_id.idempotent())).await;
    let (_, mut ids) = results(holdfast.run("Go.")).await;
    ids.extend(results(holdfast.run("Go.")).await.1);
    assert!(ids.iter().all(|id| id.len() == 36), "{ids:?}");
    assert_eq!(std::collections::BTreeSet::from_iter(ids).len(), 3);
}
