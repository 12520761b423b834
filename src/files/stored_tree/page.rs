//! The pages of a folder, and their stored form, which `docs/storage.md` describes. Numbers are big-endian.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::{Buf, BufMut, Bytes};

use super::node::{EntryName, StoredFile, StoredFolder, StoredNode, StoredPieceList};
use crate::core::journal::ChunkId;
use crate::files::snapshot::TreeSize;

const PAGE_FORMAT: u8 = 1;

const LOWER_PAGE: u8 = 0;
const FILE: u8 = 1;
const FOLDER: u8 = 2;
const LINK: u8 = 3;

/// A range of a folder's entries, in the order of their names.
#[derive(Debug, Default)]
pub struct FolderPage {
    /// A page of height 0 holds nodes. Any other page holds lower pages.
    pub height: u8,
    pub items: Vec<PageItem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PageItem {
    /// The name of the node, or the first name in the lower page.
    pub name: EntryName,
    pub value: PageValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PageValue {
    Node(StoredNode),
    LowerPage(ChunkId),
}

impl FolderPage {
    /// Returns the bytes that come before a page's items.
    pub fn header(height: u8) -> [u8; 2] {
        [PAGE_FORMAT, height]
    }

    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        bytes.try_get_u8().ok().filter(|format| *format == PAGE_FORMAT)?;
        let mut page = Self { height: bytes.try_get_u8().ok()?, items: Vec::new() };
        while !bytes.is_empty() {
            let item = PageItem::decode(&mut bytes)?;
            if matches!(item.value, PageValue::Node(_)) != (page.height == 0) {
                return None;
            }
            page.items.push(item);
        }
        page.items.shrink_to_fit();
        Some(page)
    }
}

impl PageItem {
    /// Appends the item to `bytes`. A folder must have no edits.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        put_sized(bytes, self.name.as_os_str().as_bytes());
        match &self.value {
            PageValue::LowerPage(id) => {
                bytes.put_u8(LOWER_PAGE);
                bytes.put_slice(&id.0);
            }
            PageValue::Node(StoredNode::File(file)) => {
                bytes.put_u8(FILE);
                bytes.put_u32(file.mode);
                bytes.put_i64(file.modified);
                bytes.put_u64(file.size);
                put_optional(bytes, file.link_group.map(u64::to_be_bytes));
                bytes.put_u8(file.pieces.depth);
                put_sized(bytes, &file.pieces.bytes);
            }
            PageValue::Node(StoredNode::Folder { mode, entries }) => {
                bytes.put_u8(FOLDER);
                put_optional(bytes, mode.map(u32::to_be_bytes));
                bytes.put_u64(entries.size.bytes);
                bytes.put_u64(entries.size.files);
                put_optional(bytes, entries.page.map(|page| page.0));
            }
            PageValue::Node(StoredNode::Link { target }) => {
                bytes.put_u8(LINK);
                put_sized(bytes, target.as_os_str().as_bytes());
            }
        }
    }

    fn decode(bytes: &mut Bytes) -> Option<Self> {
        let name = EntryName::new(OsStr::from_bytes(&take_sized(bytes)?));
        let node = match bytes.try_get_u8().ok()? {
            LOWER_PAGE => return Some(Self { name, value: PageValue::LowerPage(ChunkId::decode(bytes)?) }),
            FILE => StoredNode::File(StoredFile {
                mode: bytes.try_get_u32().ok()?,
                modified: bytes.try_get_i64().ok()?,
                size: bytes.try_get_u64().ok()?,
                link_group: take_optional(bytes)?.map(u64::from_be_bytes),
                pieces: StoredPieceList { depth: bytes.try_get_u8().ok()?, bytes: take_sized(bytes)? },
            }),
            FOLDER => {
                let mode = take_optional(bytes)?.map(u32::from_be_bytes);
                let size = TreeSize { bytes: bytes.try_get_u64().ok()?, files: bytes.try_get_u64().ok()? };
                let page = take_optional(bytes)?.map(ChunkId);
                StoredNode::Folder { mode, entries: StoredFolder { page, edits: None, size } }
            }
            LINK => StoredNode::Link { target: OsStr::from_bytes(&take_sized(bytes)?).into() },
            _ => return None,
        };
        Some(Self { name, value: PageValue::Node(node) })
    }
}

fn put_sized(bytes: &mut Vec<u8>, value: &[u8]) {
    bytes.put_u32(value.len() as u32);
    bytes.put_slice(value);
}

fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.try_get_u32().ok()? as usize;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn put_optional<const LENGTH: usize>(bytes: &mut Vec<u8>, value: Option<[u8; LENGTH]>) {
    bytes.put_u8(value.is_some().into());
    bytes.put_slice(value.as_ref().map_or(&[], |value| value));
}

fn take_optional<const LENGTH: usize>(bytes: &mut Bytes) -> Option<Option<[u8; LENGTH]>> {
    let mut value = [0; LENGTH];
    match bytes.try_get_u8().ok()? {
        0 => Some(None),
        1 => bytes.try_copy_to_slice(&mut value).ok().map(|()| Some(value)),
        _ => None,
    }
}
