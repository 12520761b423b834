//! The headers with which a service acts for a user, and states that user's groups and trusted context.

use axum::http::HeaderMap;
use percent_encoding::percent_decode;

use crate::auth::ApiKeys;
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, TrustedNames, UserAttributes, UserRole};

/// The user's name. It is percent-encoded, because a header cannot carry every name.
pub const ACTING_USER_HEADER: &str = "X-Holdfast-User";
/// The user's groups, each percent-encoded, with commas between them.
pub const GROUPS_HEADER: &str = "X-Holdfast-Groups";
/// The user's trusted context, as a JSON object.
pub const CONTEXT_HEADER: &str = "X-Holdfast-Context";

/// Returns the user whom the `caller` acts for, which is the caller itself unless the headers name another.
///
/// If the caller states groups or a context, the user has only what is stated. Otherwise the user has what the user's own
/// keys have.
pub fn acting_user(
    caller: Owner,
    headers: &HeaderMap,
    keys: &ApiKeys,
    trusted_names: &TrustedNames,
) -> Result<Owner, RequestError> {
    let groups = only_value(headers, GROUPS_HEADER)?;
    let context = only_value(headers, CONTEXT_HEADER)?;
    let states_attributes = groups.is_some() || context.is_some();
    let Some(name) = only_value(headers, ACTING_USER_HEADER)? else {
        return if states_attributes { Err(refuse_without_user(&caller)) } else { Ok(caller) };
    };
    let user = caller.acting_for(&decode_name(ACTING_USER_HEADER, name)?)?;
    if !states_attributes {
        let attributes = keys.attributes_of(user.as_str());
        return Ok(user.with_attributes(attributes));
    }
    let groups = groups.unwrap_or_default().split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    let groups = groups.filter(|group| !group.is_empty()).map(|group| decode_name(GROUPS_HEADER, group));
    let context = context.map(parse_context).transpose()?.unwrap_or_default();
    let attributes = UserAttributes::new(groups.collect::<Result<_, _>>()?, context).map_err(RequestError::invalid)?;
    // Any user could claim a name that the server does not know as trusted. The nameless user has no such neighbours.
    if caller.name().is_some()
        && let Some(name) = attributes.context().keys().find(|name| !trusted_names.contains(name))
    {
        return Err(RequestError::invalid(format!(
            "{CONTEXT_HEADER}: `{name:.100}` is not a name that this server trusts; add it to trusted_context"
        )));
    }
    Ok(user.with_stated_attributes(attributes))
}

fn refuse_without_user(caller: &Owner) -> RequestError {
    if caller.role() == UserRole::Service || caller.name().is_none() {
        return RequestError::invalid(format!("{GROUPS_HEADER} and {CONTEXT_HEADER} need {ACTING_USER_HEADER}"));
    }
    RequestError::new(ErrorCode::Forbidden, "only the role `service` may state a user's groups or trusted context")
}

/// A second value may be one that a browser sent and a back end passed on, so it is refused.
fn only_value<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a [u8]>, RequestError> {
    let mut values = headers.get_all(name).iter();
    let first = values.next();
    if values.next().is_some() {
        return Err(RequestError::invalid(format!("the request has {name} twice; send it once")));
    }
    Ok(first.map(|value| value.as_bytes()))
}

fn decode_name(header: &str, encoded: &[u8]) -> Result<String, RequestError> {
    let name = percent_decode(encoded).decode_utf8();
    name.map(Into::into).map_err(|_| RequestError::invalid(format!("{header} must be percent-encoded UTF-8")))
}

fn parse_context(json: &[u8]) -> Result<Metadata, RequestError> {
    serde_json::from_slice(json).map_err(|_| {
        RequestError::invalid(format!(r#"{CONTEXT_HEADER} must be a JSON object, such as {{"tenant": "acme"}}"#))
    })
}
