//! The messages and files that a caller sends, before they are checked. Schedules store messages in this form.

use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ToolArgs;

/// Text, or something with more structure.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum TextOr<T> {
    Text(String),
    Other(T),
}

// This is written by hand, because a derived untagged enum reports every mistake as "did not match any variant".
impl<'de, T: Deserialize<'de> + DescribedInErrors> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + DescribedInErrors> de::Visitor<'de> for TextOrVisitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "text or {}", T::DESCRIPTION)
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Other)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields)).map(TextOr::Other)
            }
        }

        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

/// Says what a caller may send in place of text, for an error message.
pub trait DescribedInErrors {
    const DESCRIPTION: &str;
}

impl DescribedInErrors for Vec<InputMessage> {
    const DESCRIPTION: &str = "a list of {role, content}";
}

impl DescribedInErrors for Vec<InputBlock> {
    const DESCRIPTION: &str = "a list of blocks";
}

impl DescribedInErrors for Binary {
    const DESCRIPTION: &str = r#"{"base64": ...}"#;
}

/// A message. Calls and their results are history from elsewhere: no call in an input is run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InputMessage {
    pub role: InputRole,
    #[schema(inline)]
    pub content: TextOr<Vec<InputBlock>>,
    pub id: Option<String>,
    /// The calls that an assistant's message made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<InputCall>,
    /// The call that a tool's message answers. It is one of the last assistant's message before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// How that call ended. The default is `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<InputStatus>,
}

impl InputMessage {
    /// Returns a message with no id, no calls and no result.
    pub fn new(role: InputRole, content: TextOr<Vec<InputBlock>>) -> Self {
        Self { role, content, id: None, tool_calls: Vec::new(), tool_call_id: None, status: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InputCall {
    pub id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub args: ToolArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputStatus {
    Ok,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputRole {
    User,
    Assistant,
    Tool,
}

/// `data` is base64. What it holds is told from its bytes, whatever `media_type` says.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputBlock {
    Text {
        text: String,
    },
    /// A PNG, JPEG, GIF or WebP image.
    Image {
        #[serde(alias = "base64")]
        data: String,
        media_type: Option<String>,
    },
    /// An image as a `data:` URL.
    ImageUrl {
        image_url: ImageUrl,
    },
    /// A PDF.
    #[serde(alias = "pdf")]
    File {
        #[serde(alias = "base64")]
        data: String,
        media_type: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageUrl {
    pub url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    pub base64: String,
}

impl Binary {
    pub fn encode(bytes: &[u8]) -> Self {
        Self { base64: BASE64_STANDARD.encode(bytes) }
    }
}
