//! Just enough of a gRPC client to see who may make a call. What the calls answer is tested with a real client, in
//! `tests/clients`.

use prost::encoding::{WireType, encode_key, encode_varint};
use reqwest::Client;
use serde_json::Value;

use super::{BlockingRequest, Reply, Server};

pub struct GrpcClient {
    address: String,
    client: Client,
}

impl GrpcClient {
    /// The server must have been started with `--grpc-listen`.
    pub fn of(server: &Server) -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
        Self { address: server.await_log("gRPC is at "), client }
    }

    /// Makes a call such as `Executions/GetExecution`. The message has texts and messages under the numbers of its fields.
    /// The reply has the HTTP status that means the same as the call's code.
    pub fn call(&self, key: Option<&str>, method: &str, message: &Value) -> Reply {
        let message = encode(message);
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let request = self.client.post(format!("http://{}/holdfast.v1.{method}", self.address));
        let request = key.into_iter().fold(request, |request, key| request.bearer_auth(key));
        let mut reply = request.header("content-type", "application/grpc").body(frame).fetch();
        // A refused call has its code among the headers, and a call that is answered has it among the trailers.
        reply.status = match reply.header("grpc-status") {
            "" => reply.status,
            "5" => 404,
            "7" => 403,
            "8" => 429,
            "16" => 401,
            _ => panic!("{method}: {reply:?}"),
        };
        reply
    }
}

fn encode(value: &Value) -> Vec<u8> {
    let Some(fields) = value.as_object() else { return super::text(value).into() };
    let mut bytes = Vec::new();
    for (number, field) in fields {
        let field = encode(field);
        encode_key(number.parse().unwrap(), WireType::LengthDelimited, &mut bytes);
        encode_varint(field.len() as u64, &mut bytes);
        bytes.extend(field);
    }
    bytes
}
