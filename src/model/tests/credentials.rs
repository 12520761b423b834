//! Tests of renewable credentials. One mock server acts as the model's server and as every service that issues
//! credentials.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures_util::future::join_all;

use super::mock_provider::{MockProvider, ReceivedRequest, error_response, send_greeting};
use super::*;

fn config_with_command(script: &str) -> String {
    json!({"provider": "openai", "name": "m", "base_url": "$URL", "api_key_command": ["sh", "-c", script]}).to_string()
}

fn command_runs(mock: &MockProvider) -> usize {
    std::fs::read_to_string(mock.folder.path().join("runs")).unwrap().lines().count()
}

/// Starts a server that accepts only `key-N`, where N is the value of the returned counter.
async fn server_with_a_changing_key() -> (MockProvider, Arc<AtomicU32>) {
    let generation = Arc::new(AtomicU32::new(1));
    let current = Arc::clone(&generation);
    let mock = MockProvider::start(move |request| match request.header("authorization") {
        sent if sent == format!("Bearer key-{}", current.load(SeqCst)) => request.reply(),
        sent => error_response(401, &format!("{sent} has expired")),
    });
    (mock.await, generation)
}

#[tokio::test]
async fn a_command_runs_once_for_many_requests_and_once_more_when_its_key_is_refused() {
    let (mock, generation) = server_with_a_changing_key().await;
    let model = mock.model(&config_with_command("echo run >> runs; cat key"), &[]);
    for round in 1..=2 {
        generation.store(round, SeqCst);
        mock.write("key", &format!("\u{feff}key-{round}\r\n"));
        let answers = join_all((0..20).map(|_| send_greeting(&model))).await;
        assert_eq!(answers, vec![Ok("ok".to_owned()); 20]);
        assert_eq!(command_runs(&mock), round as usize);
    }

    generation.store(3, SeqCst);
    let asked_before = mock.count("/completions");
    assert_eq!(send_greeting(&model).await.unwrap_err(), "openai:m: HTTP 401: Bearer [redacted] has expired");
    assert_eq!(mock.count("/completions"), asked_before + 1, "the same key was sent twice");
}

#[tokio::test]
async fn a_token_that_states_its_expiry_is_fetched_again_before_it_is_refused() {
    for (seconds_left, expected_runs) in [(3600, 1), (0, 2)] {
        let mock = MockProvider::start(ReceivedRequest::reply).await;
        let claims = json!({"exp": jiff::Timestamp::now().as_second() + seconds_left});
        mock.write("key", &format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string())));
        let model = mock.model(&config_with_command("echo run >> runs; cat key"), &[]);
        send_greeting(&model).await.unwrap();
        send_greeting(&model).await.unwrap();
        assert_eq!(command_runs(&mock), expected_runs);
    }
}

#[tokio::test]
async fn a_command_that_fails_is_explained_without_its_key() {
    let mock = MockProvider::start(ReceivedRequest::reply).await;
    let cases = [
        ("echo Log in again. >&2; exit 3", "`sh` failed (exit status: 3): Log in again."),
        ("echo a-hidden; echo bad a-hidden >&2; exit 1", "`sh` failed (exit status: 1): bad [redacted]"),
        ("echo + KEY=sk-hidden-0123 >&2; exit 1", "`sh` failed (exit status: 1): + [redacted]"),
        ("true", "the command printed nothing; it must print the key"),
        ("echo Your key: hidden", "the command printed more than one word; it must print only the key"),
        ("yes hidden", "`sh` printed more than 64 KiB"),
    ];
    for (script, cause) in cases {
        let failure = ask(&mock.model(&config_with_command(script), &[]), &[user("hi")]).await.unwrap_err();
        assert_eq!((failure.message, failure.retryable), (format!("openai:m: api_key_command: {cause}"), false));
    }
    let absent = mock.model("{provider: openai, name: m, base_url: '$URL', api_key_command: [./absent]}", &[]);
    assert!(
        send_greeting(&absent).await.unwrap_err().starts_with("openai:m: api_key_command: `absent` could not be run")
    );
    assert_eq!(mock.count(""), 0);
}

#[tokio::test]
async fn a_command_gets_its_arguments_as_they_are() {
    let mock = MockProvider::start(ReceivedRequest::reply).await;
    let yaml = "{provider: openai, name: m, base_url: '$URL', api_key_command: [echo, '$HOME;*']}";
    send_greeting(&mock.model(yaml, &[])).await.unwrap();
    assert_eq!(mock.last().header("authorization"), "Bearer $HOME;*");
}

const BEDROCK: &str = "bedrock:us.anthropic.claude-opus-5-5";
const AWS_VARIABLES: [(&str, &str); 2] = [("BEDROCK_BASE_URL", "$URL"), ("AWS_DEFAULT_REGION", "eu-west-1")];

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Works out the request's `Authorization` from AWS's description of Signature Version 4.
fn expected_authorization(request: &ReceivedRequest, generation: u32) -> String {
    let sha256 = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes));
    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signed = "anthropic-version;content-type;host;x-amz-content-sha256;x-amz-date;x-amz-security-token";
    let headers: String = signed.split(';').map(|name| format!("{name}:{}\n", request.header(name))).collect();
    let canonical = format!("POST\n{}\n\n{headers}\n{signed}\n{}", request.uri.path(), sha256(&request.bytes));
    let time = request.header("x-amz-date");
    let scope = format!("{}/eu-west-1/bedrock/aws4_request", time.get(..8).unwrap_or_default());
    let key = scope.split('/').fold(format!("AWS4secret-{generation}").into_bytes(), mac);
    let signature = hex(mac(key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(canonical.as_bytes()))));
    format!("AWS4-HMAC-SHA256 Credential=ID{generation}/{scope}, SignedHeaders={signed}, Signature={signature}")
}

/// Starts a mock of Bedrock, STS, a container's endpoint and the instance metadata service. It accepts only the latest
/// credentials.
async fn mock_aws() -> (MockProvider, Arc<AtomicU32>) {
    let generation = Arc::new(AtomicU32::new(1));
    let current = Arc::clone(&generation);
    let mock = MockProvider::start(move |request| {
        let n = current.load(SeqCst);
        let document = json!({
            "AccessKeyId": format!("ID{n}"), "SecretAccessKey": format!("secret-{n}"), "Token": format!("session-{n}"),
            "Expiration": "2999-01-01T00:00:00Z",
        });
        let has_session = request.header("x-aws-ec2-metadata-token") == "imds-session";
        let session = request.header("x-amz-security-token");
        match (request.method.as_str(), request.uri.path()) {
            ("PUT", "/latest/api/token") => respond(200, &[], "imds-session"),
            ("GET", "/latest/meta-data/iam/security-credentials/") if has_session => respond(200, &[], "role"),
            ("GET", "/latest/meta-data/iam/security-credentials/role") if has_session => {
                respond(200, &[], document.to_string())
            }
            ("GET", "/container") if request.header("authorization") == "pod-token" => {
                respond(200, &[], document.to_string())
            }
            ("POST", "/sts") if request.parameters()["WebIdentityToken"] == "identity" => respond(
                200,
                &[],
                format!(
                    "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                     <AccessKeyId>ID{n}</AccessKeyId><SecretAccessKey>secret-{n}</SecretAccessKey>\
                     <SessionToken>session-{n}</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
                     </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
                ),
            ),
            ("POST", "/anthropic/v1/messages")
                if request.header("authorization") == expected_authorization(request, n)
                    && session == format!("session-{n}") =>
            {
                request.reply()
            }
            _ => error_response(403, &format!("Denied to {session}")),
        }
    });
    (mock.await, generation)
}

#[tokio::test]
async fn an_aws_role_signs_requests_and_is_renewed_when_it_is_refused() {
    let (mock, generation) = mock_aws().await;
    let identity = mock.write("identity", "identity");
    let pod_token = mock.write("pod-token", "pod-token\n");
    let container = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "$URL/container");
    let cases: [(&[(&str, &str)], &str); 4] = [
        (&[], "/role"),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod-token")], "/container"),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &pod_token)], "/container"),
        (&[("AWS_WEB_IDENTITY_TOKEN_FILE", &identity), ("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")], "/sts"),
    ];
    for (variables, source) in cases {
        mock.received.lock().unwrap().clear();
        let model = mock.model(BEDROCK, &[&AWS_VARIABLES, variables].concat());
        for fetches in 1..=2 {
            generation.fetch_add(1, SeqCst);
            assert_eq!(
                join_all([send_greeting(&model), send_greeting(&model)]).await,
                [Ok("ok".into()), Ok("ok".into())],
                "{source}"
            );
            assert_eq!(mock.count(source), fetches, "{source}");
        }
    }
}

#[tokio::test]
async fn aws_keys_come_from_the_variables_or_from_a_profile() {
    let (mock, generation) = mock_aws().await;
    let keys =
        [("AWS_ACCESS_KEY_ID", "ID1"), ("AWS_SECRET_ACCESS_KEY", "secret-1"), ("AWS_SESSION_TOKEN", "session-1")];
    let from_variables = mock.model(BEDROCK, &[&AWS_VARIABLES[..], &keys].concat());
    assert_eq!(send_greeting(&from_variables).await.as_deref(), Ok("ok"));

    let log_in = |n: u32| {
        generation.store(n, SeqCst);
        let keys =
            format!("aws_access_key_id = ID{n}\naws_secret_access_key = secret-{n}\naws_session_token = session-{n}");
        mock.write(".aws/credentials", &format!("[default]\n{keys}"));
        let document = json!({
            "Version": 1, "AccessKeyId": format!("ID{n}"), "SecretAccessKey": format!("secret-{n}"),
            "SessionToken": format!("session-{n}"),
        });
        mock.write("my keys.json", &document.to_string())
    };
    let process = format!("credential_process = cat \"{}\"", log_in(2));
    mock.write(".aws/config", &format!("[default]\nregion = eu-west-1\n[profile work]\nregion = eu-west-1\n{process}"));
    let from_file = mock.model(BEDROCK, &AWS_VARIABLES[..1]);
    let from_process = mock.model(BEDROCK, &[AWS_VARIABLES[0], ("AWS_PROFILE", "work")]);
    for n in 2..=3 {
        log_in(n);
        assert_eq!(
            join_all([send_greeting(&from_file), send_greeting(&from_process)]).await,
            [Ok("ok".into()), Ok("ok".into())]
        );
    }

    assert!(send_greeting(&from_variables).await.unwrap_err().ends_with("HTTP 403: Denied to [redacted]"));
    assert_eq!(mock.count("/messages"), mock.count(""), "a role was looked for");
}

#[tokio::test]
async fn a_machine_with_no_cloud_credentials_says_where_it_looked() {
    let mock = MockProvider::start(|_| respond(404, &[], "")).await;
    let identity = mock.write("identity", "hidden-identity");
    let web_identity = [("AWS_WEB_IDENTITY_TOKEN_FILE", identity.as_str()), ("AWS_ROLE_ARN", "r")];
    let cases = [
        (BEDROCK, AWS_VARIABLES.to_vec(), "AWS credentials: none were found in AWS_BEARER_TOKEN_BEDROCK"),
        (BEDROCK, [AWS_VARIABLES, web_identity].concat(), "AWS credentials: the web identity was not accepted"),
        (VERTEX, VERTEX_VARIABLES.to_vec(), "run `gcloud auth application-default login`"),
    ];
    for (yaml, variables, expected_text) in cases {
        let failure = ask(&mock.model(yaml, &variables), &[user("hi")]).await.unwrap_err();
        assert!(failure.message.contains(expected_text) && !failure.message.contains("hidden"), "{}", failure.message);
        assert!(!failure.retryable);
    }
}

const VERTEX: &str = "vertex:gemini-3.8-flash";
const VERTEX_VARIABLES: [(&str, &str); 1] = [("VERTEX_BASE_URL", "$URL")];

/// Starts a mock of Vertex AI, Google's token service and the metadata server. It accepts only the latest token.
async fn mock_google(public_key: Vec<u8>, expires_in: u64) -> (MockProvider, Arc<AtomicU32>) {
    let is_signed = move |assertion: &str| {
        let (message, signature) = assertion.rsplit_once('.').unwrap();
        let claims = URL_SAFE_NO_PAD.decode(message.split_once('.').unwrap().1).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &public_key);
        key.verify(message.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).is_ok()
            && claims["iss"] == "agent@p.test"
            && claims["aud"] == "https://oauth2.googleapis.com/token"
            && claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
            && claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() <= 3600
    };
    let generation = Arc::new(AtomicU32::new(1));
    let current = Arc::clone(&generation);
    let mock = MockProvider::start(move |request| {
        let token = format!("ya29.token-{}", current.load(SeqCst));
        let is_granted = match request.uri.path() {
            "/computeMetadata/v1/instance/service-accounts/default/token" => {
                request.header("metadata-flavor") == "Google"
            }
            "/token" => match request.parameters() {
                form if form["grant_type"] == "refresh_token" => {
                    [&form["client_id"], &form["client_secret"], &form["refresh_token"]] == ["id", "a&b", "1//login"]
                }
                form => {
                    form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer" && is_signed(&form["assertion"])
                }
            },
            "/v1/projects/p/locations/global/endpoints/openapi/chat/completions"
                if request.header("authorization") == format!("Bearer {token}") =>
            {
                return request.reply();
            }
            _ => return error_response(401, "Invalid credentials."),
        };
        if !is_granted {
            return respond(400, &[], json!({"error": "invalid_grant", "error_description": "1//revoked"}).to_string());
        }
        respond(200, &[], json!({"access_token": token, "expires_in": expires_in}).to_string())
    });
    (mock.await, generation)
}

fn user_login(refresh_token: &str) -> String {
    let login = json!({
        "type": "authorized_user", "client_id": "id", "client_secret": "a&b", "refresh_token": refresh_token,
        "quota_project_id": "p", "token_uri": "$URL/token",
    });
    login.to_string()
}

#[tokio::test]
async fn googles_default_credentials_give_a_token_that_is_renewed_when_it_is_refused() {
    let key = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let (mock, generation) = mock_google(key.public_key().as_ref().to_vec(), 3600).await;
    let encoded = STANDARD.encode(key.as_der().unwrap().as_ref());
    let account = json!({
        "type": "service_account", "project_id": "p", "client_email": "agent@p.test", "private_key_id": "1",
        "private_key": format!("-----BEGIN PRIVATE KEY-----\n{encoded}\n-----END PRIVATE KEY-----\n"),
        "token_uri": "$URL/token",
    });
    let account = mock.write("account.json", &account.to_string());

    let on_machine = mock.model(VERTEX, &[VERTEX_VARIABLES[0], ("GOOGLE_CLOUD_PROJECT", "p")]);
    mock.write(".config/gcloud/application_default_credentials.json", &user_login("1//login"));
    let as_user = mock.model(VERTEX, &VERTEX_VARIABLES);
    let as_account = mock.model(VERTEX, &[VERTEX_VARIABLES[0], ("GOOGLE_APPLICATION_CREDENTIALS", &account)]);
    for (model, source) in [(on_machine, "/default/token"), (as_user, "/token"), (as_account, "/token")] {
        mock.received.lock().unwrap().clear();
        for fetches in 1..=2 {
            generation.fetch_add(1, SeqCst);
            assert_eq!(
                join_all([send_greeting(&model), send_greeting(&model)]).await,
                [Ok("ok".into()), Ok("ok".into())],
                "{source}"
            );
            assert_eq!(mock.count(source), fetches, "{source}");
        }
    }
}

#[tokio::test]
async fn a_token_is_not_sent_past_its_expiry() {
    let (mock, generation) = mock_google(Vec::new(), 0).await;
    let model = mock.model(VERTEX, &[VERTEX_VARIABLES[0], ("GOOGLE_CLOUD_PROJECT", "p")]);
    for _ in 0..2 {
        generation.fetch_add(1, SeqCst);
        send_greeting(&model).await.unwrap();
    }
    assert_eq!([mock.count("/token"), mock.count("/completions")], [2, 2]);
}

#[tokio::test]
async fn a_google_credentials_file_that_does_not_work_is_explained() {
    let (mock, _) = mock_google(Vec::new(), 3600).await;
    let cases = [
        (user_login("1//revoked"), "the token service gave no token: HTTP 400 invalid_grant [redacted]"),
        (r#"{"type": "external_account", "token_uri": "$URL/token"}"#.into(), "set `api_key_command: [gcloud,"),
        (r#"{"type": "service_account", "token_uri": "$URL/token"}"#.into(), "private_key is not an RSA key"),
        ("hidden".into(), "is not valid JSON, at line 1"),
    ];
    for (content, expected_text) in cases {
        let file = mock.write("login.json", &content);
        let model = mock.model(VERTEX, &[VERTEX_VARIABLES[0], ("GOOGLE_APPLICATION_CREDENTIALS", &file)]);
        let message = send_greeting(&model).await.unwrap_err();
        assert!(message.contains(expected_text), "{message}");
    }
}

#[tokio::test]
async fn a_token_service_that_is_down_is_an_outage() {
    let mock = MockProvider::start(|_| respond(503, &[], "")).await;
    let failure = ask(&mock.model(VERTEX, &VERTEX_VARIABLES), &[user("hi")]).await.unwrap_err();
    assert_eq!(failure.cause, ModelFailureCause::Unavailable);
}
