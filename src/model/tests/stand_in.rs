//! A server on loopback that stands in for a provider and for its cloud's credential services.

use std::collections::HashMap;

use axum::http::Method;

use super::*;

pub struct Received {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub bytes: Bytes,
}

impl Received {
    /// Empty where the request has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// The parameters in its query and in its form.
    pub fn parameters(&self) -> HashMap<String, String> {
        let query = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        query.chain(form_urlencoded::parse(&self.bytes)).map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// A reply that says "ok", in the wire format that the path belongs to.
    pub fn reply(&self) -> Response {
        let path = self.uri.path();
        if path.ends_with("/chat/completions") {
            return says("ok");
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

pub fn refuse(status: u16, message: &str) -> Response {
    respond(status, &[], json!({"error": {"message": message}}).to_string())
}

pub struct StandIn {
    /// Without a path.
    pub url: String,
    pub received: Arc<Mutex<Vec<Arc<Received>>>>,
    /// The home folder, and that of the agent's file.
    pub folder: tempfile::TempDir,
}

impl StandIn {
    pub async fn start(answer: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&received);
        let answer = Arc::new(answer);
        let handler = move |method, uri, headers, bytes| async move {
            let request = Arc::new(Received { method, uri, headers, bytes });
            log.lock().unwrap().push(Arc::clone(&request));
            answer(&request)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { url, received, folder: tempfile::tempdir().unwrap() }
    }

    /// Writes a file in the folder, and gives its path. `$URL` in it stands for the stand-in's URL.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content.replace("$URL", &self.url)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Reads `model: YAML` as an agent's file would, with `$URL` standing for the stand-in's URL.
    pub fn config(&self, yaml: &str) -> ModelConfig {
        let file = self.write("agent.yaml", &format!("name: a\nmodel: {yaml}"));
        crate::agent::load(file.as_ref()).unwrap().model
    }

    /// The model sees only these variables, and those that send every chain of credentials to this stand-in.
    pub fn try_model(&self, yaml: &str, variables: &[(&str, &str)]) -> Result<Model, BadSetting> {
        let own = [
            ("HOME", self.folder.path().to_str().unwrap()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "$URL"),
            ("AWS_ENDPOINT_URL_STS", "$URL/sts"),
            ("GCE_METADATA_HOST", self.url.trim_start_matches("http://")),
        ];
        let env = |name: &str| {
            let found = variables.iter().chain(&own).find(|(variable, _)| *variable == name);
            found.map(|(_, value)| value.replace("$URL", &self.url))
        };
        Model::with_env(&self.config(yaml), None, &env)
    }

    pub fn model(&self, yaml: &str, variables: &[(&str, &str)]) -> Model {
        self.try_model(yaml, variables).unwrap()
    }

    pub fn last(&self) -> Arc<Received> {
        Arc::clone(self.received.lock().unwrap().last().unwrap())
    }

    /// How many requests came for a path with this end.
    pub fn count(&self, end_of_path: &str) -> usize {
        self.received.lock().unwrap().iter().filter(|request| request.uri.path().ends_with(end_of_path)).count()
    }
}

/// The model's words, or those of its failure.
pub async fn greet(model: &Model) -> Result<String, String> {
    ask(model, &[user("hi")]).await.map(|answer| answer.reply.text()).map_err(|failure| failure.message)
}
