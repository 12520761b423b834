//! Limits the number of nested messages in a request, before the request is decoded.
//!
//! A limit on size is not enough, since a message of two bytes takes a hundred or more in memory.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{WireType, decode_varint};
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

use super::pb;
use crate::api::http::MAX_REQUEST_VALUES;
use crate::core::protocol::{ErrorCode, RequestError};

/// The length of gRPC's prefix before each request, which holds a compression flag and the request's length.
pub const PREFIX_BYTES: usize = 5;

/// The part of the protobuf schema that says where messages nest. Types are named by their full names.
#[derive(Default)]
struct NestingSchema {
    /// The request type of each call, by the call's path.
    request_types: HashMap<String, String>,
    /// For each type, the fields that are messages themselves.
    message_fields: HashMap<String, Vec<NestedMessageField>>,
}

struct NestedMessageField {
    number: u64,
    type_name: String,
}

/// An encoded message that has been scanned in part.
struct PartlyScannedMessage<'a> {
    fields: &'static [NestedMessageField],
    unread: &'a [u8],
}

static SCHEMA: LazyLock<NestingSchema> = LazyLock::new(|| {
    let mut schema = NestingSchema::default();
    for file in FileDescriptorSet::decode(pb::DESCRIPTORS).expect("they are compiled with the program").file {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                schema.request_types.insert(path, method.input_type().to_owned());
            }
        }
        for message in &file.message_type {
            schema.add_type(&format!(".{}", file.package()), message);
        }
    }
    schema
});

impl NestingSchema {
    fn add_type(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        for nested in &message.nested_type {
            self.add_type(&name, nested);
        }
        let fields = message
            .field
            .iter()
            .filter(|field| field.r#type() == Type::Message)
            .map(|field| NestedMessageField { number: field.number() as u64, type_name: field.type_name().to_owned() });
        self.message_fields.insert(name, fields.collect());
    }
}

/// Refuses a call's body if it holds too many messages. Malformed data is skipped here, and the decoder refuses it
/// later.
pub fn check_message_count(path: &str, mut body: &[u8]) -> Result<(), RequestError> {
    let Some(request_type) = SCHEMA.request_types.get(path) else { return Ok(()) };
    let mut stack: Vec<PartlyScannedMessage<'_>> = Vec::new();
    let mut count = 0;
    while count <= MAX_REQUEST_VALUES {
        let Some(message) = stack.last_mut() else {
            let Some(request) = next_request(&mut body) else { return Ok(()) };
            stack.push(PartlyScannedMessage { fields: &SCHEMA.message_fields[request_type], unread: request });
            count += 1;
            continue;
        };
        let Some((number, content)) = next_delimited_field(&mut message.unread) else {
            stack.pop();
            continue;
        };
        if let Some(field) = message.fields.iter().find(|field| field.number == number) {
            stack.push(PartlyScannedMessage { fields: &SCHEMA.message_fields[&field.type_name], unread: content });
            count += 1;
        }
    }
    Err(RequestError::new(
        ErrorCode::TooLarge,
        format!("the request holds more than {MAX_REQUEST_VALUES} messages and map entries"),
    ))
}

fn next_request<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [_, length @ ..]: [u8; PREFIX_BYTES] = body.split_off(..PREFIX_BYTES)?.try_into().ok()?;
    body.split_off(..u32::from_be_bytes(length) as usize)
}

/// Skips to the next length-delimited field, and returns its number and its content.
fn next_delimited_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    loop {
        let key = decode_varint(bytes).ok()?;
        match WireType::try_from(key & 7).ok()? {
            WireType::Varint => _ = decode_varint(bytes).ok()?,
            WireType::SixtyFourBit => _ = bytes.split_off(..8)?,
            WireType::ThirtyTwoBit => _ = bytes.split_off(..4)?,
            WireType::LengthDelimited => {
                let length = prost::decode_length_delimiter(&mut *bytes).ok()?;
                return Some((key >> 3, bytes.split_off(..length)?));
            }
            // A group's fields lie between these two markers, and are read like any other fields.
            WireType::StartGroup | WireType::EndGroup => {}
        }
    }
}
