//! Reads a profile from the AWS CLI's two files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::net::EnvLookup;
use crate::text::read_text;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct AwsProfile {
    pub name: String,
    /// Whether `AWS_PROFILE` names this profile. If not, this is the default profile, which need not exist.
    pub is_explicit: bool,
    config_file: Option<PathBuf>,
    credentials_file: Option<PathBuf>,
}

impl AwsProfile {
    pub fn from_env(env: EnvLookup<'_>) -> Self {
        let explicit_name = env("AWS_PROFILE");
        let file = |variable, name| env(variable).or_else(|| Some(format!("{}/.aws/{name}", env("HOME")?)));
        Self {
            is_explicit: explicit_name.is_some(),
            name: explicit_name.unwrap_or_else(|| "default".into()),
            config_file: file("AWS_CONFIG_FILE", "config").map(PathBuf::from),
            credentials_file: file("AWS_SHARED_CREDENTIALS_FILE", "credentials").map(PathBuf::from),
        }
    }

    /// Reads the profile's current settings. The credentials file overrides the config file, and a missing file counts
    /// as empty.
    pub fn read(&self) -> HashMap<String, String> {
        let content = |path: &Option<PathBuf>| read_text(path.as_ref()?, MAX_FILE_BYTES).ok();
        let config = content(&self.config_file).unwrap_or_default();
        let credentials = content(&self.credentials_file).unwrap_or_default();
        let mut settings = if self.name == "default" { parse_section(&config, "default") } else { HashMap::new() };
        settings.extend(parse_section(&config, &format!("profile {}", self.name)));
        settings.extend(parse_section(&credentials, &self.name));
        settings
    }
}

/// Returns the `key = value` lines under `[title]`.
fn parse_section(file: &str, title: &str) -> HashMap<String, String> {
    let mut settings = HashMap::new();
    let mut is_inside = false;
    // A key without a value, such as `s3 =`, is followed by indented settings that belong to that key and not to the
    // profile.
    let mut nested_under = None;
    for line in file.lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) || nested_under.is_some_and(|parent| indent > parent) {
            continue;
        }
        nested_under = None;
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = heading.replace('"', "").split_whitespace().eq(title.split_whitespace());
        } else if let Some((key, value)) = line.split_once('=') {
            if value.trim().is_empty() {
                nested_under = Some(indent);
            } else if is_inside {
                settings.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_has_only_its_own_settings() {
        let file = "[default]\r\nregion = a\r\n[ profile  work ] # mine\r\n; region = b\r\nRegion=c\r\ns3 =\r\n  region = d\r\n\
                    secret = x=y\r\n[profile other]\r\nregion = e\r\n";
        let expected = [("region", "c"), ("secret", "x=y")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(parse_section(file, "profile work"), HashMap::from(expected));
    }
}
