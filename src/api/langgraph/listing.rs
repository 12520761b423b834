//! What the searches and lists of this API share: paging by offset, order, and the choice of fields.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::core::protocol::{RequestError, check_limit};
use crate::engine::queries::MAX_SEARCHED_THREADS;

pub const DEFAULT_LIMIT: i64 = 10;
/// No search of threads reads further than this, and the other lists keep to the same bound.
const MAX_OFFSET: usize = MAX_SEARCHED_THREADS;

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum SortOrder {
    Asc,
    Desc,
}

/// The part of a list that a client wants.
#[derive(Clone, Copy, Debug)]
pub struct OffsetPaging {
    pub offset: usize,
    pub limit: usize,
}

impl OffsetPaging {
    pub fn new(offset: Option<usize>, limit: i64) -> Result<Self, RequestError> {
        let limit = check_limit(limit)? as usize;
        let offset = offset.unwrap_or_default();
        if offset > MAX_OFFSET {
            return Err(RequestError::invalid(format!("offset must be at most {MAX_OFFSET}, not {offset}")));
        }
        Ok(Self { offset, limit })
    }

    /// Returns the offset of the first item after this part.
    pub fn end(self) -> usize {
        self.offset + self.limit
    }
}

/// Checks the names of the fields that a search is to return. An empty list stands for all fields.
pub fn check_select(select: Option<Vec<String>>, known: &[&str]) -> Result<Vec<String>, RequestError> {
    let mut select = select.unwrap_or_default();
    if let Some(unknown) = select.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(RequestError::invalid(format!(
            "select has `{unknown:.100}`, which is not among {}",
            known.join(", ")
        )));
    }
    select.sort();
    select.dedup();
    Ok(select)
}

/// Keeps the fields that `select` names, or all fields if it is empty. `values.messages` names one field of `values`.
pub fn select_fields(mut whole: Value, select: &[String]) -> Value {
    if select.is_empty() {
        return whole;
    }
    let mut selected = json!({});
    for name in select {
        if let Some(key) = name.strip_prefix("values.") {
            if let Some(value) = whole.get_mut("values").and_then(|values| values.as_object_mut()?.remove(key)) {
                selected["values"][key] = value;
            }
        } else if let Some(value) = whole.get(name) {
            selected[name] = value.clone();
        }
    }
    selected
}

/// Responds with a JSON list that is written one item at a time.
pub fn streamed_list(items: impl Stream<Item = Result<Value, RequestError>> + Send + 'static) -> Response {
    let members = items.enumerate().map(|(index, item)| {
        let separator = if index == 0 { "" } else { "," };
        item.map(|item| format!("{separator}{item}"))
    });
    let literal = |text: &str| stream::iter([Ok(text.to_owned())]);
    let list = Body::from_stream(literal("[").chain(members).chain(literal("]")));
    ([(header::CONTENT_TYPE, "application/json")], list).into_response()
}
