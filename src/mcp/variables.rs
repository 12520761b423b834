//! Fills in the environment variables that a server's settings refer to.
//!
//! A reference is `${NAME}` or `${NAME:-default}`. `${env:NAME}`, as editors write it, means `${NAME}`. `$${` stands
//! for the text `${`.

use crate::net::EnvLookup;

/// One `${...}` that names a variable.
struct VariableReference<'a> {
    name: &'a str,
    /// The value to use if the variable is unset or empty, as in a shell.
    default: Option<&'a str>,
}

impl<'a> VariableReference<'a> {
    /// Parses the text between the braces.
    fn parse(text: &'a str) -> Option<Self> {
        let (name, default) = match text.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (text, None),
        };
        let name = name.strip_prefix("env:").unwrap_or(name);
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then_some(Self { name, default })
    }
}

/// Replaces each reference in `template`, and adds each variable's value to `secrets`. No error quotes a value.
pub fn expand_variables(template: &str, env: EnvLookup<'_>, secrets: &mut Vec<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or("a ${ is never closed with }; write $${ for that text")?;
        let VariableReference { name, default } = VariableReference::parse(inside)
            .ok_or("only ${NAME} and ${NAME:-default} are filled in, from the environment; write $${ for that text")?;
        if default.is_some_and(|default| default.contains("${")) {
            return Err(format!("the default of {name} holds another ${{; write a plain value there"));
        }
        expanded.push_str(before);
        match (env(name).filter(|value| default.is_none() || !value.is_empty()), default) {
            (Some(value), _) => {
                expanded.push_str(&value);
                secrets.push(value);
            }
            (None, Some(default)) => expanded.push_str(default),
            (None, None) => {
                return Err(format!(
                    "{name} is not set; export it, give it a default as in ${{{name}:-value}}, or write the value here"
                ));
            }
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// Returns the names of the variables that `text` refers to. Anything else in `${...}` is skipped.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|after| Some(VariableReference::parse(after.split_once('}')?.0)?.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(name: &str) -> Option<String> {
        [("HOST", "db.test"), ("EMPTY", ""), ("ODD", "${HOST}")]
            .into_iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value.into())
    }

    #[test]
    fn references_are_filled_in_once_and_only_values_are_secrets() {
        for (template, expected, hidden) in [
            ("http://${HOST}/${env:HOST}", "http://db.test/db.test", &["db.test"; 2][..]),
            ("${HOST:-other} ${UNSET:-a:-b} ${EMPTY:-c} ${UNSET:-}", "db.test a:-b c ", &["db.test"]),
            ("${ODD}", "${HOST}", &["${HOST}"]),
            ("$HOST $${HOST} $", "$HOST ${HOST} $", &[]),
        ] {
            let mut secrets = Vec::new();
            assert_eq!(expand_variables(template, &env, &mut secrets).unwrap(), expected);
            assert_eq!(secrets, hidden);
        }
    }

    #[test]
    fn a_reference_that_cannot_be_filled_in_is_explained() {
        for (template, cause) in [
            ("${UNSET}", "UNSET is not set"),
            ("${HOST", "never closed"),
            ("${input:api-key}", "only ${NAME}"),
            ("${}", "only ${NAME}"),
            ("${UNSET:-${HOST}}", "holds another"),
        ] {
            let error = expand_variables(template, &env, &mut Vec::new()).unwrap_err();
            assert!(error.contains(cause), "{template}: {error}");
        }
    }
}
