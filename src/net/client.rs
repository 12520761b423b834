//! Builds HTTP clients that follow no redirects and never send local traffic through a proxy.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Loading the certificates is the part of building a client that depends on the machine.
const ROOTS_ADVICE: &str = "install ca-certificates, or have SSL_CERT_FILE name a PEM file with no byte order mark";

/// Builds a client for requests to `url`. Call this on first use and not at start-up, because loading the system's
/// certificates takes longer than all the rest of start-up.
pub async fn http_client_for(url: &Url) -> Result<Client, String> {
    build_http_client(http_client_builder(url)).await
}

/// Returns a builder with the settings that every client for `url` needs.
pub fn http_client_builder(url: &Url) -> ClientBuilder {
    let mut builder = Client::builder()
        .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry `x-api-key` and custom headers to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true);
    if is_local_url(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder
}

/// Builds the client on a blocking thread, because building it reads the system's certificates.
pub async fn build_http_client(builder: ClientBuilder) -> Result<Client, String> {
    let failed = |cause| format!("the HTTP client could not start: {cause}");
    let built = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|error| failed(error.to_string()))?;
    built.map_err(|error| failed(format!("{}; {ROOTS_ADVICE}", root_cause(&error))))
}

/// Returns the innermost cause of an HTTP client's error. The error's own text says little, and quotes the URL.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let sources = std::iter::successors(error.source(), |error| error.source());
    sources.last().map_or_else(|| "no cause was given".to_owned(), ToString::to_string)
}

/// Returns whether the URL points at this machine.
pub fn is_local_url(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_is_local() {
        let local = |host: &str| is_local_url(&format!("http://{host}/").parse().unwrap());
        assert_eq!(["LocalHost.", "a.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"].map(local), [true; 5]);
        assert_eq!(["localhost.test", "192.0.2.1"].map(local), [false; 2]);
    }
}
