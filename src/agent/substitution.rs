//! How a context value is written into a prompt, a header or a git source, so that it stays text there.
//!
//! No error from this module quotes a value, because a value may be a token.

use std::convert::Infallible;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde_json::Value;

use super::context::{ExecutionContext, is_known_name};
use super::definition::AgentDefinition;
use super::seed::{GitSource, WorkspaceSource};
use super::template::ContextTemplate;
use super::tool_definition::McpTransport;

/// The longest value in a header, a git URL or a ref. It leaves room for a large JWT.
const MAX_VALUE_BYTES: usize = 8192;
/// Besides these, all that is not ASCII is encoded. With `%` among them, two values never give the same header.
const ENCODED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%');
const ENCODED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl AgentDefinition {
    /// Returns `system_prompt` with the context's values in it.
    pub fn system_prompt_for(&self, context: &ExecutionContext) -> Option<String> {
        let Ok(prompt) = self.prompt_template()?.fill(|name| Ok::<_, Infallible>(prompt_value(context.get(name))));
        Some(prompt)
    }

    /// Refuses a context that cannot fill the headers and the git source of this agent. Subagents are not checked.
    pub fn check_context_values(&self, context: &ExecutionContext) -> Result<(), String> {
        for template in self.header_templates() {
            template.names().try_for_each(|name| header_value(name, context).map(drop))?;
        }
        self.git_source().map_or(Ok(()), |source| source.resolve(context).map(drop))
    }

    /// Whether this agent's prompt, headers or git source has a placeholder of this name. Subagents are not searched.
    pub fn substitutes(&self, name: &str) -> bool {
        let git_texts = self.git_source().into_iter().flat_map(|source| source.reference.iter().chain([&source.url]));
        let git_templates = git_texts.map(|text| ContextTemplate::parse(text));
        let mut templates = self.header_templates().chain(git_templates).chain(self.prompt_template());
        templates.any(|template| template.names().any(|used| used == name))
    }

    fn prompt_template(&self) -> Option<ContextTemplate> {
        let is_known = |name: &str| is_known_name(self.context_schema.as_ref(), name);
        Some(ContextTemplate::parse_known(self.system_prompt.as_ref()?, is_known))
    }

    fn header_templates(&self) -> impl Iterator<Item = ContextTemplate> {
        let models = std::iter::successors(Some(&self.model), |model| model.fallback.as_deref());
        let of_servers = self.mcp_servers.iter().filter_map(|server| match &server.transport {
            McpTransport::Http { headers, .. } => Some(headers),
            McpTransport::Stdio { .. } => None,
        });
        let texts = models.map(|model| &model.headers).chain(of_servers).flat_map(|headers| headers.values());
        texts.map(|text| ContextTemplate::parse(text))
    }

    fn git_source(&self) -> Option<&GitSource> {
        match &self.seed.source {
            Some(WorkspaceSource::Git(source)) => Some(source),
            Some(WorkspaceSource::Folder(_)) | None => None,
        }
    }
}

impl GitSource {
    /// Returns the source with the context's values in its URL and its ref.
    pub fn resolve(&self, context: &ExecutionContext) -> Result<Self, String> {
        let reference = self.reference.as_ref().map(|text| git_reference(&ContextTemplate::parse(text), context));
        Ok(Self { url: git_url(&ContextTemplate::parse(&self.url), context)?, reference: reference.transpose()? })
    }
}

/// Returns a context value as it is written in a header.
pub fn header_value(name: &str, context: &ExecutionContext) -> Result<String, String> {
    Ok(utf8_percent_encode(&single_line(name, context, "a header")?, ENCODED_IN_HEADERS).to_string())
}

/// An absent value is empty, and a value that is not text is its JSON. A line break is spelled out, as `\n`.
fn prompt_value(value: Option<&Value>) -> String {
    let text = match value {
        None | Some(Value::Null) => return String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    let mut line = String::new();
    for character in text.chars() {
        if character != '\t' && is_control_or_line_break(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

fn is_control_or_line_break(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}')
}

/// Returns a value that names something, as a tenant or a branch does. `place` says where it goes.
fn single_line(name: &str, context: &ExecutionContext, place: &str) -> Result<String, String> {
    let text = match context.get(name) {
        Some(Value::String(text)) if !text.is_empty() => text.clone(),
        Some(value @ (Value::Number(_) | Value::Bool(_))) => value.to_string(),
        _ => {
            return Err(format!(
                "context.{name} is needed for {place}, as text that is not empty, a number or a boolean"
            ));
        }
    };
    let fault = if text.len() > MAX_VALUE_BYTES {
        format!("be longer than {MAX_VALUE_BYTES} bytes")
    } else if text.contains(is_control_or_line_break) {
        "hold a line break or a control character".into()
    } else if text.trim() != text {
        // A server trims a header, so it would take ` ann` for `ann`.
        "begin or end with a space".into()
    } else {
        return Ok(text);
    };
    Err(format!("context.{name} goes into {place}, so it cannot {fault}"))
}

/// Returns the template's text with `sample` for each value, to check what the operator has written around the values.
pub(super) fn with_sample(template: &ContextTemplate, sample: &str) -> String {
    let Ok(text) = template.fill(|_| Ok::<_, Infallible>(sample.to_owned()));
    text
}

/// The reader has checked that each placeholder is in the URL's path.
fn git_url(template: &ContextTemplate, context: &ExecutionContext) -> Result<String, String> {
    let url = template.fill(|name| {
        let text = single_line(name, context, "workspace.git")?;
        // Some servers decode a path before they split it, or do so twice, so encoding these would not be enough.
        if text.contains(['/', '\\', '%']) || text.contains("..") || text == "." {
            return Err(format!(
                "context.{name} goes into one segment of the path of workspace.git, so it cannot be `.`, or hold `..`, \
                 `/`, `\\` or `%`"
            ));
        }
        Ok(utf8_percent_encode(&text, ENCODED_IN_URLS).to_string())
    })?;
    Url::parse(&url).map(Into::into).map_err(|error| format!("the context gives workspace.git a bad URL: {error}"))
}

fn git_reference(template: &ContextTemplate, context: &ExecutionContext) -> Result<String, String> {
    let reference = template.fill(|name| single_line(name, context, "workspace.ref"))?;
    if !template.has_placeholders() || is_ref_name(&reference) {
        return Ok(reference);
    }
    let names: Vec<_> = template.names().map(|name| format!("context.{name}")).collect();
    Err(format!("{} must make workspace.ref a branch, a tag or a commit, such as main", names.join(" and ")))
}

/// Whether git would take the text for the name of a ref, and not for an option, a refspec, a pattern or a range.
pub(super) fn is_ref_name(text: &str) -> bool {
    let is_special = |letter: char| letter.is_whitespace() || letter.is_control() || r"~^:?*[\".contains(letter);
    let is_bad_component = |name: &str| name.is_empty() || name.starts_with('.') || name.ends_with(".lock");
    !(text.starts_with(['-', '+'])
        || text.ends_with('.')
        || text == "@"
        || text.contains(is_special)
        || text.contains("..")
        || text.contains("@{")
        || text.split('/').any(is_bad_component))
}
