//! A server on loopback that acts as a provider, and as the credential services of the provider's cloud.

use std::collections::HashMap;

use axum::http::Method;

use super::*;

pub struct ReceivedRequest {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub bytes: Bytes,
}

impl ReceivedRequest {
    /// Returns the header's value, or an empty string if the request has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// Returns the parameters in the request's query and in its form body.
    pub fn parameters(&self) -> HashMap<String, String> {
        let query = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        query.chain(form_urlencoded::parse(&self.bytes)).map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Returns a reply that says "ok", in the wire format that the request's path belongs to.
    pub fn reply(&self) -> Response {
        let path = self.uri.path();
        if path.ends_with("/chat/completions") {
            return chat_reply("ok");
        }
        if path.ends_with("/responses") {
            let item = json!({"type": "message", "id": "m", "content": [{"type": "output_text", "text": "ok"}]});
            return sse(&[
                json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
                json!({"type": "response.completed", "response": {"status": "completed", "output": [item]}}),
            ]);
        }
        sse(&[
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "ok"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
            json!({"type": "message_stop"}),
        ])
    }
}

pub fn error_response(status: u16, message: &str) -> Response {
    respond(status, &[], json!({"error": {"message": message}}).to_string())
}

pub struct MockProvider {
    /// The server's URL, without a path.
    pub url: String,
    pub received: Arc<Mutex<Vec<Arc<ReceivedRequest>>>>,
    /// The folder that serves as the home folder and contains the agent's file.
    pub folder: tempfile::TempDir,
}

impl MockProvider {
    pub async fn start(respond_to: impl Fn(&ReceivedRequest) -> Response + Send + Sync + 'static) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&received);
        let respond_to = Arc::new(respond_to);
        let handler = move |method, uri, headers, bytes| async move {
            let request = Arc::new(ReceivedRequest { method, uri, headers, bytes });
            log.lock().unwrap().push(Arc::clone(&request));
            respond_to(&request)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { url, received, folder: tempfile::tempdir().unwrap() }
    }

    /// Writes a file in the folder, and returns its path. `$URL` in the content is replaced by the server's URL.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content.replace("$URL", &self.url)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Loads `model: YAML` from an agent's file. `$URL` in the YAML is replaced by the server's URL.
    pub fn config(&self, yaml: &str) -> ModelConfig {
        let file = self.write("agent.yaml", &format!("name: a\nmodel: {yaml}"));
        crate::agent::load(file.as_ref()).unwrap().model
    }

    /// Builds a model that sees only these variables, and the variables that point every source of credentials at this
    /// server.
    pub fn try_model(&self, yaml: &str, variables: &[(&str, &str)]) -> Result<ModelChain, BadSetting> {
        let mock_variables = [
            ("HOME", self.folder.path().to_str().unwrap()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "$URL"),
            ("AWS_ENDPOINT_URL_STS", "$URL/sts"),
            ("GCE_METADATA_HOST", self.url.trim_start_matches("http://")),
        ];
        let env = |name: &str| {
            let found = variables.iter().chain(&mock_variables).find(|(variable, _)| *variable == name);
            found.map(|(_, value)| value.replace("$URL", &self.url))
        };
        ModelChain::with_env(&self.config(yaml), None, &env)
    }

    pub fn model(&self, yaml: &str, variables: &[(&str, &str)]) -> ModelChain {
        self.try_model(yaml, variables).unwrap()
    }

    pub fn last(&self) -> Arc<ReceivedRequest> {
        Arc::clone(self.received.lock().unwrap().last().unwrap())
    }

    /// Returns the number of requests whose path ends with `end_of_path`.
    pub fn count(&self, end_of_path: &str) -> usize {
        self.received.lock().unwrap().iter().filter(|request| request.uri.path().ends_with(end_of_path)).count()
    }
}

/// Returns the text of the model's reply to a greeting, or else the message of the failure.
pub async fn send_greeting(model: &ModelChain) -> Result<String, String> {
    ask(model, &[user("hi")]).await.map(|respond_to| respond_to.reply.text()).map_err(|failure| failure.message)
}
