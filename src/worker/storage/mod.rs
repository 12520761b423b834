//! Where the contents of threads' files are kept, how much of them, and for how long.
//!
//! A chunk is stored before the commit that refers to it, and stays while a thread or a draft uses it. The bucket is
//! never reached from inside a transaction.

mod bucket;
mod quota;
mod stash;
mod upkeep;

use std::time::Duration;

use bucket::Bucket;
pub use bucket::BucketUrl;
use futures_util::{StreamExt, TryStreamExt, stream};
pub use quota::Quota;
pub use stash::Stash;
pub use upkeep::delete_left_over;
pub(super) use upkeep::schedule;

use crate::core::journal::{Chunk, ChunkId};
use crate::db::{Db, DbError, StoredChunk};

const DAY: Duration = Duration::from_secs(86_400);

/// The operator's choices.
#[derive(Clone, Debug, PartialEq)]
pub struct StorageOptions {
    /// Without one, all contents are in the database.
    pub bucket: Option<BucketUrl>,
    /// How long an object outlives its last use.
    pub grace: Duration,
    /// How long a thread's folder outlives its last use.
    pub idle: Duration,
    pub quota: Quota,
    /// How long a thread outlives its last activity. Without one, for ever.
    pub retention: Option<Duration>,
}

impl Default for StorageOptions {
    fn default() -> Self {
        let quota = Quota { bytes: 32 << 30, files: 1_000_000 };
        Self { bucket: None, grace: 7 * DAY, idle: DAY, quota, retention: None }
    }
}

pub struct Storage {
    pub options: StorageOptions,
    bucket: Option<Bucket>,
}

impl Storage {
    /// Refuses a bucket that does not work, and any but the one that the database's chunks are in. The error is for the
    /// operator.
    pub async fn open(options: StorageOptions, db: &Db) -> Result<Self, String> {
        let in_use = async {
            let mut reader = db.read().await?;
            Ok::<_, DbError>((reader.conn().bucket_in_use().await?, reader.conn().some_objects().await?))
        };
        let (used, objects) = in_use.await.map_err(|error| error.to_string())?;
        let given = options.bucket.as_ref().map(BucketUrl::to_string);
        if let Some(used) = used.filter(|used| Some(used) != given.as_ref()) {
            let given = given.unwrap_or_else(|| "not set".into());
            return Err(format!(
                "the database keeps contents in {used}, but `contents` (HOLDFAST_CONTENTS) is {given}; set it to {used}"
            ));
        }
        let Some(url) = options.bucket.clone() else { return Ok(Self { options, bucket: None }) };
        let unusable = |why: String| {
            format!("cannot use {url} for contents: {why}; check that the bucket exists, and the AWS_* variables")
        };
        let opening = url.clone();
        let bucket = super::blocking(move || Bucket::open(opening)).await.map_err(unusable)?;
        bucket.check(&objects).await.map_err(unusable)?;
        Ok(Self { options, bucket: Some(bucket) })
    }

    /// Wherever they are, in the order asked.
    pub async fn fetch(&self, db: &Db, ids: &[ChunkId]) -> Result<Vec<Chunk>, DbError> {
        let stored = db.read().await?.conn().chunks(ids).await?;
        let fetch = |stored| async move {
            match (stored, &self.bucket) {
                (StoredChunk::Here(chunk), _) => Ok(chunk),
                (StoredChunk::InBucket(object), Some(bucket)) => bucket.get(object).await,
                (StoredChunk::InBucket(_), None) => {
                    Err(DbError::Lost("other servers keep contents in a bucket, and this one has no `contents`".into()))
                }
            }
        };
        stream::iter(stored).map(fetch).buffered(bucket::AT_ONCE).try_collect().await
    }
}
