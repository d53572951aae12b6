//! A call's name, arguments, result and outputs as tokens, without what varies by nature.

use super::suspects::Doubt;
use super::token::{Identities, Target, Token, digest};
use crate::follow::{Ending, Seen};
use hiptape_formats::api::{Expr, Role, Type, Value, Variation};
use hiptape_formats::bytes::{until_nul, word};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::signature::Signature;

/// Pointers may share a block, so a small call could otherwise take any time.
const MAX_VALUES: usize = 1 << 18;

/// One step on the way from a call to a value in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn<'a> {
    Name,
    Result,
    Argument(&'a str),
    Output(&'a str),
    Member(&'a str),
    Index(usize),
}

pub struct CallTokens<'a> {
    seen: &'a Seen<'a>,
    identities: &'a mut Identities,
    /// The call's own, from which those of the handles that it creates are made.
    identity: u64,
    /// Outputs come after the result, since a failure is the cause of whatever differs in them.
    takes_outputs: bool,
    budget: usize,
    way: Vec<Turn<'a>>,
    wanted: Option<usize>,
    pub tokens: Vec<Token>,
    /// The tokens that are words of a struct passed by value, in order.
    pub members: Vec<(usize, Doubt)>,
    /// The way to the wanted token.
    pub found: Vec<Turn<'a>>,
}

impl<'a> CallTokens<'a> {
    pub fn of(seen: &'a Seen<'a>, identities: &'a mut Identities, identity: u64, wanted: Option<usize>) -> Self {
        let (way, tokens, members, found, takes_outputs) = Default::default();
        let mut this =
            Self { seen, identities, identity, takes_outputs, budget: MAX_VALUES, way, wanted, tokens, members, found };
        let (model, function) = (seen.model(), seen.function);
        let arguments = || model.arguments(function, seen.call.args);
        this.at(Turn::Name, |this| this.push(Token::number(digest(&function.name))));
        // A host function's id counts calls across all threads.
        for (param, value) in arguments().filter(|_| function.is_entry_point()) {
            this.at(Turn::Argument(&param.name), |this| this.value(value, false));
        }
        this.at(Turn::Result, Self::result);
        this.takes_outputs = true;
        for (param, value) in arguments().filter(|_| seen.call.status(function) == Some(0)) {
            this.at(Turn::Output(&param.name), |this| this.value(value, false));
        }
        this
    }

    fn at(&mut self, turn: Turn<'a>, visit: impl FnOnce(&mut Self)) {
        self.way.push(turn);
        visit(self);
        self.way.pop();
    }

    fn push(&mut self, token: Token) {
        if self.wanted == Some(self.tokens.len()) {
            self.found = self.way.clone();
        }
        self.tokens.push(token);
    }

    fn spend(&mut self, values: usize) -> bool {
        self.budget = self.budget.saturating_sub(values);
        self.budget > 0
    }

    fn time(&self, written: bool) -> u64 {
        self.seen.call.exit.filter(|_| written).map_or(self.seen.call.start_ns, |exit| exit.end_ns)
    }

    fn result(&mut self) {
        let function = self.seen.function;
        self.push(Token::number(match self.seen.ending {
            Ending::Succeeded => 0,
            Ending::Failed(status) => status,
            Ending::Threw => u64::MAX - 1,
            Ending::Unfinished => u64::MAX,
        }));
        if let Some(result) = self.seen.call.result(function).filter(|_| !function.returns_status) {
            self.takes_outputs = true;
            self.value(self.seen.model().result(function, result), true);
        }
    }

    /// `written` says that the call produced the value.
    fn value(&mut self, value: Value<'a>, written: bool) {
        if !self.spend(1) {
            return;
        }
        match (value.role(), value.ty) {
            (Role::Points { .. }, _) => self.pointees(value, written),
            (_, Type::Struct(_)) if !matches!(value.role(), Role::Token) => {
                for (field, member) in value.members().filter(|(field, _)| !field.name.starts_with("reserved")) {
                    self.at(Turn::Member(&field.name), |this| this.value(member, written));
                }
            }
            _ if written != self.takes_outputs || value.variation != Variation::Exact => {}
            _ => self.leaf(value, written),
        }
    }

    fn pointees(&mut self, pointer: Value<'a>, written: bool) {
        let Role::Points { direction, count, element } = pointer.role() else { return };
        let call = &self.seen.call;
        if written == self.takes_outputs {
            self.push(Token::number((pointer.word() != 0).into()));
        }
        // What a call both reads and writes often starts out uninitialised.
        let written = written || direction.is_written();
        // HIP leaves most of a module's texture reference so, too.
        let varies =
            pointer.variation.max(element.variation) != Variation::Exact || matches!(element.role, Role::Texture);
        if written && !self.takes_outputs || varies {
            return;
        }
        let block = if written { call.outputs() } else { call.inputs }.pointee(pointer.word()).unwrap_or_default();
        let block = pointer.pointee_size(&call.memory()).and_then(|size| block.get(..size)).unwrap_or(block);
        match pointer.ty {
            _ if !self.spend(block.len() / 8) => {}
            Type::Pointer { to, .. } if matches!(**to, Type::Void | Type::Char) => {
                if written == self.takes_outputs {
                    self.untyped(if **to == Type::Char { until_nul(block) } else { block }, written);
                }
            }
            _ if *count == Expr::Number(1) => pointer.pointees(block).for_each(|only| self.value(only, written)),
            _ => self.elements(pointer.pointees(block), written),
        }
    }

    fn elements(&mut self, elements: impl Iterator<Item = Value<'a>>, written: bool) {
        for (index, element) in elements.enumerate() {
            self.at(Turn::Index(index), |this| this.value(element, written));
        }
    }

    fn leaf(&mut self, value: Value<'a>, written: bool) {
        let (seen, address, at_ns) = (self.seen, value.word(), self.time(written));
        let (inputs, outputs) = (seen.call.inputs, seen.call.outputs());
        let symbol = || inputs.symbol(address).or_else(|| outputs.symbol(address));
        let token = match (value.role(), value.ty) {
            (Role::Token | Role::Ignored | Role::Hint | Role::OptionValue, _) => return,
            (Role::KernelParams { kernel } | Role::KernelExtra { kernel }, _) => {
                let kernel = kernel.eval(value.scope, &seen.call.memory()).and_then(|kernel| inputs.symbol(kernel));
                return self.kernel_args(kernel, inputs.kernel_args(address).unwrap_or_default());
            }
            (Role::KernelBytes { .. }, _) => {
                return self.by_value(None, inputs.kernel_args(address).unwrap_or_default());
            }
            (Role::Kernel | Role::Variable, _) if symbol().is_some() => Token::number(digest(
                symbol().and_then(|id| seen.source.trace.facts.symbols.get(&id)).map(|it| &it.name),
            )),
            (Role::Scalar(_), _) if inputs.pointee(address).or(outputs.pointee(address)).is_none() => {
                self.identities.pointer(seen.process, address, at_ns)
            }
            (Role::Text | Role::SymbolName { .. } | Role::Scalar(_), _) => {
                Token::number(digest(inputs.pointee(address).or_else(|| outputs.pointee(address))))
            }
            (_, &Type::Handle(ty)) => {
                // C++ clients fill some descriptors past the calls that set them.
                let description = seen.model().description(ty, address, &inputs);
                if let Some(description) = description.filter(|it| !written && !it.descriptor.is_followed()) {
                    self.push(Token::number(digest(description.bytes)));
                }
                // One that a call merely hands out may or may not have the value of an old one.
                if written && matches!(value.role(), Role::New) {
                    self.identities.created(ty, address, seen.call.seq, digest((self.identity, self.tokens.len())));
                }
                self.identities.handle(seen.process, ty, address, at_ns)
            }
            (Role::Address | Role::Allocation, _) => self.identities.pointer(seen.process, address, at_ns),
            (Role::Plain, Type::Pointer { .. }) if seen.process.state.allocations.find(address).is_some() => {
                self.identities.pointer(seen.process, address, at_ns)
            }
            (_, Type::Pointer { .. } | Type::Callback) if address != 0 => Token::target(Target::Elsewhere),
            (_, Type::Array { of, .. }) if **of == Type::Char => Token::number(digest(until_nul(value.bytes))),
            (_, Type::Array { .. }) => return self.elements(value.elements(), written),
            _ => Token::number(address),
        };
        self.push(token);
    }

    fn kernel_args(&mut self, kernel: Option<SymbolId>, bytes: &[u8]) {
        let seen = self.seen;
        let Some((kernel, layout)) = kernel.zip(kernel.and_then(|id| seen.source.layout(id))) else {
            return self.by_value(None, bytes);
        };
        let signature = seen.source.signature(kernel);
        let types = if signature.params.len() == layout.len() { signature.params.as_slice() } else { &[] };
        for (index, arg) in layout.iter().enumerate() {
            let Some(bytes) = bytes.get(arg.range()).filter(|bytes| self.spend(1 + bytes.len() / 8)) else { return };
            self.at(Turn::Index(index), |this| match arg.is_pointer() {
                true => this.push(this.identities.pointer(seen.process, word(bytes), seen.call.start_ns)),
                false => this.by_value(types.get(index), bytes),
            });
        }
    }

    /// Where the kernel's name gives no type, whatever fits in a word is taken for a number.
    fn by_value(&mut self, ty: Option<&String>, bytes: &[u8]) {
        let first = self.tokens.len();
        self.untyped(bytes, false);
        if bytes.len() > 8 || ty.is_some_and(|ty| !Signature::is_scalar(ty)) {
            let member = |token| (token, Doubt::Member(digest((ty, bytes.len(), token - first))));
            self.members.extend((first..self.tokens.len()).map(member));
        }
    }

    fn untyped(&mut self, bytes: &[u8], written: bool) {
        let tokens = self.identities.packed_words(self.seen.process, bytes, self.time(written));
        for (index, token) in tokens.into_iter().enumerate() {
            if bytes.len() > 8 { self.at(Turn::Index(index), |this| this.push(token)) } else { self.push(token) }
        }
    }
}
