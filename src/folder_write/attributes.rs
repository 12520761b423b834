//! Carries a file's extended attributes over to the file that replaces it. On Linux, its access control list is one of them.

use std::fs::File;
use std::io;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};

/// Linux allows no longer value, and no longer list of names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const ACCESS_LIST: &str = "system.posix_acl_access";
/// These give privileges to the old content, or describe it.
const CONTENT_ATTRIBUTES: [&str; 5] =
    ["security.capability", "security.ima", "security.evm", "com.apple.decmpfs", "com.apple.ResourceFork"];

/// Copies what the process may read and set. The access control list must not be left behind, since the mode would then
/// give the file's group all that the list gave to anyone. Set the mode afterwards.
pub(super) fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let mut names = vec![0_u8; MAX_ATTRIBUTE_BYTES];
    // Some file systems have no attributes.
    let Ok(length) = flistxattr(old, names.as_mut_slice()) else { return Ok(()) };
    let mut value = vec![0_u8; MAX_ATTRIBUTE_BYTES];
    let mut copy = |name: &[u8]| -> io::Result<()> {
        let length = fgetxattr(old, name, value.as_mut_slice())?;
        Ok(fsetxattr(new, name, &value[..length], XattrFlags::empty())?)
    };
    let mut has_access_list = false;
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if name == ACCESS_LIST.as_bytes() {
            has_access_list = true;
        } else if !CONTENT_ATTRIBUTES.iter().any(|skipped| name == skipped.as_bytes()) {
            let _ = copy(name);
        }
    }
    // The list comes last, since it may take away the right to set the others.
    if has_access_list {
        return copy(ACCESS_LIST.as_bytes());
    }
    // The new file may have inherited a list from the scratch folder.
    let _ = fremovexattr(new, ACCESS_LIST);
    Ok(())
}
