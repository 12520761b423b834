//! The hash by which Holdfast tells whether a request still begins as an earlier request did.

/// A hash of the start of a request. It leaves out the cache marks and the settings, because no signature of reasoning
/// covers them.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct PrefixDigest([u8; 16]);

impl PrefixDigest {
    /// Returns the digest of the content that `self` covers, followed by `bytes`.
    pub fn followed_by(self, bytes: &[u8]) -> Self {
        let mut next = Self::default();
        blake3::Hasher::new().update(&self.0).update(bytes).finalize_xof().fill(&mut next.0);
        next
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl std::fmt::Display for PrefixDigest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}
