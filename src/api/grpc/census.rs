//! Counts the messages within a request before it is decoded. Two bytes of one become a hundred or more in memory.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

use super::pb;
use crate::api::http::MAX_VALUES;
use crate::core::protocol::{Error, ErrorCode};

/// What stands before each request: a flag and a length.
pub const PREFIX_BYTES: usize = 5;

/// Types go by their full names.
#[derive(Default)]
struct Schema {
    /// By a call's path.
    requests: HashMap<String, String>,
    /// For each type, the fields that are messages themselves.
    fields: HashMap<String, Vec<(u64, String)>>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    for file in FileDescriptorSet::decode(pb::DESCRIPTORS).expect("they are compiled with the program").file {
        for service in &file.service {
            let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
            schema.requests.extend(service.method.iter().map(|it| (path(it.name()), it.input_type().to_owned())));
        }
        file.message_type.iter().for_each(|message| schema.add(&format!(".{}", file.package()), message));
    }
    schema
});

impl Schema {
    fn add(&mut self, scope: &str, message: &DescriptorProto) {
        let name = format!("{scope}.{}", message.name());
        message.nested_type.iter().for_each(|nested| self.add(&name, nested));
        let inner = message.field.iter().filter(|field| field.r#type() == Type::Message);
        self.fields.insert(name, inner.map(|field| (field.number() as u64, field.type_name().to_owned())).collect());
    }
}

/// What is malformed is passed over, for the decoder to refuse.
pub fn check(path: &str, mut body: &[u8]) -> Result<(), Error> {
    let Some(request) = SCHEMA.requests.get(path) else { return Ok(()) };
    let mut open = Vec::new();
    let mut count = 0;
    while count <= MAX_VALUES {
        let Some((fields, bytes)) = open.last_mut() else {
            let Some(bytes) = next_request(&mut body) else { return Ok(()) };
            open.push((&SCHEMA.fields[request], bytes));
            count += 1;
            continue;
        };
        let Some((number, content)) = next_delimited(bytes) else {
            open.pop();
            continue;
        };
        let fields: &Vec<_> = fields;
        if let Some((_, name)) = fields.iter().find(|(known, _)| *known == number) {
            open.push((&SCHEMA.fields[name], content));
            count += 1;
        }
    }
    Err(Error::new(ErrorCode::TooLarge, format!("the request holds more than {MAX_VALUES} messages and map entries")))
}

fn next_request<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [_, length @ ..]: [u8; PREFIX_BYTES] = body.split_off(..PREFIX_BYTES)?.try_into().ok()?;
    body.split_off(..u32::from_be_bytes(length) as usize)
}

/// The number and the content of the next field that has a length.
fn next_delimited<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    loop {
        let key = prost::encoding::decode_varint(bytes).ok()?;
        match key & 7 {
            0 => _ = prost::encoding::decode_varint(bytes).ok()?,
            1 => _ = bytes.split_off(..8)?,
            2 => {
                let length = prost::decode_length_delimiter(&mut *bytes).ok()?;
                return Some((key >> 3, bytes.split_off(..length)?));
            }
            // The start or the end of a group, whose fields follow as any others.
            3 | 4 => {}
            5 => _ = bytes.split_off(..4)?,
            _ => return None,
        }
    }
}
