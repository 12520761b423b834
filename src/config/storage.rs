//! Where the contents of threads' files are kept, how much of them, and for how long.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq)]
pub struct StorageOptions {
    /// Without a bucket, all contents are in the database.
    pub bucket: Option<BucketUrl>,
    /// How long an object stays in the bucket after its last use.
    pub grace: Duration,
    /// How long a thread's folder stays on the disk after its last use.
    pub idle: Duration,
    pub quota: Quota,
    /// How long a thread is kept after its last activity. `None` keeps threads for ever.
    pub retention: Option<Duration>,
}

impl Default for StorageOptions {
    fn default() -> Self {
        let quota = Quota { bytes: 32 << 30, files: 1_000_000 };
        Self { bucket: None, grace: 7 * DAY, idle: DAY, quota, retention: None }
    }
}

/// The most that one thread's own files may amount to. `files::quota` enforces it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub bytes: u64,
    /// Folders and links count as files.
    pub files: u64,
}

/// A URL of the form `s3://bucket/prefix`.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketUrl {
    pub name: String,
    /// The prefix has no slash at either end, and may be empty.
    pub prefix: String,
}

impl FromStr for BucketUrl {
    type Err = &'static str;

    /// The error does not repeat the text, which may hold a key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected s3://BUCKET or s3://BUCKET/PREFIX; keys and the endpoint go in AWS_* variables";
        let (scheme, rest) = text.split_once("://").ok_or(EXPECTED)?;
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.strip_prefix('/').unwrap_or(prefix);
        let is_name =
            !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        let is_segment = |segment: &str| {
            !["", ".", ".."].contains(&segment)
                && !segment.contains(|letter: char| letter.is_ascii_control() || "?#".contains(letter))
        };
        if !scheme.eq_ignore_ascii_case("s3") || !is_name || !prefix.split_terminator('/').all(is_segment) {
            return Err(EXPECTED);
        }
        Ok(Self { name: name.into(), prefix: prefix.trim_end_matches('/').into() })
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(format!("s3://{}/{}", self.name, self.prefix).trim_end_matches('/'))
    }
}
