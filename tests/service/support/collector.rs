//! An OTLP/HTTP collector on loopback, which keeps what it is sent.

use std::sync::mpsc::{Receiver, channel};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::ResourceSpans;
use prost::Message;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::RUNTIME;

pub struct TraceCollector {
    /// The base URL, without `/v1/traces`.
    pub url: String,
    requests: Receiver<(HeaderMap, Bytes)>,
    server: JoinHandle<std::io::Result<()>>,
}

impl TraceCollector {
    pub fn new() -> Self {
        let (arrivals, requests) = channel();
        let keep = async move |headers: HeaderMap, body: Bytes| drop(arrivals.send((headers, body)));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = RUNTIME.spawn(axum::serve(listener, Router::new().route("/v1/traces", post(keep))).into_future());
        Self { url, requests, server }
    }

    /// Returns the batches that have arrived since the last call, each with its request's headers.
    pub fn take(&self) -> Vec<(HeaderMap, ResourceSpans)> {
        let decode = |(headers, body): (HeaderMap, Bytes)| {
            let request = ExportTraceServiceRequest::decode(body).unwrap();
            request.resource_spans.into_iter().map(move |batch| (headers.clone(), batch))
        };
        self.requests.try_iter().flat_map(decode).collect()
    }
}

impl Drop for TraceCollector {
    fn drop(&mut self) {
        self.server.abort();
    }
}
