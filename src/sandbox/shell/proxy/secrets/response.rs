//! Masks the secrets in a host's answer. An answer in which the proxy could not find them is never passed on.

use std::error::Error;
use std::io::{self, Write};

use axum::body::Body;
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, IF_RANGE,
    RANGE, TRANSFER_ENCODING,
};
use hyper::{Response, StatusCode};

use crate::secret_values::StreamMasker;

/// How much of a compressed body is expanded at a time. It can grow about a thousandfold.
const COMPRESSED_SLICE_BYTES: usize = 1 << 10;

/// Asks for the whole answer, uncompressed. A command could otherwise fetch an echoed secret a few bytes at a time.
pub fn ask_for_readable_answer(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(RANGE);
    headers.remove(IF_RANGE);
}

/// The error says why the answer cannot be searched.
pub fn mask_response(response: Response<Incoming>, masker: StreamMasker) -> Result<Response<Body>, &'static str> {
    let (mut head, body) = response.into_parts();
    match head.status {
        StatusCode::PARTIAL_CONTENT => return Err("is only a part of the whole"),
        StatusCode::SWITCHING_PROTOCOLS => return Err("switches to another protocol"),
        _ => {}
    }
    let headers = &mut head.headers;
    let ends_with_connection = !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING);
    let is_gzip = !body.is_end_stream() && is_gzip(headers)?;
    if is_gzip {
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }
    headers.remove(ACCEPT_RANGES);
    mask_headers(headers, &masker);
    head.extensions.remove::<ReasonPhrase>();
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, Body::new(body)));
    }

    let decoder = is_gzip.then(|| MultiGzDecoder::new(Vec::new()));
    let body = MaskedBody { body, ends_with_connection, decoder, compressed: Bytes::new(), masker: Some(masker) };
    let chunks = stream::try_unfold(body, |mut body| async {
        Ok::<_, io::Error>(body.next_chunk().await?.map(|chunk| (chunk, body)))
    });
    Ok(Response::from_parts(head, Body::from_stream(chunks)))
}

/// Some hosts send gzip although they were not asked to. Any other coding is an error.
fn is_gzip(headers: &HeaderMap) -> Result<bool, &'static str> {
    let codings = |name: HeaderName, plain: &str| -> Vec<String> {
        let lists = headers.get_all(name).iter().map(|value| value.as_bytes());
        let names = lists.flat_map(|list| list.split(|&byte| byte == b','));
        let names = names.map(|name| String::from_utf8_lossy(name).trim().to_ascii_lowercase());
        names.filter(|name| !name.is_empty() && name != plain).collect()
    };
    let is_only_chunked = codings(TRANSFER_ENCODING, "chunked").is_empty();
    match &codings(CONTENT_ENCODING, "identity")[..] {
        [] if is_only_chunked => Ok(false),
        [coding] if is_only_chunked && (coding == "gzip" || coding == "x-gzip") => Ok(true),
        _ => Err("is compressed in a way that was not asked for"),
    }
}

fn mask_headers(headers: &mut HeaderMap, masker: &StreamMasker) {
    let holds_secret = |name: &&HeaderName| masker.mask_whole(name.as_str().as_bytes()) != name.as_str().as_bytes();
    for name in headers.keys().filter(holds_secret).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(&masker.mask_whole(value.as_bytes())).unwrap_or(HeaderValue::from_static("*"));
    }
}

/// A host's body, decompressed and masked. Its trailers are dropped.
struct MaskedBody {
    body: Incoming,
    /// Whether the body has neither a length nor chunks.
    ends_with_connection: bool,
    decoder: Option<MultiGzDecoder<Vec<u8>>>,
    /// What has arrived and has not been given to the decoder yet.
    compressed: Bytes,
    /// This is taken when the body ends.
    masker: Option<StreamMasker>,
}

impl MaskedBody {
    async fn next_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(mut masker) = self.masker.take() {
            let chunk = match self.next_decoded().await? {
                Some(decoded) => {
                    let chunk = masker.push(&decoded);
                    self.masker = Some(masker);
                    chunk
                }
                None => masker.finish(),
            };
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    async fn next_decoded(&mut self) -> io::Result<Option<Bytes>> {
        if self.compressed.is_empty() {
            match self.next_received().await? {
                Some(received) if self.decoder.is_some() => self.compressed = received,
                Some(received) => return Ok(Some(received)),
                None => return self.decoder.take().map(|decoder| decoder.finish().map(Bytes::from)).transpose(),
            }
        }
        let Some(decoder) = &mut self.decoder else { return Ok(None) };
        decoder.write_all(&self.compressed.split_to(self.compressed.len().min(COMPRESSED_SLICE_BYTES)))?;
        decoder.flush()?;
        Ok(Some(std::mem::take(decoder.get_mut()).into()))
    }

    async fn next_received(&mut self) -> io::Result<Option<Bytes>> {
        match self.body.frame().await {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            // Many small servers close TLS without announcing it, and their usual clients accept that.
            Some(Err(error)) if self.ends_with_connection && is_unannounced_close(&error) => Ok(None),
            Some(Err(error)) => Err(io::Error::other(error)),
            None => Ok(None),
        }
    }
}

fn is_unannounced_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}
