//! What an MCP server needs from the thread's owner: a sign-in, or the answer to an elicitation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::core::protocol::DecisionKind;

/// A request that only the thread's owner may answer. It holds no token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserRequest {
    /// The user must sign in at `url`.
    SignIn {
        server: String,
        /// The id under which the user's tokens for this server are kept.
        id: String,
        url: String,
    },
    /// The server asks for input during a call.
    Elicitation { server: String, elicitation: Elicitation, delivery: AnswerDelivery },
}

/// One question of a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Elicitation {
    /// The user fills in a form, whose fields `schema` describes.
    Form { message: String, schema: Value },
    /// The user visits a page.
    Url { message: String, url: String },
}

/// How the answer to an elicitation reaches the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerDelivery {
    /// The call is still open on some node, which looks for the answer under this id.
    HeldCall { id: Uuid },
    /// The server has set the call aside, and wants it again with the answers.
    NextRound(CallRound),
    /// The server has refused the call until the user has visited some pages. These are the pages after this one.
    AfterVisits { later: Vec<Elicitation> },
}

/// The questions with which a server has ended one round of a call. They are put to the user one at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRound {
    /// The server's key for the question that is being asked.
    pub key: String,
    /// The questions after this one, by their keys.
    pub later: BTreeMap<String, Elicitation>,
    /// The answers to the questions before this one, by their keys.
    pub answers: BTreeMap<String, Value>,
    /// The server's own note of how far the call has got.
    pub state: Option<String>,
}

impl UserRequest {
    pub fn server(&self) -> &str {
        match self {
            Self::SignIn { server, .. } | Self::Elicitation { server, .. } => server,
        }
    }

    pub fn is_sign_in(&self) -> bool {
        matches!(self, Self::SignIn { .. })
    }

    /// Returns the page that the user is asked to open.
    pub fn url(&self) -> Option<&str> {
        match self {
            Self::SignIn { url, .. } | Self::Elicitation { elicitation: Elicitation::Url { url, .. }, .. } => Some(url),
            Self::Elicitation { .. } => None,
        }
    }

    /// Returns the schema of the form that the user is asked to fill in.
    pub fn schema(&self) -> Option<&Value> {
        match self {
            Self::Elicitation { elicitation: Elicitation::Form { schema, .. }, .. } => Some(schema),
            _ => None,
        }
    }

    /// Returns the sentence that the user is shown.
    pub fn message(&self) -> String {
        match self {
            Self::SignIn { server, .. } => format!("Sign in to {server}, so that the agent can use it for you."),
            Self::Elicitation { elicitation, .. } => {
                let (Elicitation::Form { message, .. } | Elicitation::Url { message, .. }) = elicitation;
                message.clone()
            }
        }
    }

    pub fn allowed_decisions(&self) -> Vec<DecisionKind> {
        let mut allowed = vec![DecisionKind::Approve, DecisionKind::Reject];
        allowed.extend(self.schema().map(|_| DecisionKind::Respond));
        allowed
    }
}
