//! The proxy that the server's own environment names, as in a company's network. It is chosen by the same rules as for
//! the server's other requests. Its URL may hold a password, so no message quotes the URL or the proxy's answers.

use std::io;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::{StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::agent::NetworkHost;
use crate::net::client::is_local_url;

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// Returns the URL of the proxy for a host, with its credentials. Returns `None` if the host is reached directly.
pub(super) fn proxy_for(host: &NetworkHost, port: u16, is_tls: bool) -> Option<Url> {
    static RULES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    choose(&RULES, &format!("{}://{host}:{port}/", if is_tls { "https" } else { "http" }))
}

fn choose(rules: &Matcher, target: &str) -> Option<Url> {
    if Url::parse(target).is_ok_and(|url| is_local_url(&url)) {
        return None;
    }
    let proxy = rules.intercept(&target.parse::<Uri>().ok()?)?;
    let mut url = Url::parse(&proxy.uri().to_string()).ok()?;
    if let Some(header) = proxy.basic_auth() {
        let credentials = BASE64_STANDARD.decode(header.as_bytes().strip_prefix(b"Basic ")?).ok()?;
        let mut parts = credentials.splitn(2, |&byte| byte == b':');
        let mut next_part = || percent_encode(parts.next().unwrap_or_default(), NON_ALPHANUMERIC).to_string();
        url.set_username(&next_part()).ok()?;
        url.set_password(Some(&next_part())).ok()?;
    }
    Some(url)
}

/// Returns the `user:password` of a proxy's URL, if it has any.
pub fn proxy_credentials(proxy: &Url) -> Option<String> {
    let credentials = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
    (credentials != ":").then(|| percent_decode_str(&credentials).decode_utf8_lossy().into_owned())
}

/// Returns the value of `Proxy-Authorization` for a proxy, if its URL has credentials.
pub fn proxy_authorization(proxy: &Url) -> Option<String> {
    proxy_credentials(proxy).map(|credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

/// Describes an answer with which the proxy turned a request down.
pub fn proxy_refusal(status: StatusCode) -> io::Error {
    let remedy = match status {
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "; check the user and password in its URL",
        _ => "",
    };
    io::Error::other(format!("the server's own proxy answered {status}{remedy}"))
}

pub(super) async fn connect(proxy: &Url) -> io::Result<TcpStream> {
    if proxy.scheme() != "http" {
        let scheme = proxy.scheme();
        let message = format!("the server's own proxy is a {scheme}:// one, and commands can use only an http:// one");
        return Err(io::Error::other(message));
    }
    let host = proxy.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let connected = TcpStream::connect((host, proxy.port().unwrap_or(80))).await;
    connected.map_err(|error| io::Error::new(error.kind(), format!("the server's own proxy does not answer: {error}")))
}

/// Asks the proxy at the other end of `stream` for a tunnel to a host.
pub(super) async fn open_tunnel(stream: &mut TcpStream, proxy: &Url, host: &NetworkHost, port: u16) -> io::Result<()> {
    let authorization = proxy_authorization(proxy).map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let authorization = authorization.unwrap_or_default();
    let request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{authorization}\r\n");
    stream.write_all(request.as_bytes()).await?;

    let not_http = || io::Error::other("the server's own proxy gave no HTTP answer");
    let mut answer = Vec::new();
    // The bytes after the answer belong to the tunnel, so none of them may be read ahead.
    while !answer.ends_with(b"\r\n\r\n") {
        if answer.len() == MAX_ANSWER_BYTES {
            return Err(not_http());
        }
        answer.push(stream.read_u8().await.map_err(|_| not_http())?);
    }
    let status = answer.split(u8::is_ascii_whitespace).nth(1).and_then(|code| StatusCode::from_bytes(code).ok());
    let status = status.ok_or_else(not_http)?;
    if status.is_success() { Ok(()) } else { Err(proxy_refusal(status)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_follows_the_scheme_and_is_never_used_for_this_machine() {
        let rules =
            Matcher::builder().https("tls.example:1").http("http://plain.example:2").no(".corp.example").build();
        let chosen = |target| choose(&rules, target).map(String::from);
        assert_eq!(chosen("https://a.example:443/").as_deref(), Some("http://tls.example:1/"));
        assert_eq!(chosen("http://a.example:80/").as_deref(), Some("http://plain.example:2/"));
        let direct =
            ["https://git.corp.example:443/", "http://localhost:5/", "https://[::1]:5/", "http://127.0.0.1:5/"];
        assert_eq!(direct.map(chosen), [None, None, None, None]);
    }

    #[test]
    fn credentials_keep_their_special_characters() {
        let credentials = |proxy: &str| {
            proxy_credentials(&choose(&Matcher::builder().all(proxy).build(), "https://a.example:443/").unwrap())
        };
        assert_eq!(credentials("http://corp%5Cann:p%40ss:%2541@proxy.example").as_deref(), Some(r"corp\ann:p@ss:%41"));
        assert_eq!(credentials("http://proxy.example"), None);
    }
}
