//! The person's folder, and the changes that the agent and the person make to it.
//!
//! Each file has three *slots*. A slot is a line with a value, and fixed lines keep it from its neighbours. A value is new
//! each time, and begins with the name of whoever set it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fastrand::Rng;

/// The values of a file's slots.
pub type Slots = [String; 3];
/// The files of a folder, by their relative paths.
pub type FolderState = BTreeMap<String, Slots>;

const PATHS: [&str; 5] = ["a", "b", "src/c", "src/deep/d", "docs/e"];
/// This many files make a write last long enough for some kills to meet it.
const BULK_FILES: usize = 60;

/// Returns the slot and the value of a line that is a slot.
pub fn parse_slot(line: &str) -> Option<(usize, String)> {
    let (slot, value) = line.strip_prefix("slot ")?.split_once(": ")?;
    Some((slot.parse().unwrap(), value.to_owned()))
}

fn text_of(slots: &Slots) -> String {
    (0..3).map(|slot| format!("above {slot}\nslot {slot}: {}\nbelow {slot}\n", slots[slot])).collect()
}

fn filled_with(value: &str) -> Slots {
    [value; 3].map(String::from)
}

/// Saves a file as an editor does, so that no reader sees half of it.
fn save(folder: &Path, path: &str, slots: &Slots) {
    let scratch = folder.with_extension("saving");
    fs::write(&scratch, text_of(slots)).unwrap();
    fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    fs::rename(scratch, folder.join(path)).unwrap();
}

pub fn first_files(folder: &Path) -> FolderState {
    let files: FolderState = PATHS[..4].iter().map(|path| (path.to_string(), filled_with("first"))).collect();
    files.iter().for_each(|(path, slots)| save(folder, path, slots));
    files
}

/// Reads every file, and fails at one that is not in the form of the others, such as a scratch file.
pub fn read_folder(folder: &Path) -> FolderState {
    let mut files = FolderState::new();
    let mut unread = vec![folder.to_owned()];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let values: Vec<_> = text.lines().filter_map(parse_slot).map(|(_, value)| value).collect();
        let slots = values.try_into().unwrap_or_else(|_| panic!("{} holds {text:?}", path.display()));
        assert_eq!(text, text_of(&slots));
        files.insert(path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned(), slots);
    }
    files
}

pub fn edit_as_person(folder: &Path, state: &mut FolderState, random: &mut Rng) {
    let path = PATHS[random.usize(..PATHS.len())];
    let value = format!("person-{}", random.u64(..));
    let slot = random.usize(..3);
    if random.usize(..8) == 0 {
        if state.remove(path).is_some() {
            fs::remove_file(folder.join(path)).unwrap();
        }
        return;
    }
    let slots = state.entry(path.to_owned()).or_insert_with(|| filled_with(&value));
    slots[slot] = value;
    save(folder, path, slots);
}

pub fn agents_command(random: &mut Rng) -> String {
    let path = PATHS[random.usize(..PATHS.len())];
    let value = format!("agent-{}", random.u64(..));
    let slot = random.usize(..3);
    let print = format!("printf '{}'", text_of(&filled_with(&value)));
    match random.usize(..10) {
        0 => format!("rm -f {path}"),
        1 => "rm -rf bulk".into(),
        2 | 3 => format!("mkdir -p bulk; for n in $(seq {BULK_FILES}); do {print} > bulk/$n; done"),
        _ => format!(
            "if test -e {path}; then sed -i 's/^slot {slot}: .*/slot {slot}: {value}/' {path}; \
             else mkdir -p $(dirname {path}); {print} > {path}; fi"
        ),
    }
}
