//! Generates the OpenAPI document from the handlers, and adds what all routes have in common: security and errors.

use utoipa::OpenApi;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::plain_schemas;
use super::route_table::documented_routes;
use crate::api::http::access::{API_KEY_HEADER, PUBLIC_PATHS};
use crate::api::http::acting_user::ACTING_USER_HEADER;
use crate::api::http::problem::{self, Problem};
use crate::core::protocol::{Event, ExecutionId, ExecutionStatus, ThreadId};

#[derive(OpenApi)]
#[openapi(info(title = "Holdfast"), components(schemas(Problem, Event, ExecutionId, ExecutionStatus, ThreadId)))]
struct BaseOpenApiDocument;

const DESCRIPTION: &str = "Runs deep agents. Later versions may add fields, event types and error codes.";

pub fn document() -> serde_json::Value {
    let mut document = serde_json::json!(derived_document());
    plain_schemas::simplify(&mut document);
    document
}

fn derived_document() -> openapi::OpenApi {
    let mut document = BaseOpenApiDocument::openapi().merge_from(documented_routes().into_openapi());
    document.info.description = Some(format!(
        "{DESCRIPTION} With a key that has the role `service`, the header {ACTING_USER_HEADER} names the user to act for."
    ));
    let schemes = [
        ("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer))),
        ("api_key", SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new(API_KEY_HEADER)))),
    ];
    document.security = Some(schemes.iter().map(|(name, _)| SecurityRequirement::new(*name, [""; 0])).collect());
    document.components.get_or_insert_default().add_security_schemes_from_iter(schemes);
    let problem = ResponseBuilder::new()
        .description("What went wrong")
        .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
            operation.security = PUBLIC_PATHS.contains(&path.as_str()).then(Vec::new);
        }
        // OpenAPI has no wildcard parameters, so axum's `{*path}` becomes `{path}`.
        document.paths.paths.insert(path.replace("{*", "{"), item);
    }
    document
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_schema_of_a_start_accepts_text_and_messages() {
        let schema =
            json!({"$ref": "#/components/schemas/StartRequest", "components": super::document()["components"]});
        let validator = jsonschema::validator_for(&schema).unwrap();
        let inputs = [json!("Hello."), json!([{"role": "user", "content": "Hello."}]), json!({})];
        let accepts = |input| validator.is_valid(&json!({"input": input, "files": {"a.txt": "text"}}));
        assert_eq!(inputs.map(accepts), [true, true, false]);
    }

    #[test]
    fn the_committed_document_is_current() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/holdfast.json");
        let current = serde_json::to_string_pretty(&super::document()).unwrap() + "\n";
        if std::env::var_os("UPDATE_OPENAPI").is_some() {
            std::fs::write(file, &current).unwrap();
        }
        let committed = std::fs::read_to_string(file).unwrap();
        assert!(committed == current, "the API has changed: run UPDATE_OPENAPI=1 cargo test openapi");
    }
}
