//! The JSON Schemas that a stored agent brings.

use super::{put, run, worker_tool};
use crate::support::*;

fn reference(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

/// Returns a recursive union, as pydantic writes it.
fn expression_schema() -> Value {
    let operand = json!({"anyOf": [reference("Sum"), reference("Product"), {"type": "integer"}]});
    let operation =
        |name| json!({"type": "object", "title": name, "properties": {"left": operand}, "required": ["left"]});
    let definitions = json!({"Sum": operation("Sum"), "Product": operation("Product")});
    json!({"type": "object", "properties": {"left": operand}, "$defs": definitions})
}

fn nested(levels: usize, leaf: Value) -> Value {
    (0..levels).fold(leaf, |inner, _| json!({"left": inner}))
}

#[test]
fn one_that_fetches_or_loops_is_refused() {
    let model = Model::new();
    let site = Site::new();
    let server = site.start();
    for (schema, cause) in [
        (json!({"$ref": model.url}), "none is fetched"),
        (json!({"$schema": model.url}), "none is fetched"),
        (json!({"properties": {"a": {"$ref": "agent.yaml"}}}), "none is fetched"),
        (json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}), "leads back to itself"),
        (json!({"$ref": "#/default", "default": {"unevaluatedProperties": false}}), "exponential time"),
        (json!({"properties": {"a": {"$id": "other"}}}), "`$id`"),
    ] {
        let mut tool = worker_tool("t");
        tool["parameters"] = schema.clone();
        for keys in [json!({"response_format": schema}), json!({"tools": [tool]})] {
            assert_contains(&put(&server, "poet", keys).assert_problem(422, "invalid_request"), cause);
        }
    }
    model.assert_not_asked();
    let named_like_keywords = json!({"properties": {"$ref": {"type": "string"}, "unevaluatedItems": {}}});
    assert_eq!(put(&server, "poet", json!({"response_format": named_like_keywords})).status, 201);
}

#[test]
fn a_recursive_union_is_validated_however_deep_the_value() {
    let mut site = Site::new();
    let shallow = call("t", nested(2, json!([])));
    let deep = call("t", nested(24, json!([])));
    let answer = |leaf: Value| say(&nested(60, leaf).to_string());
    let script =
        json!([{"when": "Go.", "replies": [shallow, deep, answer(json!(1))]}, {"replies": [answer(json!("x"))]}]);
    let server = site.script(script).start();
    let mut tool = worker_tool("t");
    tool["parameters"] = expression_schema();
    put(&server, "poet", json!({"tools": [tool], "response_format": expression_schema()})).json();
    let execution = run(&server, json!({}));
    assert_fields(&execution, json!({"status": "completed", "structured_output": nested(60, json!(1))}));
    let results = results(&server.history(&execution));
    assert_contains(text(&results[0]["content"]), "\"left\" is not valid");
    assert_contains(text(&results[1]["content"]), "they do not match the schema");
    assert_eq!(run(&server, json!({"input": "Err.", "thread_id": "other"}))["error"]["code"], "invalid_output");
}

#[test]
fn references_that_double_at_each_step_or_form_a_long_chain_are_no_burden() {
    let mut site = Site::new();
    let server = site.script(json!([{"replies": vec![say("{\"a\": 1}"); 10]}])).start();
    let doubling = (0..14).map(|step| (step.to_string(), json!({"allOf": vec![reference(step + 1); 8]})));
    let chain = (0..1000).map(|step| (step.to_string(), json!({"properties": {"b": reference(step + 1)}})));
    for (mut definitions, last, status) in
        [(Value::from_iter(doubling), "14", "failed"), (Value::from_iter(chain), "1000", "completed")]
    {
        definitions[last] = json!({"type": "string"});
        put(&server, "poet", json!({"response_format": {"properties": {"a": reference(0)}, "$defs": definitions}}))
            .json();
        assert_eq!(run(&server, json!({"thread_id": last}))["status"], status);
    }
}
