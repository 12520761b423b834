//! Shares the work of packing and unpacking archives fairly between users.
//!
//! An archive or a patch is written in short slices. Each user has at most one slice in the queue for the cores, so the
//! users take turns, however many downloads each has asked for and however large they are.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::core::protocol::{Owner, RequestError};
use crate::task::run_blocking;

/// About how many bytes of files one slice is made from.
pub(super) const SLICE_BYTES: u64 = 512 << 10;
/// An open archive holds buffers, so one user's further requests wait.
const MAX_OPEN_PER_USER: usize = 16;
/// Packing a slice takes a whole core.
static PACKING_PERMITS: Semaphore = Semaphore::const_new(2);
/// Unpacking takes a core, and memory for each entry. One user cannot take all the permits.
static UNPACKING_PERMITS: Semaphore = Semaphore::const_new(4);
const MAX_UNPACKING_PER_USER: usize = 2;
static USERS: Mutex<BTreeMap<String, Weak<UserArchives>>> = Mutex::new(BTreeMap::new());

struct UserArchives {
    open: Arc<Semaphore>,
    packing: Arc<Semaphore>,
    unpacking: Arc<Semaphore>,
}

/// A download that is written a slice at a time.
pub(super) trait SlicedDownload: Send + Sized + 'static {
    /// This blocks.
    fn next_slice(self: Box<Self>) -> Result<DownloadSlice<Self>, RequestError>;
}

pub(super) struct DownloadSlice<D> {
    pub bytes: Bytes,
    /// This is `None` after the last slice.
    pub rest: Option<Box<D>>,
}

/// Streams the download that `begin` opens, which may block. A failure after the first slice cuts the stream short.
pub(super) async fn stream_in_turns<D: SlicedDownload>(
    owner: &Owner,
    begin: impl FnOnce() -> Result<Box<D>, RequestError> + Send + 'static,
) -> Result<BoxStream<'static, io::Result<Bytes>>, RequestError> {
    let ticket = ArchiveTicket::take(owner).await;
    let first = ticket.in_turn(|| begin()?.next_slice()).await?;
    let next_slice = |state: Option<(Box<D>, ArchiveTicket)>| async move {
        let Some((download, ticket)) = state else { return Ok(None) };
        let DownloadSlice { bytes, rest } = ticket.in_turn(|| download.next_slice()).await.map_err(|error| {
            tracing::warn!(error = error.detail, "a download was cut short");
            io::Error::other(error.detail)
        })?;
        Ok(Some((bytes, rest.map(|rest| (rest, ticket)))))
    };
    let later = stream::try_unfold(first.rest.map(|rest| (rest, ticket)), next_slice);
    Ok(stream::iter([Ok(first.bytes)]).chain(later).boxed())
}

/// The right to unpack one archive.
pub struct UnpackingTicket {
    _user: Arc<UserArchives>,
    _users_permit: Option<OwnedSemaphorePermit>,
    _permit: Option<SemaphorePermit<'static>>,
}

impl UnpackingTicket {
    pub async fn take(owner: &Owner) -> Self {
        let user = archives_of(owner);
        let users_permit = user.unpacking.clone().acquire_owned().await.ok();
        Self { _user: user, _users_permit: users_permit, _permit: UNPACKING_PERMITS.acquire().await.ok() }
    }
}

/// One open archive's right to have slices packed.
struct ArchiveTicket {
    user: Arc<UserArchives>,
    _open: Option<OwnedSemaphorePermit>,
}

impl ArchiveTicket {
    async fn take(owner: &Owner) -> Self {
        let user = archives_of(owner);
        Self { _open: user.open.clone().acquire_owned().await.ok(), user }
    }

    /// Waits for the user's turn, and then runs short blocking work.
    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let users_turn = self.user.packing.clone().acquire_owned().await;
        let core = PACKING_PERMITS.acquire().await;
        run_blocking(move || {
            let result = work();
            drop(core);
            drop(users_turn);
            result
        })
        .await
    }
}

fn archives_of(owner: &Owner) -> Arc<UserArchives> {
    let mut users = USERS.lock();
    users.retain(|_, user| user.strong_count() > 0);
    users.get(owner.as_str()).and_then(Weak::upgrade).unwrap_or_else(|| {
        let open = Arc::new(Semaphore::new(MAX_OPEN_PER_USER));
        let unpacking = Arc::new(Semaphore::new(MAX_UNPACKING_PER_USER));
        let user = Arc::new(UserArchives { open, packing: Arc::new(Semaphore::new(1)), unpacking });
        users.insert(owner.as_str().to_owned(), Arc::downgrade(&user));
        user
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_user_with_many_slices_waiting_does_not_hold_up_another() {
        let busy = ArchiveTicket::take(&Owner::named("busy", crate::core::protocol::UserRole::User).unwrap()).await;
        let mut gates = Vec::new();
        let mut slices = Vec::new();
        for _ in 0..4 {
            let (gate, held) = std::sync::mpsc::channel::<()>();
            let mut slice = busy.in_turn(move || held.recv()).boxed();
            assert!((&mut slice).now_or_never().is_none());
            gates.push(gate);
            slices.push(slice);
        }
        let other = ArchiveTicket::take(&Owner::named("other", crate::core::protocol::UserRole::User).unwrap()).await;
        assert_eq!(other.in_turn(|| "packed").await, "packed");
    }
}
