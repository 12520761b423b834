//! Errors as gRPC statuses, with the stable code in the trailing metadata.

use tonic::{Code, Status};

use crate::core::protocol::{Error, ErrorCode, word};

const CODE_KEY: &str = "holdfast-code";
/// Encoded, a byte may take three, and clients drop metadata of more than 8 KiB.
const MAX_MESSAGE_BYTES: usize = 2000;

fn code_of(code: ErrorCode) -> Code {
    use ErrorCode::*;
    match code {
        MalformedRequest | InvalidRequest | UnsupportedMediaType | InvalidDecisions => Code::InvalidArgument,
        Unauthorized => Code::Unauthenticated,
        Forbidden => Code::PermissionDenied,
        NotFound | UnknownAgent => Code::NotFound,
        MethodNotAllowed => Code::Unimplemented,
        RequestTimeout => Code::DeadlineExceeded,
        ThreadExists | IdempotencyKeyReused => Code::AlreadyExists,
        ThreadBusy | NotInterrupted | NotRetryable | IncompatibleTopology | ConfigurationError => {
            Code::FailedPrecondition
        }
        PreconditionFailed => Code::Aborted,
        TooLarge | RateLimited | QueueFull => Code::ResourceExhausted,
        Internal => Code::Internal,
        Unavailable => Code::Unavailable,
    }
}

impl From<Error> for Status {
    fn from(Error { code, mut detail }: Error) -> Self {
        detail.truncate(detail.floor_char_boundary(MAX_MESSAGE_BYTES));
        let mut status = Self::new(code_of(code), detail);
        if let Ok(word) = word(code).parse() {
            status.metadata_mut().insert(CODE_KEY, word);
        }
        status
    }
}
