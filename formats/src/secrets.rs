//! Keeps credentials in command lines and variables out of a trace that will be sent to someone else. Nothing marks a
//! secret as one, so only what is plainly harmless is kept.

use crate::machine::is_rocm_variable;
use std::path::Path;

pub const MASK: &str = "***";
const QUOTES: [char; 2] = ['"', '\''];
const JOINTS: [char; 3] = ['-', '_', '.'];
const MAX_WORD: usize = 16;
const MAX_SHORT_PART: usize = 12;
const MAX_NAME: usize = 64;
const MAX_DIGITS: usize = 12;
/// A name that ends so is that of a secret.
const SECRET_ENDINGS: &str = "token key secret secrets password passwords passwd passphrase passcode pass pw pwd auth \
                              authorization credential credentials creds cookie jwt";
/// These end ordinary words too, so they count only as a name's whole last part.
const SECRET_PARTS: [&str; 5] = ["pin", "psk", "otp", "pat", "salt"];
/// A word and a number make the commonest kind of password. These words make a type, a model or a part of a job.
const NUMBERED_WORDS: &str = "gfx mi sm fp bf tf int uint float bfloat complex utf sha md rocm hip cuda gpu cpu node rank \
                              host eth ib run exp test step stage epoch layer conv top zero python py gpt llama qwen \
                              gemma phi vgg cifar";
/// Services start their tokens so.
const TOKEN_STARTS: [&str; 7] = ["hf_", "sk-", "sk_", "ghp_", "gho_", "glpat-", "xox"];
/// These stand between a header's name and its secret.
const SCHEMES: [&str; 3] = ["basic", "bearer", "token"];
const LOGIN_NAMES: [&str; 3] = ["u", "user", "login"];

/// What an option says of its value.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Anything,
    /// Only a number or a path that exists is harmless.
    Doubtful,
    /// A port or a password: programs differ on what `-p` takes.
    Port,
    /// A user's name, which a password may follow.
    Login,
    Secret,
    Script,
}

/// Masks the texts of one process, whose relative paths start in `folder`.
pub struct Masker<'a> {
    pub folder: &'a Path,
}

impl Masker<'_> {
    pub fn command(&self, words: impl IntoIterator<Item = String>) -> Vec<String> {
        // A process can replace all its words by one title.
        let mut expected = Expected::Script;
        words
            .into_iter()
            .map(|word| self.word(&word, std::mem::replace(&mut expected, expected_after(&word))))
            .collect()
    }

    /// The value of a variable.
    pub fn variable(&self, name: &str, value: &str) -> String {
        match expected_of(name) {
            _ if !is_rocm_variable(name) => MASK.into(),
            Expected::Anything => self.word(value, Expected::Script),
            expected => self.value(value, expected),
        }
    }

    fn word(&self, word: &str, expected: Expected) -> String {
        let gives_secret = word.starts_with('-') && word.split_once('=').is_some_and(|(name, _)| names_secret(name));
        let is_script = || word.contains(char::is_whitespace) && !gives_secret && !self.exists(word);
        match expected {
            Expected::Script if is_script() => self.script(word),
            Expected::Secret if !word.starts_with("--") => MASK.into(),
            Expected::Doubtful | Expected::Port | Expected::Login if !word.starts_with('-') => {
                self.value(word, expected)
            }
            _ => self.value(word, Expected::Anything),
        }
    }

    /// Several words in one, as after `sh -c`.
    fn script(&self, mut rest: &str) -> String {
        let (mut masked, mut expected) = (String::new(), Expected::Anything);
        while let Some(start) = rest.find(|c: char| !c.is_whitespace()) {
            let (space, token) = (&rest[..start], first_token(&rest[start..]));
            let word = if expected == Expected::Secret { token } else { token.trim_end_matches(';') };
            let is_operator =
                expected != Expected::Secret && word.len() <= 4 && word.chars().all(|c| "|&<>12=".contains(c));
            let unquoted = word.trim_matches(QUOTES);
            let own = match expected {
                _ if is_operator => word.into(),
                // Only a word without quotes can be the next option.
                Expected::Secret => self.word(word, expected),
                _ => self.word(unquoted, expected),
            };
            masked.extend([space, if own == unquoted { word } else { &own }, &token[word.len()..]]);
            let is_scheme = expected == Expected::Secret && SCHEMES.contains(&unquoted.to_lowercase().as_str());
            expected = if word == "=" || is_scheme { Expected::Secret } else { expected_after(unquoted) };
            rest = &rest[start + token.len()..];
        }
        masked + rest
    }

    fn value(&self, text: &str, expected: Expected) -> String {
        let is_harmless = |item: &str| match expected {
            Expected::Secret | Expected::Login => false,
            Expected::Doubtful => is_number(item) || self.exists(item),
            Expected::Port => is_number(item) && item.parse().unwrap_or(0u64) <= u16::MAX.into() || self.exists(item),
            _ => is_number(item) || is_plain(item) || is_option(item) || self.exists(item) || is_numbered(item),
        };
        if expected != Expected::Secret && text.is_empty() || is_harmless(text) {
            return text.into();
        }
        if expected == Expected::Login && !text.contains(':') {
            return self.value(text, Expected::Anything);
        }
        if expected != Expected::Anything {
            return MASK.into();
        }
        let is_list =
            text.split(',').all(is_harmless) || text.split(':').all(|item| item.contains('/') && self.exists(item));
        let parts = || self.assignment(text).or_else(|| url(text)).or_else(|| self.new_path(text));
        if is_list { text.into() } else { parts().unwrap_or(MASK.into()) }
    }

    /// `--option=VALUE`, `VARIABLE=VALUE` or `some.setting=VALUE`.
    fn assignment(&self, text: &str) -> Option<String> {
        // What ends in `=` is as likely to be Base64.
        let (name, value) =
            text.split_once('=').filter(|(name, value)| name.starts_with('-') || value.contains(|c| c != '='))?;
        (is_option(name) || is_name(name)).then_some(())?;
        let is_variable = match name.strip_prefix('-') {
            // As in -DNAME=VALUE.
            Some(option) => !option.starts_with('-') && option.contains(char::is_uppercase),
            None => !name.contains(['.', '-']),
        };
        // Only so much nesting is harmless, and the stack is finite.
        (value.matches('=').count() <= MAX_WORD).then_some(())?;
        Some(format!(
            "{name}={}",
            if is_variable { self.variable(name, value) } else { self.value(value, expected_of(name)) }
        ))
    }

    /// A path that does not exist yet: the part that does, and the rest if that is short words.
    fn new_path(&self, text: &str) -> Option<String> {
        let ends = text.match_indices('/').map(|(at, _)| at + 1).take_while(|&end| self.exists(&text[..end]));
        let (known, rest) = text.split_at(ends.last().unwrap_or(0));
        let is_path = text.contains('/') || text.starts_with('.');
        let is_kept = is_path && rest.split('/').all(is_plain_part);
        (is_kept || !known.is_empty()).then(|| format!("{known}{}", if is_kept { rest } else { MASK }))
    }

    /// Where the process is, or as a program on the PATH.
    fn exists(&self, text: &str) -> bool {
        let is_program = || {
            let folders = std::env::var_os("PATH").filter(|_| !text.contains('/')).unwrap_or_default();
            std::env::split_paths(&folders).any(|folder| folder.is_absolute() && folder.join(text).is_file())
        };
        let holds_secret = || {
            let mut names = text.match_indices(['=', ':', ' ']).map(|(at, _)| &text[..at]);
            text.contains("://") || names.any(|name| expected_after(name) == Expected::Secret || names_secret(name))
        };
        !text.is_empty() && (self.folder.join(text).symlink_metadata().is_ok() || is_program()) && !holds_secret()
    }
}

/// Up to the first space that no quote, bracket or backslash protects.
fn first_token(text: &str) -> &str {
    let (mut quote, mut depth, mut is_escaped) = (None, 0, false);
    let is_end = |c: char| {
        match c {
            _ if std::mem::take(&mut is_escaped) => return false,
            '\\' => is_escaped = true,
            '"' | '\'' | '`' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            '(' | '{' | '[' if quote.is_none() => depth += 1,
            ')' | '}' | ']' if quote.is_none() => depth -= 1,
            _ => {}
        }
        quote.is_none() && depth <= 0 && c.is_whitespace()
    };
    text.split(is_end).next().unwrap_or_default()
}

fn url(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://").filter(|(scheme, _)| scheme.split('+').all(is_short))?;
    let (rest, query) =
        rest.split_at(rest.find(['?', '#']).filter(|&at| !rest[at..].contains('@')).unwrap_or(rest.len()));
    let (login, place) = match rest.rsplit_once('@') {
        // The `@` may be in a query's value.
        Some((login, _)) if login.contains(['?', '=']) => return Some(format!("{scheme}://{MASK}")),
        Some((login, place)) => {
            let user = login.split_once(':').filter(|(user, _)| is_short(user));
            (user.map_or(format!("{MASK}@"), |(user, _)| format!("{user}:{MASK}@")), place)
        }
        None => (String::new(), rest),
    };
    let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
    let (name, port) = host.split_once(':').unwrap_or((host, "0"));
    let host = if (is_name(name) || is_number(name) || name.is_empty()) && is_number(port) { host } else { MASK };
    let path = if path.split('/').all(is_plain_part) { path.into() } else { format!("/{MASK}") };
    Some(format!("{scheme}://{login}{host}{path}{}", if query.is_empty() { String::new() } else { format!("?{MASK}") }))
}

fn names_secret(name: &str) -> bool {
    let name = name.trim_end_matches(QUOTES).trim_end_matches(|c: char| c.is_ascii_digit()).to_lowercase();
    SECRET_ENDINGS.split(' ').any(|ending| name.ends_with(ending)) || SECRET_PARTS.contains(&last_part(&name))
}

fn last_part(name: &str) -> &str {
    name.rsplit(JOINTS).next().unwrap_or(name)
}

/// Of the value of an option or a variable.
fn expected_of(name: &str) -> Expected {
    let name = name.trim_start_matches('-');
    match () {
        () if names_secret(name) => Expected::Secret,
        () if LOGIN_NAMES.contains(&last_part(&name.to_lowercase())) => Expected::Login,
        () if name.eq_ignore_ascii_case("p") => Expected::Port,
        () if name.split(JOINTS).any(names_secret) => Expected::Doubtful,
        () => Expected::Anything,
    }
}

/// Of the next word.
fn expected_after(word: &str) -> Expected {
    let is_header = word.strip_suffix(':').is_some_and(names_secret);
    let scheme = word.to_lowercase();
    match word.strip_prefix('-').filter(|_| !word.contains('=')) {
        _ if is_header || scheme.ends_with("bearer") || word == "Basic" => Expected::Secret,
        Some(flags) if flags.len() <= 4 && flags.ends_with('c') && !flags.starts_with('-') => Expected::Script,
        Some(name) => expected_of(name),
        // As in `config set password VALUE`.
        None if is_name(word) && (names_secret(word) || word == "login") => Expected::Doubtful,
        None => Expected::Anything,
    }
}

/// Such as 10, -1, 3e-4, 11.0.0, 224x224 and 0xff. A longer one can be a card's or a key.
fn is_number(text: &str) -> bool {
    if let Some(digits) = text.strip_prefix("0x") {
        return digits.len() <= 8 && digits.chars().all(|c| c.is_ascii_hexdigit());
    }
    let digits = text.chars().filter(char::is_ascii_digit).count();
    (1..=MAX_DIGITS).contains(&digits)
        && text.chars().all(|c| c.is_ascii_digit() || "+-.:exE%".contains(c))
        && text.split(|c: char| c.is_ascii_digit()).all(|between| between.len() <= 2)
}

/// Such as train, Adam, SGD, resnet50, gfx90a and 2GiB. Letters and digits that alternate, or cases that do, are random.
fn is_word(text: &str) -> bool {
    let (letters, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let (digits, suffix) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let is_lower = |text: &str| text.chars().all(|c| c.is_ascii_lowercase());
    let has_one_case = is_lower(letters) || letters.chars().all(|c| c.is_ascii_uppercase());
    match (letters, digits) {
        ("", "") => false,
        ("", _) => digits.len() <= 8 && suffix.len() <= 3 && suffix.chars().all(|c| c.is_ascii_alphabetic()),
        (_, "") => suffix.is_empty() && letters.len() <= MAX_WORD && (has_one_case || is_lower(&letters[1..])),
        _ => has_one_case && letters.len() <= 10 && digits.len() <= 4 && suffix.len() <= 1 && is_lower(suffix),
    }
}

/// Words that are joined as in the name of an option, a variable or a host.
fn is_name(text: &str) -> bool {
    let digits = text.chars().filter(char::is_ascii_digit).count();
    text.len() <= MAX_NAME && digits <= MAX_DIGITS && text.trim_start_matches('_').split(JOINTS).all(is_word)
}

fn is_short(text: &str) -> bool {
    text.len() <= MAX_WORD
        && is_name(text)
        && text.split(JOINTS).all(|part| part.len() <= MAX_SHORT_PART)
        && !TOKEN_STARTS.iter().any(|start| text.starts_with(start))
}

/// A short word or a file's name, which does not look like a password.
fn is_plain(text: &str) -> bool {
    let is_known = |part: &str| {
        let letters = part.split(|c: char| c.is_ascii_digit()).next().unwrap_or(part).to_lowercase();
        // As in v2, and in resnet50.
        letters.len() == part.len()
            || letters.len() <= 1
            || letters.ends_with("net")
            || NUMBERED_WORDS.split(' ').any(|word| word == letters)
    };
    let has_extension = text.rsplit_once('.').is_some_and(|(_, end)| end.len() <= 4);
    is_short(text) && (has_extension || text.split(JOINTS).all(is_known))
}

fn is_plain_part(part: &str) -> bool {
    let name = part.trim_start_matches('.');
    name.is_empty() || is_short(name)
}

/// Such as batchSize and transposeA.
fn is_camel_case(text: &str) -> bool {
    let mut parts = text.trim_end_matches(|c: char| c.is_ascii_uppercase()).split(|c: char| c.is_ascii_uppercase());
    text.len() <= MAX_NAME
        && parts.all(|part| part.len() >= 2 && part.chars().all(|c| c.is_ascii_lowercase()) && is_word(part))
}

fn is_option(text: &str) -> bool {
    match (text.strip_prefix("--"), text.strip_prefix('-')) {
        (Some(name), _) => name.is_empty() || is_name(name) || is_camel_case(name),
        // Some programs take a password straight after -p.
        (_, Some(name)) if name.starts_with(['p', 'P']) => name.len() <= 3 && is_name(name),
        (_, Some(name)) => name.len() <= 3 && name.chars().all(|c| c.is_ascii_alphanumeric()) || is_name(name),
        _ => false,
    }
}

/// Such as cuda:0 and localhost:29500.
fn is_numbered(text: &str) -> bool {
    text.split_once(':').is_some_and(|(name, number)| {
        is_short(name) && !names_secret(name) && !name.starts_with('-') && number.parse::<u16>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(words: &str) -> String {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
        Masker { folder }.command(words.split('|').map(String::from)).join("|")
    }

    #[test]
    fn what_is_plainly_harmless_is_kept() {
        for words in [
            "python3|-u|train.py|--steps|10|--lr=3e-4|--max-tokens|9|--model|resnet50|--gradient_accumulation_steps=2",
            "run|-np|4|-O2|-1|0,1,2|224x224|cuda:0|--master=localhost:29500|2GiB|Adam|bf16|--|-||-p|8080",
            "run|api/extract/undeclared_miopen.h|--in=./Cargo.toml|src/new/out.bin|/|model.depth=12|-p|src",
            "env|HIP_VISIBLE_DEVICES=0,1|HSA_OVERRIDE_GFX_VERSION=11.0.0|https://example.invalid:80/db",
            "sh|-ec|./run --steps 10 && echo 'done'; exit 2",
            "torchrun|--nproc_per_node=8|--rdzv_backend|c10d|--rdzv_endpoint|node01:29400|-m|pkg.train|--dtype|bfloat16",
            "run|gfx90a|fp16|v2|llama3-8b|mobilenet_v2|epoch10.pt|out/fold3|.cache|-p|0.5|-p|8080:80|--user|me",
            "rocblas-bench|--transposeA|N|--batchSize=4",
        ] {
            assert_eq!(masked(words), words);
        }
    }

    #[test]
    fn the_rest_is_masked() {
        for (words, expected) in [
            ("run|hf_aBcDeFgHiJkLmNoPqRsT|sk-9f8e7d6c5b4a|AKIAIOSFODNN7EXAMPLE|dXNlcjpwYXNz", "run|***|***|***|***"),
            ("redis-cli|-a|hunter2|--db=admin123|abc123|Summer24|my_dog99", "redis-cli|-a|***|--db=***|***|***|***"),
            ("sshpass|-p|123456|-P|plain|-Pplain|--proxy-user|me:1234", "sshpass|-p|***|-P|***|***|--proxy-user|***"),
            ("run|--rootpw|plain|--password2=plain|--jwt|plain", "run|--rootpw|***|--password2=***|--jwt|***"),
            ("wandb|login|plain|set|user.password|plain|next", "wandb|login|***|set|user.password|***|next"),
            ("sh|-c|go --token '--a' Authorization: token s x", "sh|-c|go --token *** *** *** *** x"),
            ("run|-c|--token=two words", "run|-c|--token=***"),
            ("run|hf_plain|qwzkhvbnmrtplsdf", "run|***|***"),
            ("run|4111-1111-1111-1111|d41d8cd98f00b204|s3cr3t|c2VjcmV0==|two plain words", "run|***|***|***|***|***"),
            (
                "curl|-u|me:plain|--user=me:1234|me:plain|-ume:plain|-pplain|-p|plain",
                "curl|-u|***|--user=***|***|***|***|-p|***",
            ),
            (
                "env|DB_PW=plain|threads=4|OWN=a b|-DDB_NAME=x|AMD_DB_PW=1",
                "env|DB_PW=***|threads=***|OWN=***|-DDB_NAME=***|AMD_DB_PW=***",
            ),
            (
                "run|--env=OWN=x|--export=ALL,OWN=x|--db-pw|x|db.password=1",
                "run|--env=OWN=***|--export=***|--db-pw|***|db.password=***",
            ),
            ("run|--api-key=s|--Token|s|--key-file|s", "run|--api-key=***|--Token|***|--key-file|***"),
            ("run|--password|src|--secret=two words|--auth|--fast", "run|--password|***|--secret=***|--auth|--fast"),
            ("run|src/aB3dE9/x|wJalrXUtnFEMI/K7MDENG/bPx|--aB3dE9fG", "run|src/***|***|***"),
            ("sh|-c|OWN=s go --password s x", "sh|-c|OWN=*** go --password *** x"),
            (
                "sh|-c|A='a b' B=a\\ b C=$(echo a b) go\t--token  \"c d\"\nnext ",
                "sh|-c|A=*** B=*** C=*** go\t--token  ***\nnext ",
            ),
            ("python|-c|pw = 'plain'; login('a b')", "python|-c|pw = *** ***"),
            (
                "run|--db=pg://me:s@host/x?a=1&key=s|https://s@two/aB3dE9",
                "run|--db=pg://me:***@host/x?***|https://***@two/***",
            ),
            (
                "run|s3://a:s@one,https://s@two|pg://me:a/b@c@host|pg://h?key=a@b",
                "run|s3://a:***@two|pg://me:***@host|pg://***",
            ),
            ("curl|-H|Authorization: Bearer s|Bearer|s", "curl|-H|***|Bearer|***"),
            ("sh|-c|send Authorization: Bearer s X-Api-Key: s", "sh|-c|send *** *** *** *** ***"),
            (r#"run|{"api_key": "a b", "n": 1}|{"token":"s"}|é= "#, "run|***|***|***"),
        ] {
            assert_eq!(masked(words), expected);
        }
    }
}
