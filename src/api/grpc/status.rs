//! Converts errors to gRPC statuses. The stable error code goes in the trailing metadata.

use tonic::{Code, Status};

use crate::core::protocol::{ErrorCode, RequestError};

const ERROR_CODE_KEY: &str = "holdfast-code";
/// Percent-encoding can triple a message's size, and clients drop metadata of more than 8 KiB.
const MAX_STATUS_MESSAGE_BYTES: usize = 2000;

fn grpc_code(code: ErrorCode) -> Code {
    use ErrorCode::*;
    match code {
        MalformedRequest | InvalidRequest | UnsupportedMediaType | InvalidDecisions => Code::InvalidArgument,
        Unauthorized => Code::Unauthenticated,
        Forbidden => Code::PermissionDenied,
        NotFound | UnknownAgent => Code::NotFound,
        MethodNotAllowed => Code::Unimplemented,
        RequestTimeout => Code::DeadlineExceeded,
        AgentExists | ThreadExists | IdempotencyKeyReused => Code::AlreadyExists,
        Conflict | ThreadBusy | NotInterrupted | NotRetryable | IncompatibleTopology | ConfigurationError => {
            Code::FailedPrecondition
        }
        CallEnded => Code::FailedPrecondition,
        PreconditionFailed => Code::Aborted,
        TooLarge | QuotaExceeded | RateLimited | QueueFull | CostLimit => Code::ResourceExhausted,
        Internal => Code::Internal,
        Unavailable => Code::Unavailable,
    }
}

impl From<RequestError> for Status {
    fn from(RequestError { code, mut detail }: RequestError) -> Self {
        detail.truncate(detail.floor_char_boundary(MAX_STATUS_MESSAGE_BYTES));
        let mut status = Self::new(grpc_code(code), detail);
        if let Ok(value) = <&str>::from(code).parse() {
            status.metadata_mut().insert(ERROR_CODE_KEY, value);
        }
        status
    }
}
