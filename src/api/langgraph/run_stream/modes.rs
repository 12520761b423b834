//! The stream modes that a client can ask for, and the kinds of frame that each mode has.

use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum StreamMode {
    Values,
    Updates,
    MessagesTuple,
    Messages,
    Tools,
    Custom,
    Tasks,
    Checkpoints,
    Debug,
    Events,
    Lifecycle,
}

/// A kind of frame. It converts into the frame's `event` name.
#[derive(Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum StreamEvent {
    Values,
    Updates,
    #[strum(serialize = "messages")]
    MessagesTuple,
    #[strum(serialize = "messages/metadata")]
    MessagesMetadata,
    #[strum(serialize = "messages/partial")]
    MessagesPartial,
    #[strum(serialize = "messages/complete")]
    MessagesComplete,
    Tools,
    Custom,
    Tasks,
    Checkpoints,
    Debug,
    Events,
    Lifecycle,
}

impl StreamEvent {
    /// Returns the mode that a client must ask for to be sent such frames.
    pub fn mode(self) -> StreamMode {
        match self {
            Self::MessagesMetadata | Self::MessagesPartial | Self::MessagesComplete => StreamMode::Messages,
            Self::Values => StreamMode::Values,
            Self::Updates => StreamMode::Updates,
            Self::MessagesTuple => StreamMode::MessagesTuple,
            Self::Tools => StreamMode::Tools,
            Self::Custom => StreamMode::Custom,
            Self::Tasks => StreamMode::Tasks,
            Self::Checkpoints => StreamMode::Checkpoints,
            Self::Debug => StreamMode::Debug,
            Self::Events => StreamMode::Events,
            Self::Lifecycle => StreamMode::Lifecycle,
        }
    }
}
