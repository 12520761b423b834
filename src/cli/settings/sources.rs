//! Where a setting comes from: a flag beats its variable, which beats the file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::agent::python;
use crate::cli::Outcome;

/// A setting's text, with where it came from for an error, and the folder that its paths start from.
pub struct Given {
    pub text: String,
    pub origin: String,
    pub base: PathBuf,
}

impl Given {
    pub fn parse<T, E: std::fmt::Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Outcome<T> {
        parse(self.text.trim()).map_err(|why| format!("{}: {why}", self.origin))
    }
}

pub struct Sources<'a> {
    pub variables: &'a dyn Fn(&str) -> Option<String>,
    pub file: PathBuf,
}

impl Sources<'_> {
    /// A blank variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name).filter(|value| !value.trim().is_empty())
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    pub fn text(&self, key: &str, flag: Option<String>, in_file: Option<impl ToString>) -> Option<Given> {
        let variable = format!("HOLDFAST_{}", key.to_uppercase());
        let given = |text, origin, base: &Path| Given { text, origin, base: base.to_owned() };
        let here = Path::new("");
        flag.map(|text| given(text, format!("--{}", key.replace('_', "-")), here))
            .or_else(|| Some(given(self.variable(&variable)?, variable, here)))
            .or_else(|| Some(given(in_file?.to_string(), format!("{}: {key}", self.file.display()), self.folder())))
    }

    pub fn seconds(&self, key: &str, in_file: Option<f64>, least: f64, default: Duration) -> Outcome<Duration> {
        let parse = |text: &str| match text.parse() {
            Ok(seconds) if (least..=86_400.0).contains(&seconds) => Ok(Duration::from_secs_f64(f64::abs(seconds))),
            _ => Err(format!("expected {least} to 86400 seconds, not `{text}`")),
        };
        self.text(key, None, in_file).map_or(Ok(default), |given| given.parse(parse))
    }

    pub fn paths(&self, flags: Vec<PathBuf>, variable: &str, in_file: Option<Vec<PathBuf>>) -> Vec<PathBuf> {
        match self.variable(variable) {
            _ if !flags.is_empty() => flags.iter().map(|path| self.expand(path)).collect(),
            Some(list) => {
                list.split(':').filter(|path| !path.is_empty()).map(|path| self.expand(path.as_ref())).collect()
            }
            None => in_file.iter().flatten().map(|path| self.folder().join(self.expand(path))).collect(),
        }
    }

    pub fn path(&self, flag: Option<PathBuf>, variable: &str, in_file: Option<PathBuf>) -> Option<PathBuf> {
        let direct = flag.or_else(|| self.variable(variable).map(PathBuf::from));
        direct.map(|path| self.expand(&path)).or_else(|| Some(self.folder().join(self.expand(&in_file?))))
    }

    fn expand(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.variable("HOME")) {
            (Ok(rest), Some(home)) => Path::new(&home).join(rest),
            _ => path.to_owned(),
        }
    }

    pub fn data_home(&self) -> Outcome<PathBuf> {
        python::default_data_dir(&|name| self.variable(name))
            .ok_or_else(|| "HOME is not set, so pass --data-dir".into())
    }
}
