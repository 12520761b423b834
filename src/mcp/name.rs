//! The name under which a model sees a server's tool. It depends on the settings and the tool's own name alone, so
//! it stays the same whichever other tools come and go. The same goes for the names of its arguments.

const MAX_NAME_CHARS: usize = 64;
const HASH_CHARS: usize = 8;

pub fn public(server: &str, tool: &str, servers: &[String]) -> String {
    let plain = format!("{server}_{tool}");
    // `a_b_c` belongs to the server `a_b`, if there is one, rather than to `a`.
    let claimed = servers.iter().any(|other| other.len() > server.len() && plain.starts_with(&format!("{other}_")));
    if plain.len() <= MAX_NAME_CHARS && plain.chars().all(valid) && !claimed {
        return plain;
    }
    respell(&plain, &format!("{server}/{tool}"))
}

/// Another name for an argument whose own would have Anthropic refuse the whole request.
pub fn of_argument(name: &str) -> Option<String> {
    let fits = (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(|c| valid(c) || c == '.');
    (!fits).then(|| respell(name, name))
}

fn valid(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

fn respell(plain: &str, identity: &str) -> String {
    let stem = plain.chars().map(|c| if valid(c) { c } else { '_' }).take(MAX_NAME_CHARS - HASH_CHARS - 1);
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
        let names: Vec<_> = tools.map(|(server, tool)| public(server, tool, &servers)).collect();
        assert_eq!([&names[0], &names[2], &names[4]], ["a_b_c", "a_x_y_bd050a45", "a_x_y"]);
        assert_eq!(HashSet::<&String>::from_iter(&names).len(), names.len());
        for name in names {
            assert!(name.len() <= 64 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'), "{name}");
        }
    }
}
