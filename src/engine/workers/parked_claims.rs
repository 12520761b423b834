//! The claims that wait on this node for a call. The claim that has waited longest is served first.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::claimed_calls::ClaimedCalls;

/// What a worker asks for.
pub(super) struct ClaimInterest {
    pub queues: HashSet<String>,
    /// A digest of the request's `Idempotency-Key`.
    pub key: Option<String>,
}

impl ClaimInterest {
    /// Returns the names of the queues, and the key.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.queues.iter().chain(&self.key).map(String::as_str)
    }
}

/// Ends the wait of a claim. If its sender is dropped instead, the claim looks for calls in the database.
pub(super) enum ClaimSignal {
    /// The commit that queued this call has also claimed it.
    HandedOver(ClaimedCalls),
    /// The worker has repeated its request, so it no longer listens to this one.
    Superseded,
}

/// A claim as the list holds it.
pub(super) struct ClaimListing {
    pub interest: Arc<ClaimInterest>,
    pub signal: oneshot::Sender<ClaimSignal>,
    takes_hand_overs: bool,
}

#[derive(Default)]
struct ClaimList {
    last_number: u64,
    by_number: BTreeMap<u64, ClaimListing>,
}

impl ClaimList {
    fn take_first(&mut self, is_wanted: impl Fn(&ClaimListing) -> bool) -> Option<ClaimListing> {
        let (&number, _) = self.by_number.iter().find(|(_, listing)| is_wanted(listing))?;
        self.by_number.remove(&number)
    }
}

#[derive(Default)]
pub(super) struct ParkedClaims(Mutex<ClaimList>);

/// A request's place in the list, which it leaves when this value is dropped.
pub(super) struct ParkedClaim<'a> {
    claims: &'a ParkedClaims,
    number: u64,
    signal: oneshot::Receiver<ClaimSignal>,
}

impl ParkedClaims {
    pub fn park(&self, interest: &Arc<ClaimInterest>) -> ParkedClaim<'_> {
        let (sender, signal) = oneshot::channel();
        let mut list = self.0.lock();
        if interest.key.is_some()
            && let Some(earlier) = list.take_first(|listing| listing.interest.key == interest.key)
        {
            let _ = earlier.signal.send(ClaimSignal::Superseded);
        }
        list.last_number += 1;
        let number = list.last_number;
        list.by_number
            .insert(number, ClaimListing { interest: interest.clone(), signal: sender, takes_hand_overs: false });
        ParkedClaim { claims: self, number, signal }
    }

    /// Takes a claim off the list, in order to hand it a call of this queue.
    pub fn reserve(&self, queue: &str) -> Option<ClaimListing> {
        self.0.lock().take_first(|listing| listing.takes_hand_overs && listing.interest.queues.contains(queue))
    }

    /// Makes one claim for this queue or key look in the database. Returns whether there was such a claim.
    pub fn wake_one(&self, name: &str) -> bool {
        let is_interested = |ClaimListing { interest, .. }: &ClaimListing| {
            interest.queues.contains(name) || interest.key.as_deref() == Some(name)
        };
        self.0.lock().take_first(is_interested).is_some()
    }

    pub fn interests(&self) -> Vec<Arc<ClaimInterest>> {
        self.0.lock().by_number.values().map(|listing| listing.interest.clone()).collect()
    }
}

impl ParkedClaim<'_> {
    /// Call this once the database is known to have nothing for the claim. Until then, a new call must not be handed
    /// over: it would pass older calls, or take the place of those that a repeated request has come for.
    pub fn take_hand_overs(&self) {
        if let Some(listing) = self.claims.0.lock().by_number.get_mut(&self.number) {
            listing.takes_hand_overs = true;
        }
    }

    /// Returns `None` if the claim is to look in the database.
    pub async fn signal(&mut self) -> Option<ClaimSignal> {
        (&mut self.signal).await.ok()
    }

    /// Leaves the list. Returns false if someone has already taken the claim off it, and so will signal it.
    pub fn leave(&self) -> bool {
        self.claims.0.lock().by_number.remove(&self.number).is_some()
    }
}

impl Drop for ParkedClaim<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
