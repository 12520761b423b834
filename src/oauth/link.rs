//! Reads the parameters of a link at which a user signs in.

use reqwest::Url;

/// The parameters of an authorization request that are needed again when the browser comes back.
pub struct SignInLink {
    pub state: String,
    pub scopes: Vec<String>,
    pub redirect_uri: String,
    pub code_challenge: String,
}

impl SignInLink {
    pub fn parse(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        // The endpoint may have parameters of its own, which come before the client's.
        let parameter = |name: &str| url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value);
        Some(Self {
            state: parameter("state")?.into(),
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(Into::into).collect(),
            redirect_uri: parameter("redirect_uri")?.into(),
            code_challenge: parameter("code_challenge")?.into(),
        })
    }

    /// The comparison takes the same time wherever the texts differ.
    pub fn has_state(&self, state: &str) -> bool {
        blake3::hash(self.state.as_bytes()) == blake3::hash(state.as_bytes())
    }
}
