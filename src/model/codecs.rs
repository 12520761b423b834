//! Chooses the codec for each wire format.

use super::anthropic::MessagesCodec;
use super::chat::ChatCodec;
use super::responses::ResponsesCodec;
use super::wire::WireCodec;
use crate::agent::WireFormat;

pub fn codec_for(format: WireFormat) -> &'static dyn WireCodec {
    match format {
        WireFormat::Chat => &ChatCodec,
        WireFormat::Responses => &ResponsesCodec,
        WireFormat::Messages => &MessagesCodec,
    }
}
