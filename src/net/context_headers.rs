//! The configured headers whose values depend on an execution's context.

use reqwest::header::{HeaderName, HeaderValue};

use super::headers::{is_secret_name, sensitive_header_value};
use crate::agent::{ContextTemplate, ExecutionContext, header_value};

/// The headers of one model or MCP server that have placeholders. Their variables have been expanded.
#[derive(Clone, Default)]
pub struct ContextHeaders(Vec<(HeaderName, ContextTemplate)>);

/// The values of [`ContextHeaders`] for one context.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct FilledHeaders {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The context values that no message may quote.
    pub secrets: Vec<String>,
}

impl ContextHeaders {
    /// Adds the header if `text` has placeholders. `expand` replaces the variables in the text around them.
    pub fn add_if_templated(
        &mut self,
        name: &HeaderName,
        text: &str,
        expand: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<bool, String> {
        let template = ContextTemplate::parse(text);
        if !template.has_placeholders() {
            return Ok(false);
        }
        let template = template.map_texts(expand)?;
        let literal_text = template.fill(|_| Ok::<_, String>(String::new()))?;
        sensitive_header_value(&literal_text).ok_or("the value holds a control character")?;
        self.0.push((name.clone(), template));
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The error names the context value that is missing or bad.
    pub fn fill(&self, context: &ExecutionContext) -> Result<FilledHeaders, String> {
        let mut filled = FilledHeaders::default();
        for (name, template) in &self.0 {
            let text = template.fill(|value_name| {
                let value = header_value(value_name, context)?;
                if is_secret_name(name.as_str()) {
                    // A server that is sent `Bearer abc` may quote only `abc`.
                    filled.secrets.extend(value.split_whitespace().last().map(str::to_owned));
                }
                Ok::<_, String>(value)
            })?;
            let value = sensitive_header_value(&text).ok_or_else(|| format!("the header {name} has a bad value"))?;
            filled.headers.push((name.clone(), value));
        }
        Ok(filled)
    }
}
