//! The operands of the library call that each thread is in.

use super::visit::Visit;
use hiptape_formats::api::Region;
use hiptape_formats::ids::ThreadId;
use rustc_hash::FxHashMap;

#[derive(Clone)]
struct Open {
    end_ns: u64,
    /// Those of which every byte is touched, each with whether it is written.
    dense: Vec<(Region, bool)>,
}

/// Of a nest, only the outermost call that has any counts: a call of hipBLAS's, and not rocBLAS's inside it.
#[derive(Clone, Default)]
pub struct OpenOperands(FxHashMap<ThreadId, Open>);

impl OpenOperands {
    /// Takes in a call of a library's.
    pub fn follow(&mut self, visit: &Visit) {
        let seen = visit.seen;
        if seen.function.library.works_through_hip() && self.around(visit).is_none() {
            let operands = seen.model().operands(seen.function, seen.call.args, &seen.call.inputs);
            let dense = operands.iter().filter(|it| it.is_dense).map(|it| (it.even_region(), it.is_written)).collect();
            let open = Open { end_ns: visit.end_ns(), dense };
            self.0.extend((!operands.is_empty()).then_some((seen.call.thread, open)));
        }
    }

    fn around(&self, visit: &Visit) -> Option<&Open> {
        self.0.get(&visit.site.thread).filter(|open| visit.seen.call.start_ns < open.end_ns)
    }

    /// What the call around this one does from an address on, if that is certain. A write comes before a read.
    pub fn at(&self, visit: &Visit, address: u64) -> Option<(Region, bool)> {
        let all = self.around(visit)?.dense.iter().filter(|(region, _)| region.base == address);
        all.max_by_key(|(_, is_written)| *is_written).copied()
    }
}
