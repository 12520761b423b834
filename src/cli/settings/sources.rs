//! Looks up one setting. A flag overrides its environment variable, which overrides the settings file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::agent::python;
use crate::cli::CliResult;

/// A setting that has been looked up, but not parsed.
pub struct RawSetting {
    pub text: String,
    /// The flag, variable or key that the text came from, for error messages.
    pub origin: String,
    /// The folder that relative paths in the text start from.
    pub base: PathBuf,
}

impl RawSetting {
    pub fn parse<T, E: std::fmt::Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> CliResult<T> {
        parse(self.text.trim()).map_err(|reason| format!("{}: {reason}", self.origin))
    }
}

/// The environment and the settings file, in which settings are looked up.
pub struct SettingSources<'a> {
    pub variables: &'a dyn Fn(&str) -> Option<String>,
    /// The path of the settings file, which need not exist.
    pub file: PathBuf,
}

impl SettingSources<'_> {
    /// Returns an environment variable. A blank variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name).filter(|value| !value.trim().is_empty())
    }

    /// Returns the folder of the settings file.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    /// Looks up `key`. The names of its flag and of its `HOLDFAST_` variable are derived from the key.
    pub fn raw_setting(&self, key: &str, flag: Option<String>, in_file: Option<impl ToString>) -> Option<RawSetting> {
        let variable = format!("HOLDFAST_{}", key.to_uppercase());
        if let Some(text) = flag {
            return Some(RawSetting { text, origin: format!("--{}", key.replace('_', "-")), base: PathBuf::new() });
        }
        if let Some(text) = self.variable(&variable) {
            return Some(RawSetting { text, origin: variable, base: PathBuf::new() });
        }
        let origin = format!("{}: {key}", self.file.display());
        Some(RawSetting { text: in_file?.to_string(), origin, base: self.folder().to_owned() })
    }

    pub fn seconds(&self, key: &str, in_file: Option<f64>, min_seconds: f64, default: Duration) -> CliResult<Duration> {
        let parse = |text: &str| match text.parse() {
            Ok(seconds) if (min_seconds..=86_400.0).contains(&seconds) => {
                Ok(Duration::from_secs_f64(f64::abs(seconds)))
            }
            _ => Err(format!("expected {min_seconds} to 86400 seconds, not `{text}`")),
        };
        self.raw_setting(key, None, in_file).map_or(Ok(default), |raw| raw.parse(parse))
    }

    /// Looks up a list of paths. The variable separates them with colons.
    pub fn paths(&self, flags: Vec<PathBuf>, variable: &str, in_file: Option<Vec<PathBuf>>) -> Vec<PathBuf> {
        match self.variable(variable) {
            _ if !flags.is_empty() => flags.iter().map(|path| self.expand_home(path)).collect(),
            Some(list) => {
                list.split(':').filter(|path| !path.is_empty()).map(|path| self.expand_home(path.as_ref())).collect()
            }
            None => in_file.iter().flatten().map(|path| self.folder().join(self.expand_home(path))).collect(),
        }
    }

    pub fn path(&self, flag: Option<PathBuf>, variable: &str, in_file: Option<PathBuf>) -> Option<PathBuf> {
        let direct = flag.or_else(|| self.variable(variable).map(PathBuf::from));
        direct.map(|path| self.expand_home(&path)).or_else(|| Some(self.folder().join(self.expand_home(&in_file?))))
    }

    fn expand_home(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.variable("HOME")) {
            (Ok(rest), Some(home)) => Path::new(&home).join(rest),
            _ => path.to_owned(),
        }
    }

    pub fn data_home(&self) -> CliResult<PathBuf> {
        python::default_data_dir(&|name| self.variable(name))
            .ok_or_else(|| "HOME is not set, so pass --data-dir".into())
    }
}
