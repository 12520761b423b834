//! Reads and writes git's configuration files, and knows which settings cannot make git run anything.

use std::iter::Peekable;
use std::str::Chars;

/// The keys of one section that cannot make git run a program.
struct HarmlessGitKeys {
    section: &'static str,
    has_subsection: bool,
    keys: &'static [&'static str],
}

const fn in_section(section: &'static str, keys: &'static [&'static str]) -> HarmlessGitKeys {
    HarmlessGitKeys { section, has_subsection: false, keys }
}

const fn in_subsections(section: &'static str, keys: &'static [&'static str]) -> HarmlessGitKeys {
    HarmlessGitKeys { section, has_subsection: true, keys }
}

/// The settings that `git init`, `git clone` and similar commands write.
const HARMLESS: &[HarmlessGitKeys] = &[
    in_section(
        "core",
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
    in_section("extensions", &["objectformat", "partialclone", "refstorage", "relativeworktrees", "worktreeconfig"]),
    in_section("user", &["email", "name"]),
    in_section("init", &["defaultbranch"]),
    in_section("commit", &["gpgsign"]),
    in_section("gc", &["auto"]),
    in_section("index", &["sparse"]),
    in_section("lfs", &["repositoryformatversion"]),
    in_section("pull", &["ff", "rebase"]),
    in_subsections("remote", &["fetch", "mirror", "partialclonefilter", "promisor", "pushurl", "tagopt", "url"]),
    in_subsections("branch", &["merge", "rebase", "remote"]),
    in_section("submodule", &["active"]),
    in_subsections("submodule", &["active", "url"]),
];

/// One key and value of a git configuration file.
#[derive(Debug, PartialEq)]
pub(super) struct GitSetting {
    /// The section and the key are in lower case.
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// A key that stands alone has no value.
    pub value: Option<String>,
}

impl GitSetting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    pub fn is_harmless(&self) -> bool {
        let is_listed = HARMLESS.iter().any(|HarmlessGitKeys { section, has_subsection, keys }| {
            self.section == *section && self.subsection.is_some() == *has_subsection && keys.contains(&&*self.key)
        });
        // A URL of the form `helper::address` names a program, and a URL that starts with a dash is read as an option.
        let value = self.value.as_deref().unwrap_or_default();
        let names_program = value.contains("::") || value.starts_with('-') && self.key != "tagopt";
        is_listed && !names_program && self.is_plain_text()
    }

    /// Whether git would read back exactly this setting from the output of [`write`].
    pub fn is_plain_text(&self) -> bool {
        let mut characters = self.subsection.iter().chain(&self.value).flat_map(|text| text.chars());
        !characters.any(|character| character.is_control() || character == char::REPLACEMENT_CHARACTER)
    }
}

pub(super) struct ParsedGitConfig {
    pub settings: Vec<GitSetting>,
    /// Whether the text is valid to its end. If it is not, `settings` holds the settings before the error.
    pub is_valid: bool,
}

pub(super) fn parse(bytes: &[u8]) -> ParsedGitConfig {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    let text = text.replace("\r\n", "\n");
    let mut parser = GitConfigParser { characters: text.chars().peekable() };
    let mut settings = Vec::new();
    let is_valid = parser.read_all(&mut settings).is_some();
    ParsedGitConfig { settings, is_valid }
}

/// Formats settings the way git itself does.
pub(super) fn write(settings: &[GitSetting]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
    let mut text = String::new();
    let mut last_header = String::new();
    for GitSetting { section, subsection, key, value } in settings {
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

/// Whether `now` consists of `before` followed only by upstreams for branches that had no settings, on remotes that
/// `before` already names.
pub(super) fn only_adds_upstreams(before: &[u8], now: &[u8]) -> bool {
    // After a backslash, the first new line would be part of a value.
    let ends_cleanly = before.ends_with(b"\n") && !before.trim_ascii_end().ends_with(b"\\");
    let Some(tail) = now.strip_prefix(before) else { return false };
    if !ends_cleanly || tail.is_empty() {
        return false;
    }
    let known = parse(before).settings;
    let has = |section: &str, name: &Option<String>| {
        name.is_some() && known.iter().any(|setting| setting.section == section && setting.subsection == *name)
    };
    let is_upstream = |setting: &GitSetting| {
        let names_no_other_remote = setting.key != "remote" || has("remote", &setting.value);
        setting.section == "branch"
            && setting.is_harmless()
            && !has("branch", &setting.subsection)
            && names_no_other_remote
    };
    let added = parse(tail).settings;
    write(&added).as_bytes() == tail && added.iter().all(is_upstream)
}

/// A parser for git's configuration syntax. Each method returns `None` where git would report a bad line.
struct GitConfigParser<'a> {
    characters: Peekable<Chars<'a>>,
}

impl GitConfigParser<'_> {
    fn read_all(&mut self, settings: &mut Vec<GitSetting>) -> Option<()> {
        let mut section = String::new();
        let mut subsection = None;
        while let Some(&character) = self.characters.peek() {
            match character {
                '#' | ';' => drop(self.read_while(|character| character != '\n')),
                '[' => (section, subsection) = self.read_header()?,
                _ if character.is_ascii_whitespace() => drop(self.characters.next()),
                _ if character.is_ascii_alphabetic() => {
                    let key = self
                        .read_while(|character| character.is_ascii_alphanumeric() || character == '-')
                        .to_lowercase();
                    self.skip_blanks();
                    let value = match self.characters.next() {
                        None | Some('\n') => None,
                        Some('=') => Some(self.read_value()?),
                        Some(_) => return None,
                    };
                    settings.push(GitSetting { section: section.clone(), subsection: subsection.clone(), key, value });
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// Reads a section header, and returns the section and the subsection.
    fn read_header(&mut self) -> Option<(String, Option<String>)> {
        self.characters.next();
        let name =
            self.read_while(|character| character.is_ascii_alphanumeric() || "-.".contains(character)).to_lowercase();
        if self.characters.next_if_eq(&']').is_some() {
            // `[section.subsection]` is an older spelling.
            return Some(match name.split_once('.') {
                Some((section, subsection)) => (section.into(), Some(subsection.into())),
                None => (name, None),
            });
        }
        self.skip_blanks();
        self.characters.next_if_eq(&'"')?;
        let mut subsection = String::new();
        loop {
            match self.characters.next()? {
                '"' => break,
                '\n' => return None,
                '\\' => subsection.push(self.characters.next()?),
                character => subsection.push(character),
            }
        }
        self.characters.next_if_eq(&']')?;
        Some((name, Some(subsection)))
    }

    fn read_value(&mut self) -> Option<String> {
        let mut value = String::new();
        // Blanks count only if more of the value follows them.
        let mut blanks = String::new();
        let mut is_quoted = false;
        while let Some(character) = self.characters.next().filter(|character| *character != '\n') {
            if !is_quoted && character.is_ascii_whitespace() {
                if !value.is_empty() {
                    blanks.push(character);
                }
                continue;
            }
            if !is_quoted && matches!(character, '#' | ';') {
                self.read_while(|character| character != '\n');
                continue;
            }
            value += &std::mem::take(&mut blanks);
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' => match self.characters.next().unwrap_or('\n') {
                    '\n' => {}
                    't' => value.push('\t'),
                    'b' => value.push('\u{8}'),
                    'n' => value.push('\n'),
                    escaped @ ('\\' | '"') => value.push(escaped),
                    _ => return None,
                },
                _ => value.push(character),
            }
        }
        (!is_quoted).then_some(value)
    }

    fn skip_blanks(&mut self) {
        self.read_while(|character| character == ' ' || character == '\t');
    }

    fn read_while(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.characters.next_if(|character| is_wanted(*character))).collect()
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
        assert!(parsed.settings.iter().all(GitSetting::is_harmless));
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
        assert_eq!(parsed.settings.iter().map(GitSetting::is_harmless).collect::<Vec<_>>(), [false; 6]);
        assert!(!parse(b"[core\nbare = true").is_valid);
    }
}
