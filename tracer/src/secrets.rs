//! Keeps credentials in a command line out of a trace that will be sent to someone else.

const MASK: &str = "***";

/// Masks the values of `--token X`, `--api-key=X` and `HF_TOKEN=X`, and passwords in URLs.
pub fn mask(command: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut value_is_secret = false;
    let mut mask_word = |word: &str| {
        let names_next = word.starts_with('-') && !word.contains('=') && names_secret(word) || word.ends_with("Bearer");
        let is_secret = std::mem::replace(&mut value_is_secret, names_next) && !word.starts_with("--");
        if is_secret { MASK.into() } else { mask_assignments(&mask_url_password(word)) }
    };
    // One argument can be a whole command, as after `sh -c`.
    command.into_iter().map(|argument| argument.split(' ').map(&mut mask_word).collect::<Vec<_>>().join(" ")).collect()
}

fn names_secret(name: &str) -> bool {
    let last_word = name.rsplit(['-', '_', '.', '?']).next().unwrap_or_default().to_lowercase();
    ["token", "key", "secret", "password", "passwd", "pass", "auth", "credentials"]
        .iter()
        .any(|word| last_word.ends_with(word))
}

fn mask_assignments(word: &str) -> String {
    let mask_one = |part: &str| match part.match_indices('=').find(|(at, _)| names_secret(&part[..*at])) {
        Some((at, _)) => format!("{}={MASK}", &part[..at]),
        None => part.into(),
    };
    word.split('&').map(mask_one).collect::<Vec<_>>().join("&")
}

fn mask_url_password(word: &str) -> String {
    let masked = || {
        let (scheme, rest) = word.split_once("://")?;
        let at = rest.split('/').next()?.rfind('@')?;
        let user = rest[..at].split_once(':').map_or(String::new(), |(user, _)| format!("{user}:"));
        Some(format!("{scheme}://{user}{MASK}{}", &rest[at..]))
    };
    masked().unwrap_or_else(|| word.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_masked_and_nothing_else() {
        let masked = |words: &[&str]| super::mask(words.iter().map(|word| word.to_string())).join("|");
        assert_eq!(
            masked(&["run", "--api-key=s", "--Token", "s", "--max-tokens", "9"]),
            "run|--api-key=***|--Token|***|--max-tokens|9"
        );
        assert_eq!(masked(&["sh", "-c", "HF_TOKEN=s go --password s x"]), "sh|-c|HF_TOKEN=*** go --password *** x");
        assert_eq!(masked(&["--db=pg://me:s@host/x?a=1&key=s"]), "--db=pg://me:***@host/x?a=1&key=***");
    }
}
