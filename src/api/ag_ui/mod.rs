//! AG-UI 1.0, at `/ag-ui/{agent}`. It translates between the protocol and the engine, and stores nothing of its own.
//!
//! An AG-UI run is the part of an execution up to its next pause or its end. A front end sends its whole conversation
//! with every request: `input` reads that request, `exchange` turns it into a command, and `event_stream` sends the
//! events.

mod event_stream;
mod exchange;
mod handler;
mod input;
mod input_content;
mod interrupts;
mod messages;
mod open_reply;
mod request;

pub use handler::routes;
