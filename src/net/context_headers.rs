//! The configured headers whose values depend on an execution: on its context, or on its user's secrets.

use reqwest::header::{HeaderName, HeaderValue};

use super::headers::{is_secret_name, sensitive_header_value};
use crate::agent::{ExecutionContext, HeaderTemplate, header_value};
use crate::secret_values::UserSecrets;

/// The headers of one model or MCP server that have placeholders. Their variables have been expanded.
#[derive(Clone, Default)]
pub struct ContextHeaders(Vec<(HeaderName, HeaderTemplate)>);

/// The values of [`ContextHeaders`] for one execution. Those of two users differ if they hold any secret of a user's.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct FilledHeaders {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The context values that no message may quote.
    pub secrets: Vec<String>,
    /// The user's secrets that the headers hold.
    pub user_secrets: UserSecrets,
}

impl ContextHeaders {
    /// Adds the header if `text` has placeholders. `expand` replaces the variables in the text around them.
    pub fn add_if_templated(
        &mut self,
        name: &HeaderName,
        text: &str,
        expand: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<bool, String> {
        let template = HeaderTemplate::parse(text);
        if !template.has_placeholders() {
            return Ok(false);
        }
        let template = template.map_texts(expand)?;
        let literal_text = template.fill(|_| Ok::<_, String>(String::new()), |_| Ok(String::new()))?;
        sensitive_header_value(&literal_text).ok_or("the value holds a control character")?;
        self.0.push((name.clone(), template));
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The error names the context value that is missing or bad, or the secret that is missing.
    pub fn fill(&self, context: &ExecutionContext, user_secrets: &UserSecrets) -> Result<FilledHeaders, String> {
        let is_used = |name: &str| self.0.iter().any(|(_, template)| template.secret_names().any(|used| used == name));
        let mut filled = FilledHeaders { user_secrets: user_secrets.only(is_used), ..FilledHeaders::default() };
        for (name, template) in &self.0 {
            let value_of = |value_name: &str| {
                let value = header_value(value_name, context)?;
                if is_secret_name(name.as_str()) {
                    // A server that is sent `Bearer abc` may quote only `abc`.
                    filled.secrets.extend(value.split_whitespace().last().map(str::to_owned));
                }
                Ok::<_, String>(value)
            };
            let text = template.fill(value_of, |secret| user_secrets.expose(secret).map(String::from))?;
            let value = sensitive_header_value(&text).ok_or_else(|| format!("the header {name} has a bad value"))?;
            filled.headers.push((name.clone(), value));
        }
        Ok(filled)
    }
}
