//! Reads the `WWW-Authenticate` header with which a server refuses a request.

use http_auth::ChallengeParser;

/// What a server says about the token that it wants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OAuthChallenge {
    /// The URL of the server's protected resource metadata.
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    /// Whether the token was good, but does not allow the request.
    pub lacks_scope: bool,
}

impl OAuthChallenge {
    /// A header that cannot be read gives an empty challenge, for which discovery tries the well-known paths.
    pub fn parse(header: &str) -> Self {
        let mut challenges = ChallengeParser::new(header).map_while(Result::ok);
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::default();
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        Self {
            resource_metadata: parameter("resource_metadata"),
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(Into::into).collect(),
            lacks_scope: parameter("error").is_some_and(|error| error == "insufficient_scope"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let header = r#"Basic realm="scope=\"x\"", bearer Error=insufficient_scope, scope="a b", resource_metadata="https://m.test/a,b""#;
        let expected = OAuthChallenge {
            resource_metadata: Some("https://m.test/a,b".into()),
            scopes: vec!["a".into(), "b".into()],
            lacks_scope: true,
        };
        assert_eq!(OAuthChallenge::parse(header), expected);
        assert_eq!(OAuthChallenge::parse("Bearer \"="), OAuthChallenge::default());
    }
}
