//! Takes the client's place in a build without the `s3` feature. No bucket can be opened, so no other method is reached.

use std::convert::Infallible;

use crate::config::BucketUrl;
use crate::core::journal::CompressedChunk;
use crate::db::{BucketObject, DbError};

pub struct S3Bucket {
    pub url: BucketUrl,
    never: Infallible,
}

impl S3Bucket {
    pub fn open(_: BucketUrl) -> Result<Self, String> {
        Err("this build has no S3 client, which needs the Cargo feature `s3`".into())
    }

    pub async fn check(&self, _: &[BucketObject]) -> Result<(), String> {
        match self.never {}
    }

    pub async fn put(&self, _: i64, _: &CompressedChunk) -> Result<(), DbError> {
        match self.never {}
    }

    pub async fn get(&self, _: BucketObject) -> Result<CompressedChunk, DbError> {
        match self.never {}
    }

    pub async fn delete(&self, _: &[BucketObject]) -> Result<(), DbError> {
        match self.never {}
    }
}
