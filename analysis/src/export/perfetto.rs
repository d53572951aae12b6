//! Perfetto's protobuf format: a series of `TracePacket`s with track descriptors and track events.

use super::slices::{Event, Slice, each_event};
use crate::filter::Filter;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::bytes::{put_counted, put_varint};
use std::io::Write;

/// The numbers of fields in Perfetto's schema, by message.
mod field {
    pub const TRACE_PACKET: u32 = 1;
    pub const PACKET_TIMESTAMP: u32 = 8;
    pub const PACKET_SEQUENCE: u32 = 10;
    pub const PACKET_EVENT: u32 = 11;
    pub const PACKET_TRACK: u32 = 60;
    pub const TRACK_UUID: u32 = 1;
    pub const TRACK_NAME: u32 = 2;
    pub const TRACK_PROCESS: u32 = 3;
    pub const TRACK_PARENT: u32 = 5;
    pub const PROCESS_PID: u32 = 1;
    pub const PROCESS_NAME: u32 = 6;
    pub const EVENT_ANNOTATION: u32 = 4;
    pub const EVENT_TYPE: u32 = 9;
    pub const EVENT_TRACK: u32 = 11;
    pub const EVENT_CATEGORY: u32 = 22;
    pub const EVENT_NAME: u32 = 23;
    pub const EVENT_FLOW: u32 = 47;
    pub const EVENT_ENDING_FLOW: u32 = 48;
    pub const ANNOTATION_TEXT: u32 = 6;
    pub const ANNOTATION_NAME: u32 = 10;
}
use field::*;

const SLICE_BEGIN: u64 = 1;
const SLICE_END: u64 = 2;
const INSTANT: u64 = 3;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn number(mut self, field: u32, value: u64) -> Self {
        put_varint(&mut self.0, field << 3);
        put_varint(&mut self.0, value);
        self
    }

    fn fixed(mut self, field: u32, value: u64) -> Self {
        put_varint(&mut self.0, field << 3 | 1);
        self.0.extend(value.to_le_bytes());
        self
    }

    fn bytes(mut self, field: u32, bytes: impl AsRef<[u8]>) -> Self {
        put_varint(&mut self.0, field << 3 | 2);
        put_counted(&mut self.0, bytes.as_ref());
        self
    }
}

fn message() -> Message {
    Message::default()
}

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    each_event(source, filter, &mut |event| {
        let framed = |packet: Message| message().bytes(TRACE_PACKET, packet.number(PACKET_SEQUENCE, 1).0).0;
        packets(event).into_iter().try_for_each(|packet| out.write_all(&framed(packet)))
    })
}

fn packets(event: Event) -> Vec<Message> {
    let process_uuid = |pid: u32| 1 << 40 | u64::from(pid);
    let track = match event {
        Event::Process { pid, name } => {
            let process = message().number(PROCESS_PID, pid.into()).bytes(PROCESS_NAME, name);
            message().number(TRACK_UUID, process_uuid(pid)).bytes(TRACK_PROCESS, process.0)
        }
        Event::Lane { pid, id, name } => {
            message().number(TRACK_UUID, id).number(TRACK_PARENT, process_uuid(pid)).bytes(TRACK_NAME, name)
        }
        Event::Slice(slice) => return slice_packets(slice),
    };
    vec![message().bytes(PACKET_TRACK, track.0)]
}

fn slice_packets(slice: Slice) -> Vec<Message> {
    let event = |kind| message().number(EVENT_TYPE, kind).number(EVENT_TRACK, slice.lane);
    let packet = |time_ns, event: Message| message().number(PACKET_TIMESTAMP, time_ns).bytes(PACKET_EVENT, event.0);
    let mut begin = event(if slice.end_ns.is_some() { SLICE_BEGIN } else { INSTANT });
    begin = begin.bytes(EVENT_NAME, &slice.name).bytes(EVENT_CATEGORY, slice.category);
    for (name, text) in &slice.args {
        begin = begin.bytes(EVENT_ANNOTATION, message().bytes(ANNOTATION_NAME, name).bytes(ANNOTATION_TEXT, text).0);
    }
    begin = slice.flows_out.iter().fold(begin, |begin, id| begin.fixed(EVENT_FLOW, *id));
    begin = slice.flow_in.iter().fold(begin, |begin, id| begin.fixed(EVENT_ENDING_FLOW, *id));
    [packet(slice.start_ns, begin)]
        .into_iter()
        .chain(slice.end_ns.map(|end_ns| packet(end_ns, event(SLICE_END))))
        .collect()
}
