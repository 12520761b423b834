//! The S3 bucket. It is given names and bytes, and knows nothing of who needs them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::Semaphore;

use crate::core::journal::Chunk;
use crate::db::{DbError, Object};

/// The most requests under way for one reader or writer, and for the whole node.
pub(super) const AT_ONCE: usize = 32;
const MAX_REQUESTS: usize = 128;
/// For a hiccup. An outage is waited out by the caller, if at all.
const RETRIES: usize = 2;
const RETRY_WITHIN: Duration = Duration::from_secs(10);
const MAX_ERROR_CHARS: usize = 1000;

/// `s3://bucket/prefix`.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketUrl {
    name: String,
    prefix: Path,
}

impl FromStr for BucketUrl {
    type Err = &'static str;

    /// The error does not repeat the text, which may hold a key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected s3://BUCKET or s3://BUCKET/PREFIX; keys and the endpoint go in AWS_* variables";
        let (_, rest) =
            text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3")).ok_or(EXPECTED)?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        let prefix = Path::parse(prefix).ok().filter(|_| is_name && !prefix.contains(['?', '#'])).ok_or(EXPECTED)?;
        Ok(Self { name: name.into(), prefix })
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(format!("s3://{}/{}", self.name, self.prefix).trim_end_matches('/'))
    }
}

pub(super) struct Bucket {
    pub url: BucketUrl,
    store: AmazonS3,
    requests: Semaphore,
}

/// Whether the answer is about the object. A 404 also stands for a missing bucket, and a deletion of many objects gives
/// each one's error as text.
fn is_absent(error: &Error) -> bool {
    match error {
        Error::NotFound { source, .. } => !source.to_string().contains("<Code>NoSuchBucket<"),
        other => other.to_string().contains("(code: NoSuchKey)"),
    }
}

/// Without the body of the answer, in which S3 may repeat a key or a session token.
fn describe(error: &Error) -> String {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    let words = text.split('<').next().unwrap_or_default();
    // A failed deletion of many objects begins by naming them all.
    match words.char_indices().nth_back(MAX_ERROR_CHARS) {
        Some((cut, _)) => format!("…{}{code:.64}", &words[cut..]),
        None => format!("{words}{code:.64}"),
    }
}

fn away(error: Error) -> DbError {
    DbError::BucketAway(describe(&error))
}

impl Bucket {
    /// Blocking, as it reads the system's certificates.
    pub fn open(url: BucketUrl) -> Result<Self, String> {
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..RetryConfig::default() };
        let store = AmazonS3Builder::from_env().with_bucket_name(&url.name).with_retry(retry).build();
        Ok(Self { url, store: store.map_err(|error| describe(&error))?, requests: Semaphore::new(MAX_REQUESTS) })
    }

    /// It must never change.
    fn path(&self, Object { chunk, upload }: Object) -> Path {
        self.url.prefix.clone().join(format!("{}.{upload:016x}", String::from(chunk)))
    }

    /// Writes, reads and deletes an object, and looks for any of those that should be there.
    pub async fn check(&self, expected: &[Object]) -> Result<(), String> {
        let probe = self.url.prefix.clone().join(format!("probe.{:016x}", fastrand::u64(..)));
        let tried = async {
            self.store.put(&probe, "probe".into()).await?;
            self.store.get(&probe).await?.bytes().await?;
            self.store.delete(&probe).await
        };
        tried.await.map_err(|error| describe(&error))?;
        for object in expected {
            match self.store.head(&self.path(*object)).await {
                Err(Error::NotFound { .. }) => {}
                found => return found.map(drop).map_err(|error| describe(&error)),
            }
        }
        if expected.is_empty() { Ok(()) } else { Err("it lacks the objects that the database names".into()) }
    }

    pub async fn put(&self, upload: i64, chunk: &Chunk) -> Result<(), DbError> {
        let _turn = self.requests.acquire().await;
        let path = self.path(Object { chunk: chunk.id, upload });
        self.store.put(&path, chunk.packed.clone().into()).await.map(drop).map_err(away)
    }

    pub async fn get(&self, object: Object) -> Result<Chunk, DbError> {
        let _turn = self.requests.acquire().await;
        let path = self.path(object);
        match async { self.store.get(&path).await?.bytes().await }.await {
            Ok(packed) => Ok(Chunk { id: object.chunk, packed: packed.into() }),
            Err(error) if is_absent(&error) => Err(DbError::Lost(format!("the bucket has lost the object {path}"))),
            Err(error) => Err(away(error)),
        }
    }

    pub async fn delete(&self, objects: &[Object]) -> Result<(), DbError> {
        let paths: Vec<_> = objects.iter().map(|object| Ok(self.path(*object))).collect();
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Err(error) if !is_absent(&error) => return Err(away(error)),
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

    const OBJECT: Object = Object { chunk: ChunkId([0; 32]), upload: 1 };

    /// One whose server gives this answer to everything. In it, `KEY` stands for the object's.
    async fn answering(status: StatusCode, body: &str) -> Bucket {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let store = AmazonS3Builder::new().with_endpoint(format!("http://{}", listener.local_addr().unwrap()));
        let store = store.with_allow_http(true).with_access_key_id("a").with_secret_access_key("b");
        let store = store.with_bucket_name("test").build().unwrap();
        let bucket = Bucket { url: "s3://test".parse().unwrap(), store, requests: Semaphore::new(1) };
        let answer = (status, body.replace("KEY", bucket.path(OBJECT).as_ref()));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        bucket
    }

    #[tokio::test]
    async fn a_missing_bucket_is_away_and_only_a_missing_object_is_lost() {
        let bucket = answering(StatusCode::NOT_FOUND, "<Error><Code>NoSuchBucket</Code></Error>").await;
        for outcome in [bucket.get(OBJECT).await.map(drop), bucket.delete(&[OBJECT; 256]).await] {
            let Err(DbError::BucketAway(why)) = outcome else { panic!("{outcome:?}") };
            assert!(why.ends_with("NoSuchBucket") && why.len() < 1100, "{why}");
        }
        let bucket = answering(StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>").await;
        assert!(matches!(bucket.get(OBJECT).await, Err(DbError::Lost(_))));
    }

    #[tokio::test]
    async fn an_object_that_is_gone_already_counts_as_deleted() {
        for (code, deleted) in [("NoSuchKey", true), ("AccessDenied", false)] {
            let error = format!("<Error><Key>KEY</Key><Code>{code}</Code><Message>No.</Message></Error>");
            let bucket = answering(StatusCode::OK, &format!("<DeleteResult>{error}</DeleteResult>")).await;
            assert_eq!(bucket.delete(&[OBJECT]).await.is_ok(), deleted, "{code}");
        }
    }
}
