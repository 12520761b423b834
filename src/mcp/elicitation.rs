//! Checks the questions that a server has for the user, and turns the user's decisions into answers.

use reqwest::Url;
use rmcp::model::ElicitRequestParams;
use serde_json::{Map, Value, json};

use super::redact::SecretRedactor;
use crate::core::journal::Elicitation;
use crate::core::protocol::Decision;

/// The size limit for one question, and for one answer.
const MAX_ELICITATION_BYTES: usize = 64 << 10;

/// Reads the parameters of `elicitation/create`. The error says what is wrong with them.
pub fn parse(params: Value, redactor: &SecretRedactor) -> Result<Elicitation, String> {
    if params.to_string().len() > MAX_ELICITATION_BYTES {
        return Err(format!("the request is over {} KiB", MAX_ELICITATION_BYTES >> 10));
    }
    // The library's type admits only flat forms, so a schema cannot refer to anything.
    match serde_json::from_value(redactor.without_credentials(params)) {
        Ok(ElicitRequestParams::FormElicitationParams { message, requested_schema, .. }) => {
            Ok(Elicitation::Form { message: redactor.for_log(&message), schema: json!(requested_schema) })
        }
        Ok(ElicitRequestParams::UrlElicitationParams { message, url, .. }) => {
            let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or("the request's URL does not begin with http:// or https://")?;
            Ok(Elicitation::Url { message: redactor.for_log(&message), url: url.into() })
        }
        _ => Err("the request is for neither a flat form nor a URL".into()),
    }
}

/// Returns the result that the server is sent. `schema` is that of the form, if the question has one. The error tells the user
/// what is wrong with the answer.
pub fn elicitation_result(schema: Option<&Value>, decision: &Decision) -> Result<Value, String> {
    match (decision, schema) {
        (Decision::Approve {}, None) => Ok(json!({"action": "accept"})),
        (Decision::Approve {}, Some(schema)) => accept_form(schema, Map::new()),
        (Decision::Respond { message }, Some(schema)) => accept_form(schema, parse_fields(schema, message)?),
        _ => Ok(json!({"action": "decline"})),
    }
}

/// Reads a JSON object. For a form of one field, the field's value alone will do.
fn parse_fields(schema: &Value, text: &str) -> Result<Map<String, Value>, String> {
    if text.len() > MAX_ELICITATION_BYTES {
        return Err(format!("the answer is over {} KiB", MAX_ELICITATION_BYTES >> 10));
    }
    let only_field = schema["properties"].as_object().filter(|all| all.len() == 1).and_then(|all| all.iter().next());
    match (serde_json::from_str(text), only_field) {
        (Ok(Value::Object(fields)), _) => Ok(fields),
        (Ok(value), Some((name, field))) if field["type"] != "string" => Ok(Map::from_iter([(name.clone(), value)])),
        (_, Some((name, _))) => Ok(Map::from_iter([(name.clone(), text.into())])),
        (_, None) => Err("the answer must be a JSON object with the form's fields".into()),
    }
}

fn accept_form(schema: &Value, mut content: Map<String, Value>) -> Result<Value, String> {
    if let Some(stray) = content.keys().find(|name| schema["properties"].get(name.as_str()).is_none()) {
        return Err(format!("the form has no field `{stray:.100}`"));
    }
    content.retain(|_, value| !value.is_null());
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = field.get("default").filter(|default| !default.is_null()) {
            content.entry(name.clone()).or_insert_with(|| default.clone());
        }
    }
    let validator = jsonschema::draft202012::options().should_validate_formats(true).build(schema);
    let validator = validator.map_err(|_| "the server's form is not valid, so it can only be rejected")?;
    let content = Value::Object(content);
    if let Err(error) = validator.validate(&content) {
        let field = error.instance_path().to_string();
        let place = field.strip_prefix('/').map(|name| format!("{name:.100}: ")).unwrap_or_default();
        return Err(format!("{place}{:.300}", error.to_string()));
    }
    Ok(json!({"action": "accept", "content": content}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respond(properties: &Value, text: &str) -> Result<Value, String> {
        let schema = json!({"type": "object", "properties": properties});
        elicitation_result(Some(&schema), &Decision::Respond { message: text.into() })
            .map(|mut result| result["content"].take())
    }

    #[test]
    fn an_answer_gets_the_defaults_and_must_fit_the_form() {
        let form = json!({"seats": {"type": "integer", "default": 2}, "mail": {"type": "string", "format": "email"}});
        assert_eq!(respond(&form, r#"{"mail": "a@b.test"}"#), Ok(json!({"mail": "a@b.test", "seats": 2})));
        for (text, cause) in
            [(r#"{"mail": "a"}"#, "mail: "), (r#"{"seat": 1}"#, "no field `seat`"), ("2", "JSON object")]
        {
            assert!(respond(&form, text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_form_of_one_field_takes_the_value_alone() {
        assert_eq!(respond(&json!({"code": {"type": "string"}}), "7"), Ok(json!({"code": "7"})));
        assert_eq!(respond(&json!({"count": {"type": "integer"}}), "7"), Ok(json!({"count": 7})));
    }
}
