//! Perfetto's protobuf format: a series of `TracePacket`s with track descriptors and track events.

use super::slices::{Event, Slice, each_event};
use crate::filter::Filter;
use crate::source::Source;
use anyhow::Result;
use prost::Message;
use std::io::Write;

/// The parts of Perfetto's schema that are used, by its names and numbers.
mod schema {
    use prost::Message;

    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;
    pub const INSTANT: i32 = 3;

    /// Several in a row are one longer trace.
    #[derive(Message)]
    pub struct Trace {
        #[prost(message, repeated, tag = "1")]
        pub packet: Vec<TracePacket>,
    }

    #[derive(Message)]
    pub struct TracePacket {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, required, tag = "10")]
        pub trusted_packet_sequence_id: u32,
        #[prost(message, tag = "11")]
        pub track_event: Option<TrackEvent>,
        #[prost(message, tag = "60")]
        pub track_descriptor: Option<TrackDescriptor>,
    }

    #[derive(Message)]
    pub struct TrackDescriptor {
        #[prost(uint64, required, tag = "1")]
        pub uuid: u64,
        #[prost(string, optional, tag = "2")]
        pub name: Option<String>,
        #[prost(message, tag = "3")]
        pub process: Option<ProcessDescriptor>,
        #[prost(uint64, optional, tag = "5")]
        pub parent_uuid: Option<u64>,
    }

    #[derive(Message)]
    pub struct ProcessDescriptor {
        #[prost(uint32, required, tag = "1")]
        pub pid: u32,
        #[prost(string, required, tag = "6")]
        pub process_name: String,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = "4")]
        pub debug_annotations: Vec<DebugAnnotation>,
        #[prost(int32, required, tag = "9")]
        pub r#type: i32,
        #[prost(uint64, required, tag = "11")]
        pub track_uuid: u64,
        #[prost(string, repeated, tag = "22")]
        pub categories: Vec<String>,
        #[prost(string, optional, tag = "23")]
        pub name: Option<String>,
        #[prost(fixed64, repeated, packed = "false", tag = "47")]
        pub flow_ids: Vec<u64>,
        #[prost(fixed64, repeated, packed = "false", tag = "48")]
        pub terminating_flow_ids: Vec<u64>,
    }

    #[derive(Message)]
    pub struct DebugAnnotation {
        #[prost(string, required, tag = "6")]
        pub string_value: String,
        #[prost(string, required, tag = "10")]
        pub name: String,
    }
}
use schema::*;

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    each_event(source, filter, &mut |event| out.write_all(&Trace { packet: packets(event) }.encode_to_vec()))
}

fn packet() -> TracePacket {
    TracePacket { trusted_packet_sequence_id: 1, ..TracePacket::default() }
}

fn packets(event: Event) -> Vec<TracePacket> {
    let process_uuid = |pid: u32| 1 << 40 | u64::from(pid);
    let track = match event {
        Event::Process { pid, name } => {
            let process = Some(ProcessDescriptor { pid, process_name: name });
            TrackDescriptor { uuid: process_uuid(pid), process, ..TrackDescriptor::default() }
        }
        Event::Lane { pid, id, name } => {
            TrackDescriptor { uuid: id, name: Some(name), process: None, parent_uuid: Some(process_uuid(pid)) }
        }
        Event::Slice(slice) => return slice_packets(slice),
    };
    vec![TracePacket { track_descriptor: Some(track), ..packet() }]
}

fn slice_packets(slice: Slice) -> Vec<TracePacket> {
    let at = |time_ns, event| TracePacket { timestamp: Some(time_ns), track_event: Some(event), ..packet() };
    let end = || TrackEvent { r#type: SLICE_END, track_uuid: slice.lane, ..TrackEvent::default() };
    let annotations = slice.args.into_iter().map(|(name, text)| DebugAnnotation { name, string_value: text });
    let begin = TrackEvent {
        debug_annotations: annotations.collect(),
        r#type: if slice.end_ns.is_some() { SLICE_BEGIN } else { INSTANT },
        track_uuid: slice.lane,
        categories: vec![slice.category.into()],
        name: Some(slice.name),
        flow_ids: slice.flows_out,
        terminating_flow_ids: slice.flow_in.into_iter().collect(),
    };
    [at(slice.start_ns, begin)].into_iter().chain(slice.end_ns.map(|end_ns| at(end_ns, end()))).collect()
}
