//! Keeps credentials in a command line out of a trace that will be sent to someone else.

const MASK: &str = "***";
const QUOTES: [char; 2] = ['"', '\''];

/// Masks the values of `--token X`, `--api-key=X`, `HF_TOKEN=X` and `X-Api-Key: X`, and passwords in URLs.
pub fn mask(command: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut is_announced = false;
    let mask_argument = |argument: String| {
        let is_one_word = !argument.contains(char::is_whitespace);
        if std::mem::replace(&mut is_announced, is_one_word && announces_secret(&argument))
            && !argument.starts_with("--")
        {
            return MASK.into();
        }
        match argument.split_once('=') {
            Some((name, _)) if name.starts_with('-') && !name.contains(' ') && names_secret(name) => {
                format!("{name}={MASK}")
            }
            _ => mask_text(&argument),
        }
    };
    command.into_iter().map(mask_argument).collect()
}

/// The same within one argument, which can be a whole command, as after `sh -c`.
pub fn mask_text(text: &str) -> String {
    let (mut masked, mut rest, mut is_announced) = (String::new(), text, false);
    while let Some(start) = rest.find(|c: char| !c.is_whitespace()) {
        masked += &rest[..start];
        rest = &rest[start..];
        let word = rest.split(|c: char| c.is_whitespace()).next().unwrap_or_default();
        let is_secret = is_announced && !word.starts_with("--") && !is_scheme(word);
        let secret_start = if is_secret { Some(0) } else { assigned_secret(word) };
        let public = &word[..secret_start.unwrap_or(word.len())];
        masked += &mask_urls(public);
        rest = &rest[public.len()..];
        if secret_start.is_some() {
            masked += MASK;
            rest = &rest[secret_len(rest, public.contains('?') || public.starts_with('&'))..];
        }
        is_announced = secret_start.is_none() && announces_secret(word);
    }
    masked + rest
}

fn names_secret(name: &str) -> bool {
    let name = name.trim_end_matches(QUOTES).to_lowercase();
    ["token", "key", "secret", "password", "passwd", "passphrase", "pass", "auth", "authorization", "credentials"]
        .iter()
        .any(|word| name.ends_with(word))
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic"].contains(&word.trim_start_matches(QUOTES).to_lowercase().as_str())
}

/// Whether the next word is a secret.
fn announces_secret(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=') && names_secret(word)
        || word.strip_suffix(':').is_some_and(names_secret)
        || word.ends_with("Bearer")
        || word == "Basic"
}

/// Where the value starts, in `NAME=VALUE` or `"NAME":VALUE`.
fn assigned_secret(word: &str) -> Option<usize> {
    let assigns = |at: usize| word[at..].starts_with('=') || word[..at].ends_with(QUOTES) && at + 1 < word.len();
    word.match_indices(['=', ':'])
        .map(|(at, _)| at)
        .find(|&at| assigns(at) && names_secret(&word[..at]))
        .map(|at| at + 1)
}

/// Up to the first space outside quotes, or in a URL's query to the next parameter.
fn secret_len(text: &str, in_query: bool) -> usize {
    let mut quote = None;
    let is_end = |c: char| {
        if QUOTES.contains(&c) && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        quote.is_none() && (c.is_whitespace() || in_query && c == '&')
    };
    text.find(is_end).unwrap_or(text.len())
}

fn mask_urls(word: &str) -> String {
    let mask_one = |rest: &str| {
        let at = rest.split('/').next()?.rfind('@')?;
        let user = rest[..at].split_once(':').map_or(String::new(), |(user, _)| format!("{user}:"));
        Some(format!("{user}{MASK}{}", &rest[at..]))
    };
    let parts =
        word.split("://").enumerate().map(|(index, part)| mask_one(part).filter(|_| index > 0).unwrap_or(part.into()));
    parts.collect::<Vec<_>>().join("://")
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_are_masked_and_nothing_else() {
        for (words, masked) in [
            ("run|--api-key=s|--Token|s|--max-tokens|9", "run|--api-key=***|--Token|***|--max-tokens|9"),
            ("--password|two words|--secret=two words|--auth|--fast", "--password|***|--secret=***|--auth|--fast"),
            ("sh|-c|HF_TOKEN=s go --password s x", "sh|-c|HF_TOKEN=*** go --password *** x"),
            ("-c|KEY='a b' go\t--token  \"c d\"\nnext ", "-c|KEY=*** go\t--token  ***\nnext "),
            ("--db=pg://me:s@host/x?a=1&key=s&b=2&token=s", "--db=pg://me:***@host/x?a=1&key=***&b=2&token=***"),
            ("s3://a:s@one,https://s@two/me@home", "s3://a:***@one,https://***@two/me@home"),
            ("-H|Authorization: Bearer s|-H|X-Api-Key: s", "-H|Authorization: Bearer ***|-H|X-Api-Key: ***"),
            (r#"{"api_key": "a b", "n": 1}|{"token":"s"}"#, r#"{"api_key": *** "n": 1}|{"token":***"#),
            ("|me@home|é= |--mode|basic|x", "|me@home|é= |--mode|basic|x"),
        ] {
            assert_eq!(super::mask(words.split('|').map(String::from)).join("|"), masked);
        }
    }
}
