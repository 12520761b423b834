//! Reads and writes git's configuration files, and knows which settings cannot make git run anything.

use std::iter::Peekable;
use std::str::Chars;

/// The settings that `git init`, `git clone` and their like write. Each is a section, whether it has a subsection, and
/// its keys.
const HARMLESS: &[(&str, bool, &[&str])] = &[
    (
        "core",
        false,
        &[
            "autocrlf",
            "bare",
            "eol",
            "filemode",
            "ignorecase",
            "logallrefupdates",
            "precomposeunicode",
            "repositoryformatversion",
            "sparsecheckout",
            "sparsecheckoutcone",
            "symlinks",
        ],
    ),
    ("extensions", false, &["objectformat", "partialclone", "refstorage", "relativeworktrees", "worktreeconfig"]),
    ("user", false, &["email", "name"]),
    ("init", false, &["defaultbranch"]),
    ("commit", false, &["gpgsign"]),
    ("gc", false, &["auto"]),
    ("index", false, &["sparse"]),
    ("lfs", false, &["repositoryformatversion"]),
    ("pull", false, &["ff", "rebase"]),
    ("remote", true, &["fetch", "mirror", "partialclonefilter", "promisor", "pushurl", "tagopt", "url"]),
    ("branch", true, &["merge", "rebase", "remote"]),
    ("submodule", false, &["active"]),
    ("submodule", true, &["active", "url"]),
];

#[derive(Debug, PartialEq)]
pub(super) struct Setting {
    /// In lower case, as is the key.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// A key that stands alone has none.
    pub value: Option<String>,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    pub fn is_harmless(&self) -> bool {
        let is_listed = HARMLESS.iter().any(|(section, has_subsection, keys)| {
            self.section == *section && self.subsection.is_some() == *has_subsection && keys.contains(&&*self.key)
        });
        // A URL of the form `helper::address` names a program, and one that starts with a dash is an option.
        let value = self.value.as_deref().unwrap_or_default();
        let names_program = value.contains("::") || value.starts_with('-') && self.key != "tagopt";
        is_listed && !names_program && self.is_plain_text()
    }

    /// Whether [`write`] gives git exactly this setting.
    pub fn is_plain_text(&self) -> bool {
        let mut letters = self.subsection.iter().chain(&self.value).flat_map(|text| text.chars());
        !letters.any(|letter| letter.is_control() || letter == char::REPLACEMENT_CHARACTER)
    }
}

pub(super) struct Parsed {
    pub settings: Vec<Setting>,
    /// Whether the text is valid to its end. If not, `settings` are those before the fault.
    pub is_valid: bool,
}

pub(super) fn parse(bytes: &[u8]) -> Parsed {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut parser = Parser { letters: text.trim_start_matches('\u{feff}').chars().peekable() };
    let mut settings = Vec::new();
    let is_valid = parser.read_all(&mut settings).is_some();
    Parsed { settings, is_valid }
}

/// Lays out settings in plain text as git itself does.
pub(super) fn write(settings: &[Setting]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
    let mut text = String::new();
    let mut last_header = String::new();
    for Setting { section, subsection, key, value } in settings {
        let header = match subsection {
            Some(subsection) => format!("[{section} \"{}\"]\n", escape(subsection)),
            None => format!("[{section}]\n"),
        };
        if header != last_header {
            text += &header;
            last_header = header;
        }
        text += &match value {
            Some(value) if value.trim() != value || value.contains([';', '#']) => {
                format!("\t{key} = \"{}\"\n", escape(value))
            }
            Some(value) => format!("\t{key} = {}\n", escape(value)),
            None => format!("\t{key}\n"),
        };
    }
    text
}

/// Whether `now` is `before` followed by the upstreams of branches that had none, on remotes that it already named.
pub(super) fn only_adds_upstreams(before: &[u8], now: &[u8]) -> bool {
    // After a backslash, the first new line would be part of a value.
    let ends_cleanly = before.ends_with(b"\n") && !before.trim_ascii_end().ends_with(b"\\");
    let Some(tail) = now.strip_prefix(before).filter(|tail| ends_cleanly && !tail.is_empty()) else { return false };
    let known = parse(before).settings;
    let has = |section: &str, name: &Option<String>| {
        name.is_some() && known.iter().any(|setting| setting.section == section && setting.subsection == *name)
    };
    let is_upstream = |setting: &Setting| {
        let names_no_other_remote = setting.key != "remote" || has("remote", &setting.value);
        setting.section == "branch"
            && setting.is_harmless()
            && !has("branch", &setting.subsection)
            && names_no_other_remote
    };
    let added = parse(tail).settings;
    write(&added).as_bytes() == tail && added.iter().all(is_upstream)
}

/// Each method gives `None` where git would report a bad line.
struct Parser<'a> {
    letters: Peekable<Chars<'a>>,
}

impl Parser<'_> {
    fn read_all(&mut self, settings: &mut Vec<Setting>) -> Option<()> {
        let mut section = String::new();
        let mut subsection = None;
        while let Some(&letter) = self.letters.peek() {
            match letter {
                '#' | ';' => drop(self.read_while(|letter| letter != '\n')),
                '[' => (section, subsection) = self.read_header()?,
                _ if letter.is_ascii_whitespace() => drop(self.letters.next()),
                _ if letter.is_ascii_alphabetic() => {
                    let key = self.read_while(|letter| letter.is_ascii_alphanumeric() || letter == '-').to_lowercase();
                    self.skip_blanks();
                    let value = match self.letters.next() {
                        None | Some('\n') => None,
                        Some('=') => Some(self.read_value()?),
                        Some(_) => return None,
                    };
                    settings.push(Setting { section: section.clone(), subsection: subsection.clone(), key, value });
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn read_header(&mut self) -> Option<(String, Option<String>)> {
        self.letters.next();
        let name = self.read_while(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter)).to_lowercase();
        if self.letters.next_if_eq(&']').is_some() {
            // `[section.subsection]` is an older spelling.
            return Some(match name.split_once('.') {
                Some((section, subsection)) => (section.into(), Some(subsection.into())),
                None => (name, None),
            });
        }
        self.skip_blanks();
        self.letters.next_if_eq(&'"')?;
        let mut subsection = String::new();
        loop {
            match self.letters.next()? {
                '"' => break,
                '\n' => return None,
                '\\' => subsection.push(self.letters.next()?),
                letter => subsection.push(letter),
            }
        }
        self.letters.next_if_eq(&']')?;
        Some((name, Some(subsection)))
    }

    fn read_value(&mut self) -> Option<String> {
        let mut value = String::new();
        // Blanks count only if more of the value follows them.
        let mut blanks = String::new();
        let mut is_quoted = false;
        while let Some(letter) = self.letters.next().filter(|letter| *letter != '\n') {
            if !is_quoted && letter.is_ascii_whitespace() {
                blanks.extend((!value.is_empty()).then_some(letter));
                continue;
            }
            if !is_quoted && matches!(letter, '#' | ';') {
                self.read_while(|letter| letter != '\n');
                continue;
            }
            value += &std::mem::take(&mut blanks);
            match letter {
                '"' => is_quoted = !is_quoted,
                '\\' => match self.letters.next().unwrap_or('\n') {
                    '\n' => {}
                    't' => value.push('\t'),
                    'b' => value.push('\u{8}'),
                    'n' => value.push('\n'),
                    escaped @ ('\\' | '"') => value.push(escaped),
                    _ => return None,
                },
                _ => value.push(letter),
            }
        }
        (!is_quoted).then_some(value)
    }

    fn skip_blanks(&mut self) {
        self.read_while(|letter| letter == ' ' || letter == '\t');
    }

    fn read_while(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.letters.next_if(|letter| is_wanted(*letter))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_setting_is_read_alike() {
        for text in [
            "[core]\n\thooksPath = my hooks\n",
            "\u{feff}[CORE] HOOKSPATH=\"my hooks\" ; why\r\n",
            "# note\n[core]\r\nhookspath = my \\\nhooks  ",
        ] {
            let parsed = parse(text.as_bytes());
            assert!(parsed.is_valid, "{text}");
            assert_eq!(write(&parsed.settings), "[core]\n\thookspath = my hooks\n");
        }
    }

    #[test]
    fn what_git_wrote_is_written_back_the_same() {
        let text = "[core]\n\tbare = false\n[remote \"a\\\"b\"]\n\turl = \"/srv/#1\"\n\tmirror\n";
        let parsed = parse(text.as_bytes());
        assert!(parsed.settings.iter().all(Setting::is_harmless));
        assert_eq!(write(&parsed.settings), text);
    }

    #[test]
    fn only_an_upstream_on_a_known_remote_may_be_added() {
        let before = "# Mine\n[remote \"origin\"]\n\turl = /srv/a\n[branch \"main\"]\n\tremote = origin\n";
        let may_add = |tail: &str| only_adds_upstreams(before.as_bytes(), format!("{before}{tail}").as_bytes());
        assert!(may_add("[branch \"topic\"]\n\tremote = origin\n\tmerge = refs/heads/topic\n"));
        for tail in [
            "[branch \"topic\"]\n\tremote = /srv/b\n",
            "[branch \"main\"]\n\tmerge = refs/heads/other\n",
            "[branch \"topic\"]\n\tremote = origin\n[core]\n\tpager = x\n",
            "\tpushRemote = /srv/b\n",
        ] {
            assert!(!may_add(tail), "{tail}");
        }
    }

    #[test]
    fn a_setting_that_can_name_a_program_is_not_harmless() {
        let text = "[core]\nfsmonitor = x\n[include]\npath = x\n[alias]\nst = !x\n[remote.a]\nurl = ext::x\n\
                    [user]\nname = a\\n[core]\n[submodule \"a\"]\nupdate = !x\n";
        let parsed = parse(text.as_bytes());
        assert_eq!(parsed.settings.iter().map(Setting::is_harmless).collect::<Vec<_>>(), [false; 6]);
        assert!(!parse(b"[core\nbare = true").is_valid);
    }
}
