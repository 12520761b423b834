//! Defines [`ServiceThread`].

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use parking_lot::Mutex;

/// A thread that serves all commands of the process. It starts with its first message, and never ends.
pub(super) struct ServiceThread<Message> {
    name: &'static str,
    serve: fn(Receiver<Message>),
    sender: Mutex<Option<Sender<Message>>>,
}

impl<Message: Send + 'static> ServiceThread<Message> {
    pub const fn new(name: &'static str, serve: fn(Receiver<Message>)) -> Self {
        Self { name, serve, sender: Mutex::new(None) }
    }

    /// Fails if the thread cannot be started. The next message then tries again.
    pub fn send(&self, message: Message) -> io::Result<()> {
        let mut started = self.sender.lock();
        let sender = match &mut *started {
            Some(sender) => sender,
            None => {
                let (sender, receiver) = mpsc::channel();
                let serve = self.serve;
                std::thread::Builder::new().name(self.name.into()).spawn(move || serve(receiver))?;
                started.insert(sender)
            }
        };
        sender.send(message).map_err(|_| io::Error::other(format!("the {} thread has ended", self.name)))
    }
}
