//! The statements of `main` in the order of their recorded times, and each call on its thread.

use hiptape_formats::ids::ThreadId;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
pub(super) struct CallIndex(usize);

struct ThreadCall {
    thread: ThreadId,
    lines: Vec<String>,
    /// It can wait for what another thread has yet to do.
    can_block: bool,
    /// Other statements must run before it can be expected to return.
    is_overlapped: bool,
}

enum Item {
    /// In the scope of `main`.
    Declaration(String),
    /// For any thread.
    Lines(Vec<String>),
    Call(ThreadCall),
    /// Of a call that is overlapped.
    Return(ThreadId),
}

#[derive(Default)]
pub(super) struct Body {
    items: Vec<Item>,
}

impl Body {
    pub fn declare(&mut self, line: String) {
        self.items.push(Item::Declaration(line));
    }

    pub fn add(&mut self, lines: Vec<String>) {
        self.items.extend((!lines.is_empty()).then_some(Item::Lines(lines)));
    }

    pub fn call(&mut self, thread: ThreadId, lines: Vec<String>, can_block: bool) -> CallIndex {
        self.items.push(Item::Call(ThreadCall { thread, lines, can_block, is_overlapped: false }));
        CallIndex(self.items.len() - 1)
    }

    pub fn add_before(&mut self, CallIndex(index): CallIndex, mut lines: Vec<String>) {
        if let Item::Call(call) = &mut self.items[index] {
            lines.append(&mut call.lines);
            call.lines = lines;
        }
    }

    /// `meanwhile` is what happened while it ran, and what it may have waited for.
    pub fn returns(&mut self, index: CallIndex, meanwhile: Vec<String>) {
        let is_last = index.0 + 1 == self.items.len();
        match &mut self.items[index.0] {
            Item::Call(_) if is_last => self.add_before(index, meanwhile),
            Item::Call(call) if call.can_block => {
                call.is_overlapped = true;
                let thread = call.thread;
                self.add(meanwhile);
                self.items.push(Item::Return(thread));
            }
            _ => self.add(meanwhile),
        }
    }

    /// Returns whether it needs support/threads.h too.
    pub fn lines(self) -> (Vec<String>, bool) {
        let calls = || self.items.iter().filter_map(|it| if let Item::Call(call) = it { Some(call) } else { None });
        let first = calls().next().map(|call| call.thread);
        let main = first.filter(|first| !calls().any(|call| call.thread == *first && call.is_overlapped));
        let mut last_items = BTreeMap::new();
        for (index, item) in self.items.iter().enumerate() {
            if let Item::Call(ThreadCall { thread, .. }) | Item::Return(thread) = item {
                last_items.insert(*thread, index);
            }
        }
        last_items.retain(|thread, _| Some(*thread) != main);
        let ends: BTreeSet<_> = last_items.iter().filter(|(it, _)| Some(**it) != first).map(|(_, at)| *at).collect();

        let mut turns = Turns::default();
        turns.lines.extend(last_items.keys().map(|thread| format!("Thread {};", name(*thread))));
        for (index, item) in self.items.into_iter().enumerate() {
            let thread = match item {
                Item::Declaration(line) => {
                    turns.lines.push(line);
                    continue;
                }
                Item::Lines(lines) => {
                    turns.turn.as_mut().map_or(&mut turns.lines, |(_, turn)| turn).extend(lines);
                    continue;
                }
                Item::Call(call) => {
                    turns.call(call.thread, Some(call.thread) == main, call.is_overlapped, call.lines);
                    call.thread
                }
                Item::Return(thread) => {
                    turns.tell(thread, "wait");
                    thread
                }
            };
            if ends.contains(&index) {
                turns.tell(thread, "end");
            }
        }
        turns.end_turn("run");
        (turns.lines, !last_items.is_empty())
    }
}

fn name(thread: ThreadId) -> String {
    format!("thread{}", thread.index() + 1)
}

#[derive(Default)]
struct Turns {
    lines: Vec<String>,
    /// The statements that one thread runs in a row, which come after all the declarations among them.
    turn: Option<(ThreadId, Vec<String>)>,
}

impl Turns {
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
