//! Finds what tells where a program was built or run, in text and in bytes.

use hiptape_formats::trace::Trace;
use memchr::memmem;
use std::collections::BTreeSet;

const SOURCE_ENDINGS: [&str; 14] =
    [".c", ".cc", ".cl", ".cpp", ".cu", ".cuh", ".cxx", ".f90", ".h", ".hip", ".hpp", ".inl", ".ll", ".py"];
/// A shorter name would be found in any data.
const SHORTEST_NAME: usize = 6;
const BLANK: u8 = b'_';

/// The host's name, the command lines and the folders that a trace mentions.
pub struct Places {
    hosts: Vec<String>,
    /// The longest first, each with its last slash.
    folders: Vec<String>,
    commands: BTreeSet<String>,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_text_byte(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\t' | b'\n' | 0x80..)
}

fn is_source_file(word: &str) -> bool {
    let name = word.split(':').next().unwrap_or(word);
    SOURCE_ENDINGS.iter().any(|ending| name.len() > ending.len() && name.ends_with(ending))
}

/// `GB/s` and `0/0` are none.
fn is_path(word: &str) -> bool {
    let is_named = |part: &&str| part.bytes().filter(u8::is_ascii_alphabetic).count() > 1;
    let named = word.split('/').filter(is_named).count();
    let is_rooted = ["/", "./", "../", "~/", "-I/"].iter().any(|root| word.starts_with(root));
    word.contains('/') && (is_rooted && named > 1 || named > 2 || is_source_file(word))
}

fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let ends_word = |c: char| c.is_whitespace() || "\"'`()[]<>,;=".contains(c);
    let words = text.split(ends_word).map(|word| word.trim_end_matches(['.', ':']));
    words.map(move |word| (word.as_ptr() as usize - text.as_ptr() as usize, word))
}

impl Places {
    /// `more` are paths that are known from elsewhere.
    pub fn of<'a>(trace: &'a Trace, more: impl IntoIterator<Item = &'a str>) -> Self {
        let (header, facts) = (&trace.header, &trace.facts);
        let commands = || [&header.command].into_iter().chain(facts.processes.iter().map(|process| &process.command));
        let frames = facts.stacks.values().flatten().flat_map(|frame| frame.file.iter().chain([&frame.object]));
        let of_processes = facts
            .processes
            .iter()
            .flat_map(|process| process.libraries.iter().map(|(_, path)| path).chain(process.environment.values()));
        let paths = commands().flatten().chain(&facts.callers).chain(frames).chain(of_processes);
        let folders: BTreeSet<_> = (paths.map(String::as_str).chain(more))
            .filter_map(|path| Some(&path[..=path.rfind('/')?]))
            .filter(|folder| folder.contains(char::is_alphanumeric))
            .collect();
        let mut folders: Vec<String> = folders.into_iter().map(String::from).collect();
        folders.sort_by_key(|folder| std::cmp::Reverse(folder.len()));
        let hosts = [header.host.as_str(), header.host.split('.').next().unwrap_or_default()];
        Self {
            hosts: hosts.into_iter().filter(|name| !name.is_empty()).map(String::from).collect(),
            folders,
            commands: commands().filter(|words| words.len() > 1).map(|words| words.join(" ")).collect(),
        }
    }

    /// Where the host's name stands as a word of its own.
    fn hosts_in(&self, bytes: &[u8]) -> Vec<std::ops::Range<usize>> {
        let found = self.hosts.iter().flat_map(|host| memmem::find_iter(bytes, host).map(|at| at..at + host.len()));
        let is_word = |at: Option<usize>| at.and_then(|at| bytes.get(at)).is_some_and(|byte| is_word_byte(*byte));
        found.filter(|range| !is_word(range.start.checked_sub(1)) && !is_word(Some(range.end))).collect()
    }

    /// Whether a variable's value may hold one.
    pub fn are_in(&self, value: &str) -> bool {
        value.contains('/') || self.hosts.iter().any(|host| value.contains(host))
    }

    /// A line of prose, with only the last name of each path.
    pub fn hidden_in(&self, line: &str) -> String {
        let mut line = self.commands.iter().fold(line.to_string(), |line, command| line.replace(command, "..."));
        // A known folder can hold spaces. What is left of a path that leads on from it must still look like one.
        for folder in self.folders.iter().filter(|folder| folder.contains(' ')) {
            line = line.replace(folder, "/some/folder/");
        }
        let paths = words(&line).filter(|(_, word)| is_path(word));
        let folders: Vec<_> = paths.filter_map(|(at, path)| Some(at..=at + path.rfind('/')?)).collect();
        folders.into_iter().rev().for_each(|folder| line.replace_range(folder, ""));
        while let Some(range) = self.hosts_in(line.as_bytes()).pop() {
            line.replace_range(range, "...");
        }
        line
    }

    /// Overwrites the known ones in data of any kind, each with the rest of its path. Returns whether there were any.
    pub fn blank_in_data(&self, bytes: &mut [u8]) -> bool {
        let names = self.folders.iter().map(|it| it.trim_end_matches('/')).chain(self.commands.iter().map(|it| &**it));
        let mut found = self.hosts_in(bytes);
        found.retain(|range| range.len() >= SHORTEST_NAME);
        for name in names.filter(|name| name.len() >= SHORTEST_NAME) {
            found.extend(memmem::find_iter(bytes, name).map(|at| {
                let end = at + name.len();
                at..end + bytes[end..].iter().take_while(|byte| byte.is_ascii_graphic()).count()
            }));
        }
        found.iter().for_each(|range| bytes[range.clone()].fill(BLANK));
        !found.is_empty()
    }

    /// The same among C strings, where any path or name of a source file goes too. No string changes its length.
    pub fn blank_in_strings(&self, bytes: &mut [u8]) {
        for string in bytes.split_mut(|byte| !is_text_byte(*byte)).filter(|string| string.len() > 3) {
            // The bytes before a string can pass for text.
            let ascii: String = string.iter().map(|&byte| if byte.is_ascii() { byte as char } else { 'x' }).collect();
            let is_private = |word: &str| is_path(word) || word.len() > 3 && is_source_file(word);
            let found: Vec<_> = words(&ascii).filter(|(_, word)| is_private(word)).collect();
            let Some(((first, _), (last, word))) = found.first().zip(found.last()) else { continue };
            // A path can hold spaces, so all between its first slash and its last name goes.
            let start =
                ascii[..*first].find('/').map_or(*first, |slash| ascii[..slash].rfind(' ').map_or(0, |at| at + 1));
            let is_only_a_name = last + word.len() == ascii.len() && word.contains('/') && !ascii.contains(':');
            string[if is_only_a_name { 0 } else { start }..last + word.len()].fill(BLANK);
        }
        self.blank_in_data(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places() -> Places {
        let commands = ["run --key 7".to_string()].into();
        Places { hosts: vec!["node17".into()], folders: vec!["/home/my work/".into()], commands }
    }

    #[test]
    fn prose_keeps_the_last_name_of_each_path() {
        let hidden = [
            ("at /home/my work/src/a.hip:7 in f, 3 GB/s", "at a.hip:7 in f, 3 GB/s"),
            ("(ops/add.cu:3) and /opt/rocm/lib/libx.so.1.", "(add.cu:3) and libx.so.1."),
            ("0/0 on node17, not node171: run --key 7", "0/0 on ..., not node171: ..."),
        ];
        hidden.into_iter().for_each(|(line, left)| assert_eq!(places().hidden_in(line), left));
    }

    #[test]
    fn strings_lose_their_paths_and_keep_their_lengths() {
        let mut bytes = *b"i < n\0/x y/b c/k.hip\0k.cu\0a b/k.cu\0%d GB/s\n\0f(lambda at src/k.h:3:1) on node17\0";
        places().blank_in_strings(&mut bytes);
        let left = "i < n\0______________\0____\0________\0%d GB/s\n\0f(lambda at ___________) on ______\0";
        assert_eq!(String::from_utf8_lossy(&bytes), left);
    }
}
