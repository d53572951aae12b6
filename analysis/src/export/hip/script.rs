//! The statements of `main` in the order of their recorded times, and each call on its thread.

use hiptape_formats::ids::ThreadId;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
pub(super) struct CallIndex(usize);

struct Call {
    thread: ThreadId,
    lines: Vec<String>,
    /// It can wait for what another thread has yet to do.
    can_block: bool,
    /// Other statements must run before it can be expected to return.
    is_overlapped: bool,
}

enum Entry {
    /// In the scope of `main`.
    Declaration(String),
    /// For any thread.
    Lines(Vec<String>),
    Call(Call),
    /// Of a call that is overlapped.
    Return(ThreadId),
}

#[derive(Default)]
pub(super) struct Script {
    entries: Vec<Entry>,
}

impl Script {
    pub fn declare(&mut self, line: String) {
        self.entries.push(Entry::Declaration(line));
    }

    pub fn add(&mut self, lines: Vec<String>) {
        self.entries.extend((!lines.is_empty()).then_some(Entry::Lines(lines)));
    }

    pub fn call(&mut self, thread: ThreadId, lines: Vec<String>, can_block: bool) -> CallIndex {
        self.entries.push(Entry::Call(Call { thread, lines, can_block, is_overlapped: false }));
        CallIndex(self.entries.len() - 1)
    }

    pub fn add_before(&mut self, CallIndex(index): CallIndex, mut lines: Vec<String>) {
        if let Entry::Call(call) = &mut self.entries[index] {
            lines.append(&mut call.lines);
            call.lines = lines;
        }
    }

    /// `meanwhile` is what happened while it ran, and what it may have waited for.
    pub fn returns(&mut self, index: CallIndex, meanwhile: Vec<String>) {
        let is_last = index.0 + 1 == self.entries.len();
        match &mut self.entries[index.0] {
            Entry::Call(_) if is_last => self.add_before(index, meanwhile),
            Entry::Call(call) if call.can_block => {
                call.is_overlapped = true;
                let thread = call.thread;
                self.add(meanwhile);
                self.entries.push(Entry::Return(thread));
            }
            _ => self.add(meanwhile),
        }
    }

    /// Returns whether it needs support/threads.h too.
    pub fn lines(self) -> (Vec<String>, bool) {
        let calls = || self.entries.iter().filter_map(|it| if let Entry::Call(call) = it { Some(call) } else { None });
        let first = calls().next().map(|call| call.thread);
        let main = first.filter(|first| !calls().any(|call| call.thread == *first && call.is_overlapped));
        let mut last_entries = BTreeMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            if let Entry::Call(Call { thread, .. }) | Entry::Return(thread) = entry {
                last_entries.insert(*thread, index);
            }
        }
        last_entries.retain(|thread, _| Some(*thread) != main);
        let ends: BTreeSet<_> = last_entries.iter().filter(|(it, _)| Some(**it) != first).map(|(_, at)| *at).collect();

        let mut writer = Writer::default();
        writer.lines.extend(last_entries.keys().map(|thread| format!("Thread {};", name(*thread))));
        for (index, entry) in self.entries.into_iter().enumerate() {
            let thread = match entry {
                Entry::Declaration(line) => {
                    writer.lines.push(line);
                    continue;
                }
                Entry::Lines(lines) => {
                    writer.turn.as_mut().map_or(&mut writer.lines, |(_, turn)| turn).extend(lines);
                    continue;
                }
                Entry::Call(call) => {
                    writer.call(call.thread, Some(call.thread) == main, call.is_overlapped, call.lines);
                    call.thread
                }
                Entry::Return(thread) => {
                    writer.tell(thread, "wait");
                    thread
                }
            };
            if ends.contains(&index) {
                writer.tell(thread, "end");
            }
        }
        writer.end_turn("run");
        (writer.lines, !last_entries.is_empty())
    }
}

fn name(thread: ThreadId) -> String {
    format!("thread{}", thread.index() + 1)
}

#[derive(Default)]
struct Writer {
    lines: Vec<String>,
    /// The statements that one thread runs in a row, which come after all the declarations among them.
    turn: Option<(ThreadId, Vec<String>)>,
}

impl Writer {
    fn call(&mut self, thread: ThreadId, is_main: bool, is_overlapped: bool, lines: Vec<String>) {
        if is_overlapped || self.turn.as_ref().is_some_and(|(own, _)| *own != thread) {
            self.end_turn("run");
        }
        if is_main { &mut self.lines } else { &mut self.turn.get_or_insert((thread, Vec::new())).1 }.extend(lines);
        if is_overlapped {
            self.end_turn("start");
        }
    }

    fn tell(&mut self, thread: ThreadId, method: &str) {
        self.end_turn("run");
        self.lines.push(format!("{}.{method}();", name(thread)));
    }

    fn end_turn(&mut self, method: &str) {
        if let Some((thread, lines)) = self.turn.take() {
            self.lines.push(format!("{}.{method}([&] {{", name(thread)));
            self.lines.extend(lines.into_iter().map(|line| format!("    {line}")).chain(["});".into()]));
        }
    }
}
