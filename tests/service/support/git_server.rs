//! A git server over TLS on loopback. It demands a token as the Basic password, and takes pushes.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tempfile::TempDir;

use super::TestAuthority;

/// Serves one repository, whose branch is `main`.
pub struct GitServer {
    /// `localhost:PORT`, for `sandbox.network` and for a secret's `hosts`.
    pub host: String,
    /// The repository's `https` URL.
    pub url: String,
    folder: TempDir,
}

#[derive(Clone)]
struct GitBackend {
    root: PathBuf,
    token: String,
}

impl GitServer {
    /// Starts a server whose repository has one commit of `files`, each of which is a path and its content.
    pub fn start(authority: &TestAuthority, token: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("source");
        git(folder.path(), &["init", "--initial-branch=main", "source"]);
        for (path, content) in files {
            std::fs::create_dir_all(source.join(path).parent().unwrap()).unwrap();
            std::fs::write(source.join(path), content).unwrap();
        }
        git(&source, &["add", "."]);
        git(&source, &["-c", "user.name=Ann", "-c", "user.email=ann@example.com", "commit", "-m", "Begin"]);
        git(folder.path(), &["clone", "--bare", "source", "app.git"]);

        let backend = GitBackend { root: folder.path().into(), token: token.into() };
        let port = authority.serve("localhost", axum::Router::new().fallback(answer).with_state(backend));
        Self { host: format!("localhost:{port}"), url: format!("https://localhost:{port}/app.git"), folder }
    }

    /// Runs git in the served repository, and returns its output.
    pub fn git(&self, args: &[&str]) -> String {
        git(&self.folder.path().join("app.git"), args)
    }
}

fn git_command() -> Command {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", "/usr/bin:/bin").env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn git(folder: &Path, args: &[&str]) -> String {
    let output = git_command().args(args).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `git http-backend` as a CGI program.
async fn answer(State(backend): State<GitBackend>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let header = |name: &str| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let credentials = header("authorization").strip_prefix("Basic ").and_then(|text| BASE64_STANDARD.decode(text).ok());
    if !credentials.is_some_and(|credentials| credentials.ends_with(format!(":{}", backend.token).as_bytes())) {
        return Response::builder().status(401).header("www-authenticate", "Basic").body(Body::empty()).unwrap();
    }

    let mut input = tempfile::tempfile().unwrap();
    input.write_all(&body).unwrap();
    input.rewind().unwrap();
    let mut command = git_command();
    command.arg("http-backend").stdin(input).env("GIT_PROJECT_ROOT", &backend.root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "agent"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut output = tokio::process::Command::from(command).output().await.unwrap().stdout;

    let content = output.split_off(output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let mut response = Response::builder();
    for (name, value) in std::str::from_utf8(&output).unwrap().lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(content.into()).unwrap()
}
