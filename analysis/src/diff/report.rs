//! What `diff` found, as text and as JSON.

use super::describe::{Whereabouts, hex};
use super::machines::Setting;
use super::suspects::Doubt;
use crate::report::{Form, json_text};
use crate::units::counted;
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use serde_json::{Value as Json, json};
use std::io::{Result, Write};

pub(super) const LETTERS: [&str; 2] = ["A", "B"];
const SHOWN_BYTES: usize = 16;

pub(super) struct Difference {
    what: &'static str,
    /// In the buffer.
    offset: Option<u64>,
    /// `None` where a trace has nothing.
    values: [Option<String>; 2],
    places: [Option<Whereabouts>; 2],
}

impl Difference {
    pub fn between(places: [Option<Whereabouts>; 2]) -> Self {
        let parts = places.each_ref().map(|place| place.as_ref().map(|place| &place.part));
        let (mut values, mut offset) = (parts.map(|part| part.map(|part| part.value.clone())), None);
        if let [Some(a), Some(b)] = parts.map(|part| part?.bytes.as_ref()) {
            let word = a.words.iter().zip(&b.words).position(|(a, b)| !a.matches(b)).unwrap_or(0);
            let start =
                8 * word + a.bytes.iter().zip(&b.bytes).skip(8 * word).take_while(|(a, b)| a == b).count().min(7);
            let hex = |bytes: &[u8]| hex(&bytes[start.min(bytes.len())..bytes.len().min(start + SHOWN_BYTES)]);
            (values, offset) = ([a, b].map(|piece| Some(hex(&piece.bytes))), Some(a.offset + start as u64));
        }
        let what = parts.iter().flatten().map(|part| part.what).find(|what| !what.is_empty()).unwrap_or("call");
        Self { what, offset, values, places }
    }

    pub fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// Whether it lies in how a call was made, and not in what went to the GPU or came of it.
    pub fn is_in_a_call(&self) -> bool {
        matches!(self.what, "call" | "argument" | "output")
    }

    pub fn shapes_work(&self) -> bool {
        self.what == "argument" && self.place().is_some_and(|place| place.shapes_work)
    }

    pub fn is_in_results(&self) -> bool {
        matches!(self.what, "read-back" | "shared memory" | "checksum")
    }

    pub fn is_in_checksums(&self) -> bool {
        self.what == "checksum"
    }

    /// Its call in each trace.
    pub fn seqs(&self) -> [Option<Seq>; 2] {
        self.places.each_ref().map(|place| Some(place.as_ref()?.lines.last()?.seq))
    }

    pub fn in_ending(endings: [String; 2]) -> Self {
        Self { what: "ending", offset: None, values: endings.map(Some), places: [None, None] }
    }

    fn place(&self) -> Option<&Whereabouts> {
        self.places.iter().flatten().next()
    }

    fn headline(&self) -> String {
        let Some(place) = self.place() else { return "how the command ended".into() };
        let name = place.part.name.as_deref();
        let of = |word: &str| name.map_or(String::new(), |name| format!(" {word} {name}"));
        let (function, offset) = (&place.function, self.offset.map_or(String::new(), |at| format!(", at offset {at}")));
        let kernel = place.launch.as_ref().map_or(function, |launch| &launch.kernel);
        let what = match self.what {
            "call" if self.places.iter().all(Option::is_some) => "another call".into(),
            "call" => format!("a call that only {} has", LETTERS[usize::from(self.places[0].is_none())]),
            "result" => format!("the result of {function}"),
            "checksum" => format!("what {} holds after {kernel}", name.unwrap_or("a buffer")),
            "kernel" => format!("what {kernel} wrote{}{offset}", of("to")),
            "upload" => format!("the bytes that the CPU gave to the GPU{}{offset}", of("in")),
            "read-back" => format!("the bytes that were read back{}{offset}", of("from")),
            "shared memory" => format!("the bytes that the GPU left{}{offset}", of("in")),
            what => format!("{what} {} of {function}", name.unwrap_or_default()),
        };
        format!("{what}, on {}", place.thread)
    }

    /// On one line, with its call and both values.
    pub fn summary(&self) -> String {
        let seq = self.place().and_then(|place| place.lines.last()).map(|line| format!(", call {}", line.seq));
        let [a, b] = self.values.each_ref().map(|value| value.as_deref().unwrap_or("nothing"));
        format!("{}{} (A: {a}, B: {b})", self.headline(), seq.unwrap_or_default())
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("first difference: {}", self.headline())];
        for (letter, value) in LETTERS.iter().zip(&self.values) {
            lines.push(format!("  {letter}: {}", value.as_deref().unwrap_or("nothing")));
        }
        if let Some(Whereabouts { site, node, .. }) = self.place() {
            lines.extend(site.is_known().then(|| format!("  at {site}")));
            lines.extend(node.map(|node| format!("  in the node of call {node}")));
        }
        let launch = self.place().and_then(|place| place.launch.as_ref());
        if let Some(launch) = launch.filter(|_| self.offset.is_some() && self.what != "kernel") {
            let site = if launch.site.is_known() { format!(", at {}", launch.site) } else { String::new() };
            lines.push(format!(
                "  last kernel that was handed the buffer: {}, call {}{site}",
                launch.kernel, launch.seq
            ));
        }
        for (letter, place) in
            LETTERS.iter().zip(&self.places).filter_map(|(letter, place)| Some((letter, place.as_ref()?)))
        {
            lines.push(format!("in {letter}:"));
            for (index, line) in place.lines.iter().enumerate() {
                let mark = if index + 1 == place.lines.len() { '>' } else { ' ' };
                lines.push(format!("{mark} {} {}", line.seq, line.text));
            }
        }
        lines
    }

    fn json(&self) -> Json {
        let seq = |place: &Whereabouts| place.lines.last().map(|line| line.seq.0);
        let [a, b] = [0, 1].map(|side| {
            let place = self.places[side].as_ref();
            self.values[side].as_ref().map(|value| {
                json!({"seq": place.and_then(seq), "call": place.map(|place| &place.function), "value": value,
                    "where": place.and_then(|place| place.site.place.as_ref())})
            })
        });
        let (place, launch) = (self.place(), self.place().and_then(|place| place.launch.as_ref()));
        json!({
            "what": self.what,
            "message": self.headline(),
            "seq": place.and_then(seq),
            "name": place.and_then(|place| place.part.name.as_ref()),
            "offset": self.offset,
            "where": place.and_then(|place| place.site.place.as_ref()),
            "ranges": place.map_or(&[][..], |place| &place.site.ranges),
            "described_by": place.and_then(|place| place.node.map(|node| node.0).or(seq(place))),
            "kernel": launch.map(|launch| &launch.kernel),
            "kernel_seq": launch.map(|launch| launch.seq.0),
            "a": a,
            "b": b,
        })
    }
}

pub struct Report {
    pub(super) paths: [String; 2],
    /// With `results`, these are the launches.
    pub(super) calls: u64,
    /// How many were compared, if the comparison is by them.
    pub(super) results: Option<u64>,
    pub(super) first_difference: Option<Difference>,
    /// Why the first difference may mean nothing.
    pub(super) doubt: Option<Doubt>,
    pub(super) machines: Vec<Setting>,
    pub(super) circumstances: Vec<Setting>,
    pub(super) notes: Vec<String>,
    pub(super) shortfalls: [Option<String>; 2],
}

impl Report {
    pub fn ignore_machines(&mut self) {
        self.circumstances.append(&mut self.machines);
    }

    pub fn is_same(&self) -> bool {
        self.first_difference.is_none() && self.machines.is_empty()
    }

    /// Why either trace stops before its recording did, if one does.
    pub fn shortfall(&self) -> Option<String> {
        let each = self
            .paths
            .iter()
            .zip(&self.shortfalls)
            .filter_map(|(path, why)| Some(format!("{path}: {}", why.as_ref()?)));
        each.reduce(|a, b| format!("{a}. {b}"))
    }

    pub fn write(&self, out: &mut dyn Write, form: Form) -> Result<()> {
        match form {
            Form::Json => writeln!(out, "{}", json_text(&self.json())),
            Form::Text => self.lines().iter().try_for_each(|line| writeln!(out, "{}", printable(line))),
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            LETTERS.iter().zip(&self.paths).map(|(letter, path)| format!("{letter} is {path}")).collect();
        match &self.first_difference {
            Some(difference) => lines.extend(difference.lines()),
            None if let Some(results) = self.results => lines.push(format!(
                "no difference in results: {} read back, from {}",
                counted(results, "buffer"),
                counted(self.calls, "kernel")
            )),
            None => lines.push(format!("no difference in {}", counted(self.calls, "call"))),
        }
        for (title, settings) in [("the machines differ:", &self.machines), ("also unlike:", &self.circumstances)] {
            lines.extend((!settings.is_empty()).then(|| title.into()));
            for Setting { what, values } in settings {
                let [a, b] = values.each_ref().map(|value| value.as_deref().unwrap_or("none"));
                lines.extend([format!("  {what}"), format!("    A: {a}"), format!("    B: {b}")]);
            }
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines
    }

    fn json(&self) -> Json {
        let list = |settings: &[Setting]| -> Json {
            settings.iter().map(|Setting { what, values: [a, b] }| json!({"what": what, "a": a, "b": b})).collect()
        };
        json!({
            "same": self.is_same(),
            "calls": self.calls,
            "first_difference": self.first_difference.as_ref().map(Difference::json),
            "machines": list(&self.machines),
            "circumstances": list(&self.circumstances),
            "notes": self.notes,
            "shortfall": self.shortfall(),
        })
    }
}
