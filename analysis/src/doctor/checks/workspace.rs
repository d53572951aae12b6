//! A call of MIOpen or hipDNN got less workspace than the library had asked for.

use crate::doctor::buffers::Buffers;
use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::units;
use hiptape_formats::api::backend::Attribute;
use hiptape_formats::api::{Descriptor, Field, MemoryKind, Need, Purpose, QueryOperand, Role, Type, Value};
use hiptape_formats::bytes::word;
use hiptape_formats::trace::Blocks;
use rustc_hash::FxHashMap;
use std::hash::{Hash, Hasher};
use xxhash_rust::xxh3::Xxh3Default;

pub const KIND: Kind = Kind("workspace-too-small");

/// With more sizes known than this, all are forgotten.
const MAX_ANSWERS: usize = 1 << 16;
const MAX_REFUSED: usize = 64;

/// A size, and the call from which the program learnt it.
#[derive(Clone, Copy)]
struct Required {
    bytes: u64,
    told_by: Option<Site>,
}

struct Supplied {
    pointer: u64,
    /// The backend API takes no size.
    bytes: Option<u64>,
    set_by: Option<Site>,
}

#[derive(Clone, Default)]
pub struct Workspaces {
    /// By a digest of the question.
    answers: FxHashMap<u64, Required>,
    /// By the descriptors of the backend API.
    plans: FxHashMap<u64, Required>,
    packs: FxHashMap<u64, (u64, Site)>,
    /// The operations that a library refused for their workspace, until a later try succeeds.
    refused: FxHashMap<u64, (Site, Finding)>,
}

impl Check for Workspaces {
    fn library_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        let Known { buffers, .. } = known;
        let (function, args) = (visit.seen.function, visit.seen.call.args);
        let supplied = |indices: [usize; 2]| {
            let [pointer, bytes] = indices.map(|index| word(&args[function.params[index].offset..]));
            Supplied { pointer, bytes: Some(bytes), set_by: None }
        };
        for need in &function.needs {
            let required = self.of_need(visit, need).or_else(|| self.of_choice(visit));
            self.judge(visit, required, supplied([need.pointer, need.size]), buffers, found);
        }
        if let Some(workspace) = function.workspace {
            self.judge(visit, self.of_choice(visit), supplied(workspace), buffers, found);
        }
        if function.is(Purpose::Executes)
            && let (Some(plan), Some(pack)) = (visit.word("executionPlan"), visit.word("variantPack"))
        {
            let (pointer, set_by) = self.packs.get(&pack).copied().unzip();
            let supplied = Supplied { pointer: pointer.unwrap_or(0), bytes: None, set_by };
            self.judge(visit, self.plans.get(&plan).copied(), supplied, buffers, found);
        }
        if visit.succeeded() {
            self.learn(visit);
            self.follow_backend(visit);
            self.excuse(visit, found);
        }
    }

    fn conclude(&self, _: &Finish, _: &Known, found: &mut Findings) {
        let mut refused: Vec<_> = self.refused.values().collect();
        refused.sort_by_key(|(site, _)| site.seq);
        refused.into_iter().for_each(|(_, finding)| found.push(finding.clone()));
    }
}

impl Workspaces {
    fn excuse(&mut self, visit: &Visit, found: &mut Findings) {
        let refused = (!self.refused.is_empty()).then(|| self.refused.remove(&operation(visit)));
        let Some((site, finding)) = refused.flatten() else { return };
        found.add((KIND, Severity::Note), (&site, None), |_| {
            let retry = format!("The program tried again, and {} succeeded.", visit.site.call(visit.source()));
            Finding { severity: Severity::Note, ..finding }.and(retry)
        });
    }

    fn of_need(&self, visit: &Visit, need: &Need) -> Option<Required> {
        let (seen, model) = (visit.seen, visit.seen.model());
        let mut question = Xxh3Default::new();
        need.query.hash(&mut question);
        for operand in &need.operands {
            match *operand {
                QueryOperand::Argument(index) => {
                    let (_, value) = model.arguments(seen.function, seen.call.args).nth(index)?;
                    // A solution holds its own answer.
                    if let Type::Handle(ty) = value.ty
                        && let Some(description) = model.description(*ty, value.word(), &seen.call.inputs)
                        && let Some(bytes) = description.number("workspace")
                    {
                        return Some(Required { bytes, told_by: None });
                    }
                    identify(value, seen.call.inputs, &mut question);
                }
                QueryOperand::Number(number) => number.hash(&mut question),
                QueryOperand::Answer | QueryOperand::Unused => {}
            }
        }
        need.operands.iter().position(|operand| *operand == QueryOperand::Answer)?.hash(&mut question);
        self.answers.get(&question.finish()).copied()
    }

    /// For a convolution by an algorithm or a solution that a search has listed.
    fn of_choice(&self, visit: &Visit) -> Option<Required> {
        let by = match visit.seen.function.traits.purpose {
            Purpose::ConvolvesByAlgorithm => "algo",
            Purpose::ConvolvesBySolver => "solution_id",
            _ => return None,
        };
        self.answers.get(&convolution(visit, (by, visit.word(by)?))).copied()
    }

    fn learn(&mut self, visit: &Visit) {
        let (seen, outputs) = (visit.seen, visit.seen.call.outputs());
        let arguments = || seen.model().arguments(seen.function, seen.call.args);
        if self.answers.len() >= MAX_ANSWERS {
            self.answers.clear();
        }
        let mut answer =
            |question, bytes| _ = self.answers.insert(question, Required { bytes, told_by: Some(visit.site) });
        if seen.function.is(Purpose::GivesSize) {
            let mut question = Xxh3Default::new();
            seen.call.function.hash(&mut question);
            let inputs = arguments().filter(|(param, _)| !is_size_output(param));
            inputs.for_each(|(_, value)| identify(value, seen.call.inputs, &mut question));
            for (index, (_, place)) in arguments().enumerate().filter(|(_, (param, _))| is_size_output(param)) {
                let mut question = question.clone();
                index.hash(&mut question);
                outputs.pointee(place.word()).into_iter().for_each(|bytes| answer(question.finish(), word(bytes)));
            }
        }
        let [listed_in, by, member, size] = match seen.function.traits.purpose {
            // The algorithm is an anonymous union.
            Purpose::FindsAlgorithms => ["perfResults", "algo", "", "memory"],
            Purpose::ListsSolvers => ["solutions", "solution_id", "solution_id", "workspace_size"],
            _ => return,
        };
        if let Some((_, list)) = arguments().find(|(param, _)| param.name == listed_in) {
            for item in list.pointees(outputs.pointee(list.word()).unwrap_or_default()) {
                let get = |name| item.members().find(|(field, _)| field.name == name).map(|(_, value)| value.word());
                let Some((choice, bytes)) = get(member).zip(get(size)) else { break };
                answer(convolution(visit, (by, choice)), bytes);
            }
        }
    }

    fn follow_backend(&mut self, visit: &Visit) -> Option<()> {
        let (function, call) = (visit.seen.function, &visit.seen.call);
        if function.is(Purpose::DestroysDescriptor) {
            let descriptor = visit.word("descriptor")?;
            self.plans.remove(&descriptor);
            self.packs.remove(&descriptor);
        }
        let attribute = Attribute::of(function, call.args)?;
        if let Some(bytes) = call.outputs().pointee(attribute.elements).filter(|bytes| bytes.len() >= 8) {
            let required = Required { bytes: word(bytes), told_by: Some(visit.site) };
            self.plans
                .extend(attribute.is("ATTR_EXECUTION_PLAN_WORKSPACE_SIZE").then_some((attribute.descriptor, required)));
        } else if attribute.is("ATTR_VARIANT_PACK_WORKSPACE") {
            self.packs.insert(attribute.descriptor, (word(call.inputs.pointee(attribute.elements)?), visit.site));
        }
        Some(())
    }
}

fn is_size_output(param: &Field) -> bool {
    matches!(&param.ty, Type::Pointer { to, constant: false } if matches!(**to, Type::Int { size: 8, .. }))
}

/// Descriptors count by what they hold: programs fill them anew for each call.
fn identify(value: Value, inputs: Blocks, digest: &mut Xxh3Default) {
    match (value.ty, value.role()) {
        (Type::Handle(_), _) if let Some(description) = inputs.description_of(value.word()) => description.hash(digest),
        (_, Role::Points { .. }) => {
            let elements = value.pointees(inputs.pointee(value.word()).unwrap_or_default());
            elements.for_each(|element| identify(element, inputs, digest));
        }
        _ => value.word().hash(digest),
    }
}

/// The names of a convolution's descriptors tell its direction, and are the same in each function, unlike their order.
fn convolution(visit: &Visit, choice: (&str, u64)) -> u64 {
    let seen = visit.seen;
    let arguments = seen.model().arguments(seen.function, seen.call.args);
    let is_shape = |ty: &Type| {
        let ty = if let Type::Pointer { to, .. } = ty { to } else { ty };
        matches!(ty, Type::Handle(ty) if seen.model().descriptors.get(ty).is_some_and(Descriptor::has_setters))
    };
    let mut descriptors: Vec<_> = arguments.filter(|(param, _)| is_shape(&param.ty)).collect();
    descriptors.sort_by_key(|(param, _)| &param.name);
    let mut digest = Xxh3Default::new();
    choice.hash(&mut digest);
    for (param, value) in descriptors {
        param.name.hash(&mut digest);
        identify(value, seen.call.inputs, &mut digest);
    }
    digest.finish()
}

/// What a call computes, by whichever algorithm.
fn operation(visit: &Visit) -> u64 {
    convolution(visit, (&visit.seen.function.name, visit.word("executionPlan").unwrap_or(0)))
}

impl Workspaces {
    fn judge(
        &mut self,
        visit: &Visit,
        required: Option<Required>,
        supplied: Supplied,
        buffers: &Buffers,
        found: &mut Findings,
    ) {
        let buffer = buffers.find(supplied.pointer, visit.seen.call.start_ns).map(|(_, buffer)| buffer);
        let buffer = buffer.filter(|buffer| buffer.freed.is_none() && buffer.allocation.kind != MemoryKind::Reserved);
        let room = buffer.map(|buffer| buffer.allocation.range().end - supplied.pointer);
        let stated = if supplied.pointer == 0 { Some(0) } else { supplied.bytes };
        let (source, is_search) = (visit.source(), visit.seen.function.traits.purpose.searches());
        let needed = required.map(|required| required.bytes);
        let is_short = |has: Option<u64>| needed.zip(has).is_some_and(|(needed, has)| has < needed);
        let is_overstated = stated.zip(room).is_some_and(|(stated, room)| room < stated);
        let (severity, remark) = match (is_short(stated), visit.succeeded()) {
            (true, true) if is_search => {
                (Severity::Note, "The search skips the algorithms that need more, which may be the fastest.")
            }
            (true, false) if is_search => {
                (Severity::Warning, "The search skips the algorithms that need more, and may have had none left.")
            }
            (true, true) if supplied.bytes.is_some() => {
                (Severity::Warning, "It succeeded, so the library may have made do with less.")
            }
            (true, _) => (Severity::Error, ""),
            _ if is_short(room) && !is_search => (Severity::Error, ""),
            _ if is_overstated => (Severity::Warning, "The library may use only as much as there is."),
            _ => return,
        };
        let describe = |new: &dyn Fn(String) -> Finding| {
            let bytes = |count| format!("{} bytes", units::count(count));
            let needs = needed.map(|needed| format!("needs {} of workspace, but ", bytes(needed))).unwrap_or_default();
            let rest = buffer
                .zip(room)
                .map(|(buffer, room)| format!("{}, which has {}", buffer.at(supplied.pointer), bytes(room)));
            let got = match (stated, rest) {
                _ if supplied.pointer == 0 => "a null pointer".into(),
                (Some(stated), Some(rest)) if is_overstated => format!("a size of {} for {rest}", bytes(stated)),
                (Some(stated), _) => bytes(stated),
                (None, rest) => rest.unwrap_or_default(),
            };
            new(format!("{} {needs}was given {got}.", visit.site.call(source)))
            .and(remark)
            .details([visit.outcome()])
            .call("used by", visit.site)
            .call("size told by", required.and_then(|required| required.told_by))
            .call("pointer set by", supplied.set_by)
            .call("allocated by", buffer.map(|buffer| buffer.made))
            .next(
                "Ask for the size again whenever the shapes, the algorithm or the plan change, and allocate that much.",
            )
        };
        if visit.status.is_some_and(|status| status != 0) && self.refused.len() < MAX_REFUSED {
            let new = |message| Finding::new(KIND, severity, visit.site.seq, message);
            let entry = self.refused.entry(operation(visit)).and_modify(|(_, finding)| finding.count += 1);
            entry.or_insert_with(|| (visit.site, describe(&new).details(visit.ranges())));
        } else {
            found.add((KIND, severity), (&visit.site, None), describe);
        }
    }
}
