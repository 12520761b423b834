//! The names under which a model sees a server's tools and their arguments. A name depends only on the settings and on
//! the server's own name for the tool or argument, so it stays the same when other tools come and go.

const MAX_NAME_CHARS: usize = 64;
const HASH_CHARS: usize = 8;

/// Returns the name that the model sees for a tool. `servers` holds the names of all of the agent's servers.
pub fn of_tool(server: &str, tool: &str, servers: &[String]) -> String {
    let plain = format!("{server}_{tool}");
    // `a_b_c` belongs to the server `a_b`, if there is one, rather than to `a`.
    let is_claimed = servers.iter().any(|other| other.len() > server.len() && plain.starts_with(&format!("{other}_")));
    if plain.len() <= MAX_NAME_CHARS && plain.chars().all(is_valid_char) && !is_claimed {
        return plain;
    }
    sanitize(&plain, &format!("{server}/{tool}"))
}

/// Returns a replacement for an argument's name, if that name would make Anthropic refuse the whole request.
pub fn of_argument(name: &str) -> Option<String> {
    let fits = (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(|c| is_valid_char(c) || c == '.');
    (!fits).then(|| sanitize(name, name))
}

fn is_valid_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

/// Replaces the invalid characters of `plain`, and appends a hash of `identity` that keeps the name unique.
fn sanitize(plain: &str, identity: &str) -> String {
    let stem = plain.chars().map(|c| if is_valid_char(c) { c } else { '_' }).take(MAX_NAME_CHARS - HASH_CHARS - 1);
    let hash = blake3::hash(identity.as_bytes()).to_hex();
    format!("{}_{}", String::from_iter(stem), &hash[..HASH_CHARS])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_valid_and_never_shared() {
        let servers = ["a".to_owned(), "a_b".to_owned()];
        let long = "x".repeat(63);
        let longer = "x".repeat(64);
        let tools = [("a_b", "c"), ("a", "b_c"), ("a", "x.y"), ("a", "x/y"), ("a", "x_y"), ("a", "é")];
        let tools = tools.into_iter().chain([("a", &*long), ("a", &*longer)]);
        let names: Vec<_> = tools.map(|(server, tool)| of_tool(server, tool, &servers)).collect();
        assert_eq!([&names[0], &names[2], &names[4]], ["a_b_c", "a_x_y_bd050a45", "a_x_y"]);
        assert_eq!(HashSet::<&String>::from_iter(&names).len(), names.len());
        for name in names {
            assert!(name.len() <= 64 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'), "{name}");
        }
    }
}
