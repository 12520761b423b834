//! The client of the S3 bucket. It stores and fetches chunks by name, and does not know who uses them.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::Semaphore;

use crate::config::BucketUrl;
use crate::core::journal::CompressedChunk;
use crate::db::{BucketObject, DbError};

/// The most concurrent requests of the whole node.
const MAX_NODE_REQUESTS: usize = 128;
/// These retries cover a brief fault. The caller decides whether to wait out a longer outage.
const RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_CHARS: usize = 1000;

pub struct S3Bucket {
    pub url: BucketUrl,
    prefix: Path,
    store: AmazonS3,
    request_permits: Semaphore,
}

/// Returns whether the error says that the object does not exist. A 404 can also mean a missing bucket, and a bulk
/// deletion reports each object's error only as text.
fn is_absent(error: &Error) -> bool {
    match error {
        Error::NotFound { source, .. } => !source.to_string().contains("<Code>NoSuchBucket<"),
        other => other.to_string().contains("(code: NoSuchKey)"),
    }
}

/// Describes an error without the response's body, in which S3 may repeat a key or a session token.
fn describe(error: &Error) -> String {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    let message = text.split('<').next().unwrap_or_default();
    // The error of a bulk deletion begins by naming all of the objects, so only its end is kept.
    match message.char_indices().nth_back(MAX_ERROR_CHARS) {
        Some((start, _)) => format!("…{}{code:.64}", &message[start..]),
        None => format!("{message}{code:.64}"),
    }
}

fn unavailable(error: Error) -> DbError {
    DbError::BucketUnavailable(describe(&error))
}

impl S3Bucket {
    /// This function blocks, because it reads the system's certificates.
    pub fn open(url: BucketUrl) -> Result<Self, String> {
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
        let store = AmazonS3Builder::from_env().with_bucket_name(&url.name).with_retry(retry).build();
        let prefix = Path::parse(&url.prefix).map_err(|error| error.to_string())?;
        Ok(Self {
            url,
            prefix,
            store: store.map_err(|error| describe(&error))?,
            request_permits: Semaphore::new(MAX_NODE_REQUESTS),
        })
    }

    /// Returns an object's name in the bucket. This format must never change, because stored objects are found by it.
    fn path(&self, object: BucketObject) -> Path {
        let BucketObject { chunk, upload } = object;
        self.prefix.clone().join(format!("{}.{upload:016x}", String::from(chunk)))
    }

    /// Checks that an object can be written, read and deleted, and that at least one of the `expected` objects exists.
    pub async fn check(&self, expected: &[BucketObject]) -> Result<(), String> {
        let probe = self.prefix.clone().join(format!("probe.{:016x}", fastrand::u64(..)));
        let round_trip = async {
            self.store.put(&probe, "probe".into()).await?;
            self.store.get(&probe).await?.bytes().await?;
            self.store.delete(&probe).await
        };
        round_trip.await.map_err(|error| describe(&error))?;
        for object in expected {
            match self.store.head(&self.path(*object)).await {
                Ok(_) => return Ok(()),
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(describe(&error)),
            }
        }
        if expected.is_empty() { Ok(()) } else { Err("it lacks the objects that the database names".into()) }
    }

    pub async fn put(&self, upload: i64, chunk: &CompressedChunk) -> Result<(), DbError> {
        let _permit = self.request_permits.acquire().await;
        let path = self.path(BucketObject { chunk: chunk.id, upload });
        self.store.put(&path, chunk.compressed.clone().into()).await.map_err(unavailable)?;
        Ok(())
    }

    pub async fn get(&self, object: BucketObject) -> Result<CompressedChunk, DbError> {
        let _permit = self.request_permits.acquire().await;
        let path = self.path(object);
        match async { self.store.get(&path).await?.bytes().await }.await {
            Ok(compressed) => Ok(CompressedChunk { id: object.chunk, compressed: compressed.into() }),
            Err(error) if is_absent(&error) => {
                Err(DbError::ContentsLost(format!("the bucket has lost the object {path}")))
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Deletes the objects. An object that is already gone counts as deleted.
    pub async fn delete(&self, objects: &[BucketObject]) -> Result<(), DbError> {
        let paths: Vec<_> = objects.iter().map(|object| Ok(self.path(*object))).collect();
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Err(error) if !is_absent(&error) => return Err(unavailable(error)),
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;

    use super::*;
    use crate::core::journal::ChunkId;

    const OBJECT: BucketObject = BucketObject { chunk: ChunkId([0; 32]), upload: 1 };

    /// Returns a bucket whose server sends this response to every request. `KEY` in the body stands for the object's
    /// key.
    async fn bucket_answering(status: StatusCode, body: &str) -> S3Bucket {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let store = AmazonS3Builder::new().with_endpoint(format!("http://{}", listener.local_addr().unwrap()));
        let store = store.with_allow_http(true).with_access_key_id("a").with_secret_access_key("b");
        let store = store.with_bucket_name("test").build().unwrap();
        let bucket = S3Bucket {
            url: "s3://test".parse().unwrap(),
            prefix: Path::default(),
            store,
            request_permits: Semaphore::new(1),
        };
        let answer = (status, body.replace("KEY", bucket.path(OBJECT).as_ref()));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        bucket
    }

    #[tokio::test]
    async fn a_missing_bucket_is_unavailable_and_only_a_missing_object_is_lost() {
        let bucket = bucket_answering(StatusCode::NOT_FOUND, "<Error><Code>NoSuchBucket</Code></Error>").await;
        for outcome in [bucket.get(OBJECT).await.map(drop), bucket.delete(&[OBJECT; 256]).await] {
            let Err(DbError::BucketUnavailable(why)) = outcome else { panic!("{outcome:?}") };
            assert!(why.ends_with("NoSuchBucket") && why.len() < 1100, "{why}");
        }
        let bucket = bucket_answering(StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>").await;
        assert!(matches!(bucket.get(OBJECT).await, Err(DbError::ContentsLost(_))));
    }

    #[tokio::test]
    async fn an_object_that_is_gone_already_counts_as_deleted() {
        for (code, deleted) in [("NoSuchKey", true), ("AccessDenied", false)] {
            let error = format!("<Error><Key>KEY</Key><Code>{code}</Code><Message>No.</Message></Error>");
            let bucket = bucket_answering(StatusCode::OK, &format!("<DeleteResult>{error}</DeleteResult>")).await;
            assert_eq!(bucket.delete(&[OBJECT]).await.is_ok(), deleted, "{code}");
        }
    }
}
