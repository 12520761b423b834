//! Turns the headers and keys in an agent's settings into header values, and collects the secrets that they contain.
//!
//! No error from this module quotes a header's value, because the value may contain a key.

use reqwest::header::{HeaderName, HeaderValue};

use crate::agent::BadSetting;

/// The length of the shortest secret that is redacted. A shorter value is a placeholder such as `x`, and redacting it
/// would garble every message.
pub const MIN_SECRET_BYTES: usize = 4;

/// A header whose name contains one of these words has a secret value, even if the value is written out in the
/// settings.
const SECRET_NAME_WORDS: &[&str] = &["auth", "key", "token", "secret", "password", "cookie"];

/// A function that reads an environment variable. Tests pass their own function in place of the real environment.
pub type EnvLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads one entry of a `headers` setting, and adds any secrets in its value to `secrets`.
///
/// `reserved` lists the headers that the HTTP client sets itself, which the setting must not name.
pub fn configured_header(
    name: &str,
    template: &str,
    reserved: &[&str],
    env: EnvLookup<'_>,
    secrets: &mut Vec<String>,
) -> Result<(HeaderName, HeaderValue), BadSetting> {
    let bad_setting = |message| BadSetting::new(format!("headers.{name}"), message);
    let header = HeaderName::try_from(name).map_err(|_| bad_setting("this is not a valid header name".into()))?;
    if reserved.contains(&header.as_str()) {
        return Err(bad_setting("this header belongs to the HTTP client; remove it".into()));
    }
    let value = expand_header_variables(template, env, secrets).map_err(bad_setting)?;
    if is_secret_name(name) {
        // The secret is the last word, because a server that is sent `Bearer abc` may quote only `abc`.
        secrets.extend(value.split_whitespace().last().map(str::to_owned));
    }
    let value =
        sensitive_header_value(&value).ok_or_else(|| bad_setting("the value holds a control character".into()))?;
    Ok((header, value))
}

/// Returns the message for a key variable that is not set.
pub fn missing_key_message(variable: &str) -> String {
    // A name with other characters may be the key itself, pasted in the wrong place, so it is not quoted.
    if variable.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
        format!("{variable} is not set; export it with the API key, or name another variable here")
    } else {
        "no such variable is set; give the name of the variable that holds the key, not the key".to_owned()
    }
}

/// Replaces each `${NAME}` with the value of that variable, and adds the value to `secrets`.
pub fn expand_header_variables(
    template: &str,
    env: EnvLookup<'_>,
    secrets: &mut Vec<String>,
) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or("a ${ is never closed with }")?;
        let value = env(name).ok_or_else(|| format!("{name} is not set; export it, or remove the header"))?;
        expanded.extend([before, &value]);
        secrets.push(value);
        rest = after;
    }
    Ok(expanded + rest)
}

/// Returns whether the name of a header, a query parameter or a variable suggests that its value is a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAME_WORDS.iter().any(|word| name.contains(word))
}

/// Returns a header value that is marked as sensitive, or `None` if a header cannot hold the text.
pub fn sensitive_header_value(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}
