//! Finds the call that a server's `elicitation/create` belongs to.
//!
//! Users may share a session, so a question that could belong to either of two calls is refused, and is never guessed at.
//! A call that was given up counts too, because its server may go on with it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

/// A question that a server waits to have answered.
pub struct LiveElicitation {
    pub params: Value,
    /// Takes the result for the server, or what is wrong with its request.
    pub reply: oneshot::Sender<Result<Value, String>>,
}

/// The calls that are in flight in one session.
#[derive(Default)]
pub struct ElicitationRouter {
    calls: Mutex<HashMap<u64, RoutedCall>>,
    next_key: AtomicU64,
    /// The users who have given up a call, by a cancel or a time-out.
    users_who_gave_up: Mutex<HashSet<String>>,
    needs_new_session: AtomicBool,
}

struct RoutedCall {
    user: String,
    /// This is `None` for the moment between the call's registration and its sending.
    request: Option<RequestId>,
    questions: mpsc::Sender<LiveElicitation>,
}

/// Keeps a call registered. If it is dropped before the response has come, the call has been given up.
pub struct CallRegistration<'a> {
    router: &'a ElicitationRouter,
    key: u64,
}

impl ElicitationRouter {
    pub fn register(&self, user: &str, questions: mpsc::Sender<LiveElicitation>) -> CallRegistration<'_> {
        let key = self.next_key.fetch_add(1, Relaxed);
        self.calls.lock().insert(key, RoutedCall { user: user.into(), request: None, questions });
        CallRegistration { router: self, key }
    }

    /// Whether a question was refused because of a call that was given up. Only a new session is rid of that call.
    pub fn needs_new_session(&self) -> bool {
        self.needs_new_session.load(Relaxed)
    }

    /// Passes a question to its call, and waits for the answer. `origin` is the request in whose response stream the question
    /// came, which only HTTP can tell.
    pub async fn ask(&self, params: Value, origin: Option<&RequestId>) -> Result<Value, String> {
        while origin.is_some() && self.calls.lock().values().any(|call| call.request.is_none()) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let (reply, answer) = oneshot::channel();
        self.route(LiveElicitation { params, reply }, origin)?;
        answer.await.unwrap_or_else(|_| Ok(serde_json::json!({"action": "cancel"})))
    }

    fn route(&self, question: LiveElicitation, origin: Option<&RequestId>) -> Result<(), String> {
        let calls = self.calls.lock();
        // A call that waits for an answer counts too, because its server may ask again meanwhile.
        let mut candidates = calls.values().filter(|call| origin.is_none() || call.request.as_ref() == origin);
        let (Some(call), None) = (candidates.next(), candidates.next()) else {
            return Err("the client cannot tell which call this request belongs to".into());
        };
        if origin.is_none() && self.users_who_gave_up.lock().iter().any(|user| *user != call.user) {
            self.needs_new_session.store(true, Relaxed);
            return Err("this request may belong to a call that was cancelled; make the call again".into());
        }
        call.questions.try_send(question).map_err(|_| "the call has too many open requests".to_owned())
    }
}

impl CallRegistration<'_> {
    pub fn note_sent(&self, request: &RequestId) {
        if let Some(call) = self.router.calls.lock().get_mut(&self.key) {
            call.request = Some(request.clone());
        }
    }

    pub fn note_response(self) {
        self.router.calls.lock().remove(&self.key);
    }
}

impl Drop for CallRegistration<'_> {
    fn drop(&mut self) {
        let mut calls = self.router.calls.lock();
        self.router.users_who_gave_up.lock().extend(calls.remove(&self.key).map(|call| call.user));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn question() -> LiveElicitation {
        LiveElicitation { params: Value::Null, reply: oneshot::channel().0 }
    }

    #[test]
    fn a_question_that_may_be_of_a_cancelled_call_reaches_no_other_user() {
        let router = ElicitationRouter::default();
        let (sender, questions) = mpsc::channel(8);
        router.register("bob", sender.clone()).note_response();
        drop(router.register("ann", sender.clone()));
        let of_ann = router.register("ann", sender.clone());
        router.route(question(), None).unwrap();
        of_ann.note_response();
        assert!(!router.needs_new_session());

        let of_bob = router.register("bob", sender);
        of_bob.note_sent(&RequestId::Number(4));
        assert!(router.route(question(), None).is_err());
        assert!(router.needs_new_session());
        assert_eq!(questions.len(), 1);
        router.route(question(), Some(&RequestId::Number(4))).unwrap();
    }

    #[test]
    fn a_question_goes_to_its_own_call_or_to_none() {
        let router = ElicitationRouter::default();
        let (first_sender, first) = mpsc::channel(8);
        let (second_sender, second) = mpsc::channel(8);
        let calls = [first_sender, second_sender].map(|sender| router.register("ann", sender));
        calls[1].note_sent(&RequestId::Number(2));
        assert!(router.route(question(), None).is_err());
        router.route(question(), Some(&RequestId::Number(2))).unwrap();
        assert_eq!([first.len(), second.len()], [0, 1]);
        assert!(router.route(question(), None).is_err());
        let [_first_call, second_call] = calls;
        drop(second_call);
        router.route(question(), None).unwrap();
        assert_eq!([first.len(), second.len()], [1, 1]);
    }
}
