//! A copy of a trace without the parts that its sender wants to keep private.

pub mod anonymous;
pub mod places;
mod values;

use anyhow::Result;
use hiptape_formats::api::{Library, Purpose, Role, Type};
use hiptape_formats::ids::StackId;
use hiptape_formats::rewrite::{Draft, Part, Rewriter};
use hiptape_formats::trace::{Block, BlocksBuf, Call, Content, Facts, Header, StackFrame, Trace};
use std::collections::BTreeSet;
use std::io::Write;
use values::Clearer;

struct Stripper<'a> {
    trace: &'a Trace,
    parts: &'a BTreeSet<Part>,
}

pub fn strip(trace: &Trace, out: impl Write, parts: &BTreeSet<Part>) -> Result<()> {
    let stripper = Stripper { trace, parts };
    let mut rewriter = Rewriter::new(trace, out, &stripper.header(), &stripper.facts())?;
    let mut clearer = stripper.drops(Part::Contents).then(|| Clearer::new(trace));
    trace.for_each_call(|call| {
        let mut draft = stripper.call(call);
        clearer.iter_mut().for_each(|clearer| clearer.clear(call, &mut draft));
        rewriter.copy(draft.view()).map(drop)
    })?;
    rewriter.finish()
}

/// Drops everything from the start of the first path in some text to the last slash, since paths can hold spaces.
fn without_folders(text: &str) -> String {
    let Some((first, last)) = text.find('/').zip(text.rfind('/')) else { return text.into() };
    let start = text[..first].find('=').map_or(0, |at| at + 1);
    // More than a path may have gone, as from the script of `sh -c`.
    let mark = if text[start..last].contains(' ') { "..." } else { "" };
    format!("{}{mark}{}", &text[..start], &text[last + 1..])
}

impl Stripper<'_> {
    fn drops(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// Text that may be, or hold, a path or the host's name.
    fn text(&self, text: &mut String) {
        let host = &self.trace.header.host;
        if self.drops(Part::Paths) {
            *text = without_folders(text);
        }
        for name in [host.as_str(), host.split('.').next().unwrap_or(host)] {
            if self.drops(Part::Host) && !name.is_empty() {
                *text = text.replace(name, Part::NO_HOST);
            }
        }
    }

    fn command(&self, command: &mut Vec<String>) {
        if self.drops(Part::Command) {
            command.clear();
        }
        command.iter_mut().for_each(|word| self.text(word));
    }

    fn header(&self) -> Header {
        let mut header = self.trace.header.clone();
        self.command(&mut header.command);
        header.light |= self.drops(Part::Contents);
        if self.drops(Part::Host) {
            header.host = Part::NO_HOST.into();
        }
        header
    }

    /// The lines go with the paths. Only whole native stacks are then left.
    fn keeps_stack(&self, id: StackId) -> bool {
        let is_native = |frames: &Vec<StackFrame>| frames.get(1).is_some_and(|frame| !frame.is_python());
        !self.drops(Part::Stacks)
            && (!self.drops(Part::Paths) || self.trace.facts.stacks.get(&id).is_some_and(is_native))
    }

    fn facts(&self) -> Facts {
        let mut facts = self.trace.facts.clone();
        for process in &mut facts.processes {
            self.command(&mut process.command);
            process.environment.retain(|_, _| !self.drops(Part::Environment));
            process.environment.values_mut().for_each(|value| self.text(value));
            process.libraries.iter_mut().for_each(|(_, path)| self.text(path));
        }
        facts.threads.iter_mut().for_each(|thread| self.text(&mut thread.name));
        facts.callers.iter_mut().for_each(|path| self.text(path));
        for gap in &mut facts.gaps {
            // It is a sentence, whose start is worth keeping.
            let mut rest = gap.split_off(gap.find('/').and_then(|at| gap[..at].rfind(' ')).map_or(0, |at| at + 1));
            [&mut *gap, &mut rest].into_iter().for_each(|part| self.text(part));
            gap.push_str(&rest);
        }
        facts.stacks.retain(|&id, _| self.keeps_stack(id));
        facts
            .stacks
            .values_mut()
            .filter(|_| self.drops(Part::Paths))
            .for_each(|it| it.retain(|frame| !frame.is_python()));
        for frame in facts.stacks.values_mut().flatten() {
            // What is left of its paths may not show whose code it is.
            frame.foreign |= self.drops(Part::Paths) && !frame.is_own();
            [&mut frame.object].into_iter().chain(&mut frame.file).for_each(|path| self.text(path));
        }
        facts.codes.values_mut().filter(|_| self.drops(Part::Code)).for_each(|code| code.blobs.clear());
        facts.edits.extend(self.parts.iter().filter(|part| part.is_in(self.trace)).map(|part| part.edit()));
        facts
    }

    fn call(&self, call: Call) -> Draft {
        let (model, function) = (&self.trace.model, &self.trace.model[call.function]);
        let holds_source =
            function.is(Purpose::Compiles) || function.params.iter().any(|param| function.holds_source(param));
        // Options name macros and headers, so they go with the source.
        let drops_pointees = match function.library {
            Library::Hiprtc => self.drops(Part::Sources) && holds_source,
            Library::Roctx => self.drops(Part::Ranges),
            _ => false,
        };
        let mut texts = Vec::new();
        if (self.drops(Part::Paths) || self.drops(Part::Host)) && !function.traits.registers {
            model.for_each_reference(function, call.args, &call.memory(), &mut |value, _| {
                let is_text = match (value.role(), value.ty) {
                    (Role::Points { direction, .. }, Type::Pointer { to, .. }) => {
                        direction.is_written() && **to == Type::Char
                    }
                    (role, _) => matches!(role, Role::Text | Role::CodeFile | Role::OutputPath),
                };
                texts.extend(is_text.then(|| value.word()));
            });
        }
        // A slash in source code is no path. Sources stay whole, or go.
        let mut sources = Vec::new();
        for (_, value) in model.arguments(function, call.args).filter(|(param, _)| function.holds_source(param)) {
            let pointees = value.pointees(call.inputs.pointee(value.word()).unwrap_or_default());
            sources.extend(pointees.chain([value]).map(|source| source.word()));
        }
        // The program's handle is the one output of the call that takes its source.
        let handle = function.word("prog", call.args).filter(|_| function.is(Purpose::TakesSource));
        let mut draft = Draft::from(call);
        draft.edit_blocks(|Block { address, content }, out: &mut BlocksBuf| match content {
            Content::Pointee(_) if drops_pointees && Some(address) != handle => {}
            Content::Pointee(bytes) if texts.contains(&address) && !sources.contains(&address) => {
                let mut text = String::from_utf8_lossy(bytes).into_owned();
                self.text(&mut text);
                out.push(address, Content::Pointee(text.as_bytes()));
            }
            Content::Stack(id) if !self.keeps_stack(id) => {}
            _ => out.push(address, content),
        });
        draft
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_name_of_a_path_is_left() {
        let left = ["/home/a b/run", "my work/run", "--data=/a/b:/c/d", "-I/x/y", "plain"].map(without_folders);
        assert_eq!(left, ["...run", "...run", "--data=d", "y", "plain"]);
    }
}
