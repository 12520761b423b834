//! Reads the body of a response, within a limit that holds both before and after decompression.

use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, HeaderName};

use crate::core::protocol::ToolErrorCode;
use crate::net::root_cause;
use crate::sandbox::SandboxError;
use crate::task::run_blocking;

/// `sender` names the other side in an error.
pub(super) async fn read(mut response: Response, limit: usize, sender: &str) -> Result<Vec<u8>, SandboxError> {
    let too_large =
        || SandboxError::new(ToolErrorCode::LimitExceeded, format!("{sender} sends more than {} MiB.", limit >> 20));
    let unreadable = |code, cause| SandboxError::new(code, format!("The answer of {sender} cannot be read: {cause}."));
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(too_large());
    }
    let encoding = header(&response, CONTENT_ENCODING).unwrap_or_default().trim().to_ascii_lowercase();
    let mut bytes = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| unreadable(ToolErrorCode::IoError, root_cause(&error)))?
    {
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    let decoded = run_blocking(move || decompress(bytes, &encoding, limit as u64 + 1)).await;
    let decoded = decoded.map_err(|error| unreadable(ToolErrorCode::ToolFailed, error.to_string()))?;
    if decoded.len() > limit { Err(too_large()) } else { Ok(decoded) }
}

fn decompress(bytes: Vec<u8>, encoding: &str, max_bytes: u64) -> std::io::Result<Vec<u8>> {
    let mut decoded = Vec::new();
    match encoding {
        _ if bytes.is_empty() => return Ok(bytes),
        "" | "identity" => return Ok(bytes),
        "gzip" | "x-gzip" => MultiGzDecoder::new(&bytes[..]).take(max_bytes).read_to_end(&mut decoded)?,
        "deflate" => ZlibDecoder::new(&bytes[..]).take(max_bytes).read_to_end(&mut decoded)?,
        _ => return Err(std::io::Error::other(format!("its encoding, {encoding:.40}, was not asked for"))),
    };
    Ok(decoded)
}

pub(super) fn header(response: &Response, name: HeaderName) -> Option<String> {
    response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// Returns the class of error for a status that is not a success.
pub(super) fn error_code(response: &Response) -> ToolErrorCode {
    match response.status().as_u16() {
        408 | 429 | 500.. => ToolErrorCode::IoError,
        404 | 410 => ToolErrorCode::NotFound,
        _ => ToolErrorCode::ToolFailed,
    }
}
