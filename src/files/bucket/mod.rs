//! The S3 bucket that holds the contents of large files, if the operator names one.

#[cfg(feature = "s3")]
mod client;
#[cfg(not(feature = "s3"))]
mod disabled;

#[cfg(feature = "s3")]
pub(super) use client::S3Bucket;
#[cfg(not(feature = "s3"))]
pub(super) use disabled::S3Bucket;

/// The most concurrent requests of one reader or writer.
pub(super) const MAX_CONCURRENT_REQUESTS: usize = 32;
