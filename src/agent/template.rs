//! Text in which `{context.NAME}` stands for a value of an execution's context. In a header, `{secret.NAME}` also stands
//! for a secret of the execution's user.
//!
//! A template is split into its parts before any value is known, and filling it only joins those parts. So a value is
//! never searched for placeholders or variables. Each use of a template decides how a value is written there.

pub(super) const PLACEHOLDER_PREFIX: &str = "{context.";
pub(super) const SECRET_PREFIX: &str = "{secret.";

/// A setting's text, split into literal text and placeholders.
#[derive(Clone, Debug, PartialEq)]
pub struct ContextTemplate(Vec<TemplatePart>);

#[derive(Clone, Debug, PartialEq)]
enum TemplatePart {
    /// Literal text.
    Text(String),
    /// The name of a context value.
    Value(String),
}

impl ContextTemplate {
    /// Finds every placeholder. All other braces are literal text.
    pub fn parse(text: &str) -> Self {
        Self::parse_known(text, |_| true)
    }

    /// Like [`Self::parse`], but a placeholder whose name is not known is literal text too.
    pub(super) fn parse_known(text: &str, is_known: impl Fn(&str) -> bool) -> Self {
        Self::split(text, PLACEHOLDER_PREFIX, is_known)
    }

    fn split(text: &str, prefix: &str, is_known: impl Fn(&str) -> bool) -> Self {
        let mut parts = Vec::new();
        let mut text_start = 0;
        for (start, _) in text.match_indices(prefix) {
            let name_start = start + prefix.len();
            let Some(name_end) = text[name_start..].find(['{', '}']).map(|length| name_start + length) else { break };
            let name = &text[name_start..name_end];
            if text[name_end..].starts_with('}') && is_known(name) {
                parts.extend([TemplatePart::Text(text[text_start..start].into()), TemplatePart::Value(name.into())]);
                text_start = name_end + 1;
            }
        }
        parts.push(TemplatePart::Text(text[text_start..].into()));
        parts.retain(|part| !matches!(part, TemplatePart::Text(text) if text.is_empty()));
        Self(parts)
    }

    /// Returns the names of the context values that the template uses.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            TemplatePart::Value(name) => Some(name.as_str()),
            TemplatePart::Text(_) => None,
        })
    }

    /// Returns the pieces of literal text.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            TemplatePart::Text(text) => Some(text.as_str()),
            TemplatePart::Value(_) => None,
        })
    }

    pub fn has_placeholders(&self) -> bool {
        self.names().next().is_some()
    }

    /// Whether the template is the placeholder of this name, and nothing else.
    pub(super) fn is_only(&self, name: &str) -> bool {
        matches!(&self.0[..], [TemplatePart::Value(only)] if only == name)
    }

    /// Replaces each piece of literal text, as when variables are expanded. The new text is literal too.
    pub fn map_texts<E>(mut self, mut replace: impl FnMut(&str) -> Result<String, E>) -> Result<Self, E> {
        for part in &mut self.0 {
            if let TemplatePart::Text(text) = part {
                *text = replace(text)?;
            }
        }
        Ok(self)
    }

    /// Returns the text, with what `value_of` gives for each placeholder's name.
    pub fn fill<E>(&self, mut value_of: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                TemplatePart::Text(text) => filled.push_str(text),
                TemplatePart::Value(name) => filled.push_str(&value_of(name)?),
            }
        }
        Ok(filled)
    }
}

/// The value of a header of a model or an MCP server. No other text can take a user's secret.
#[derive(Clone, Debug, PartialEq)]
pub struct HeaderTemplate(Vec<HeaderPart>);

#[derive(Clone, Debug, PartialEq)]
enum HeaderPart {
    WithoutSecrets(ContextTemplate),
    /// The name of a secret.
    Secret(String),
}

impl HeaderTemplate {
    pub fn parse(text: &str) -> Self {
        let parts = ContextTemplate::split(text, SECRET_PREFIX, |_| true).0.into_iter().map(|part| match part {
            TemplatePart::Text(text) => HeaderPart::WithoutSecrets(ContextTemplate::parse(&text)),
            TemplatePart::Value(name) => HeaderPart::Secret(name),
        });
        Self(parts.collect())
    }

    /// Returns the names of the secrets that the template uses.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            HeaderPart::Secret(name) => Some(name.as_str()),
            HeaderPart::WithoutSecrets(_) => None,
        })
    }

    pub fn has_placeholders(&self) -> bool {
        self.0.iter().any(|part| match part {
            HeaderPart::Secret(_) => true,
            HeaderPart::WithoutSecrets(template) => template.has_placeholders(),
        })
    }

    /// See [`ContextTemplate::map_texts`].
    pub fn map_texts<E>(self, mut replace: impl FnMut(&str) -> Result<String, E>) -> Result<Self, E> {
        let mut parts = Vec::new();
        for part in self.0 {
            parts.push(match part {
                HeaderPart::WithoutSecrets(template) => HeaderPart::WithoutSecrets(template.map_texts(&mut replace)?),
                secret @ HeaderPart::Secret(_) => secret,
            });
        }
        Ok(Self(parts))
    }

    /// Returns the text, with what `value_of` gives for each context value, and what `secret_of` gives for each secret.
    pub fn fill<E>(
        &self,
        mut value_of: impl FnMut(&str) -> Result<String, E>,
        secret_of: impl Fn(&str) -> Result<String, E>,
    ) -> Result<String, E> {
        let mut filled = String::new();
        for part in &self.0 {
            filled.push_str(&match part {
                HeaderPart::WithoutSecrets(template) => template.fill(&mut value_of)?,
                HeaderPart::Secret(name) => secret_of(name)?,
            });
        }
        Ok(filled)
    }
}
