//! Which code, kernel or variable each of the program's addresses and handles stands for.
//! A framework registers gigabytes of code and uses little of it, so a bundle is stored when it is first used.

mod arrivals;
mod code;
mod loading;
pub mod using;
pub mod variables;

pub use arrivals::hook_reader;
pub use code::{Code, Image, image_at};

use crate::live::Live;
use crate::outbox::Outbox;
use hiptape_formats::api::{Function, Purpose};
use hiptape_formats::bytes::word;
use hiptape_formats::code::KernelArg;
use hiptape_formats::ids::SymbolId;
use hiptape_formats::trace::{self, CodeOrigin, Fact, ManagedVariable, SymbolKind};
use loading::{Load, Loaded, Outcome};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Once};

/// A kernel or variable that the trace has been told of.
pub struct Symbol {
    pub id: SymbolId,
    pub code: Arc<Code>,
    pub kind: SymbolKind,
    /// Of a kernel's arguments, if its code describes them and has no managed variables.
    pub plain_size: Option<usize>,
    name: Box<str>,
    reported: Once,
}

impl Symbol {
    pub fn kernel_args(&self) -> Option<&[KernelArg]> {
        if let SymbolKind::Kernel { args } = &self.kind { args.as_deref() } else { None }
    }

    /// For a kernel that is handed arguments which its code does not describe.
    pub fn report_lost_arguments(&self, outbox: &mut Outbox) {
        // A kernel that its code lacks altogether fails to launch, and so does its replay.
        if self.code.contents().is_none_or(|contents| contents.defines(&format!("{}.kd", self.name))) {
            self.reported.call_once(|| {
                outbox.gap(format!(
                    "the arguments of {} are not recorded: no code was seen that describes them",
                    self.name
                ))
            });
        }
    }
}

#[derive(Default)]
struct Bundle {
    /// What registering it returned, which is null if HIP rejected it.
    handle: u64,
    /// Each with the address of the pointer that HIP sets to its memory.
    managed: Vec<ManagedVariable>,
    code: Option<Arc<Code>>,
    /// Only for an image without a code object that we can read.
    loaded: Loaded,
    /// It is RCCL's: hundreds of megabytes that a replay never runs.
    is_networks: bool,
    /// How many were registered before it.
    number: usize,
    /// A list costs a program's start much less than a table, and is searched once for each symbol in use.
    symbols: Vec<Registered>,
    addresses: Range<u64>,
}

struct Registered {
    address: u64,
    name: Name,
    kind: Kind,
}

/// A kernel's arguments are looked up on first use.
#[derive(Clone, Copy)]
enum Kind {
    Kernel,
    Variable { size: u64 },
    Texture,
}

/// A framework registers megabytes of names.
enum Name {
    /// Among the constants of the library that registered it.
    At(u64),
    Copied(Box<str>),
}

impl Name {
    fn text(&self, live: &Live) -> Option<String> {
        match self {
            Self::At(address) => live.text(*address).map(lossy),
            Self::Copied(name) => Some(name.to_string()),
        }
    }
}

struct Module {
    code: Arc<Code>,
    by_name: FxHashMap<String, Arc<Symbol>>,
}

#[derive(Default)]
pub struct Symbols {
    /// By the address of its wrapper, since all that HIP rejects have one handle.
    bundles: FxHashMap<u64, Bundle>,
    wrappers: FxHashMap<u64, u64>,
    bundle_count: usize,
    modules: FxHashMap<u64, Module>,
    known: FxHashMap<u64, Arc<Symbol>>,
}

impl Symbols {
    /// Follows one of the `__hipRegister*` family.
    pub fn register(
        &mut self,
        function: &Function,
        args: &[u8],
        result: &[u8],
        (constants, is_networks): (&Range<u64>, bool),
        live: &Live,
    ) -> Option<()> {
        let arg = |name| function.word(name, args);
        let text = |name| Some(lossy(live.text(arg(name)?)?));
        let symbol_name = |param| match arg(param)? {
            address if constants.contains(&address) => Some(Name::At(address)),
            _ => text(param).map(|name| Name::Copied(name.into())),
        };
        let (address, name, kind) = match function.traits.purpose {
            Purpose::RegistersBundle => {
                let (handle, number) = (word(result), self.bundle_count);
                self.bundles.insert(arg("data")?, Bundle { handle, number, is_networks, ..Bundle::default() });
                self.bundle_count += 1;
                // Without deferred loading, HIP loads it as its first kernel is registered.
                arrivals::listen();
                return self.wrappers.insert(word(result), arg("data")?).map(drop);
            }
            Purpose::UnregistersBundle => {
                for symbol in self.bundles.remove(&self.wrappers.remove(&arg("modules")?)?)?.symbols {
                    self.known.remove(&symbol.address);
                }
                return None;
            }
            Purpose::RegistersManaged => {
                arrivals::expect_managed();
                let variable = ManagedVariable { name: text("name")?, address: arg("pointer")?, size: arg("size")? };
                self.bundles.get_mut(self.wrappers.get(&arg("hipModule")?)?)?.managed.push(variable);
                return None;
            }
            Purpose::RegistersKernel => (arg("hostFunction")?, symbol_name("deviceName")?, Kind::Kernel),
            Purpose::RegistersVariable => {
                (arg("var")?, symbol_name("deviceVar")?, Kind::Variable { size: arg("size")? })
            }
            _ => (arg("var")?, symbol_name("deviceVar")?, Kind::Texture),
        };
        let (heard, wrapper) = (arrivals::heard(), *self.wrappers.get(&arg("modules")?)?);
        let Bundle { symbols, addresses, loaded, is_networks, .. } = self.bundles.get_mut(&wrapper)?;
        if !heard.is_empty() && !*is_networks && !Image::registered(wrapper, live).is_compiled() {
            loading::defining(heard, &name.text(live)?).into_iter().for_each(|it| _ = loaded.set(Outcome::Arrived(it)));
        }
        let start = if symbols.is_empty() { address } else { address.min(addresses.start) };
        *addresses = start..addresses.end.max(address.saturating_add(1));
        symbols.push(Registered { address, name, kind });
        None
    }

    /// As [`Self::find`], for one that the trace has been told of.
    #[inline]
    pub fn known(&self, address: u64) -> Option<&Symbol> {
        self.known.get(&address).map(Arc::as_ref)
    }

    /// The symbol behind a host address or a kernel's handle, unless its code has yet to be loaded.
    pub fn find(&mut self, address: u64, live: &Live, outbox: &mut Outbox) -> Option<Arc<Symbol>> {
        self.look_up(address, live, outbox)?.ok()
    }

    fn look_up(&mut self, address: u64, live: &Live, outbox: &mut Outbox) -> Option<Result<Arc<Symbol>, Load>> {
        if let Some(symbol) = self.known.get(&address) {
            return Some(Ok(symbol.clone()));
        }
        let near = self.bundles.iter_mut().filter(|(_, bundle)| bundle.addresses.contains(&address));
        let holders = near.filter_map(|(wrapper, bundle)| {
            Some((bundle.symbols.iter().position(|symbol| symbol.address == address)?, wrapper, bundle))
        });
        // A template that several files instantiate has one stub, and HIP keeps its first registration.
        let (index, &wrapper, bundle) = holders.min_by_key(|(.., bundle)| bundle.number)?;
        let (name, kind) = (bundle.symbols[index].name.text(live)?, bundle.symbols[index].kind);
        if bundle.is_networks {
            bundle.code.get_or_insert_with(|| Image::new(&[][..]).store(CodeOrigin::Registered, Vec::new(), outbox));
        } else if bundle.code.is_none() {
            // The call fails whatever it is given, so a replay needs no code for it.
            if let Some(Outcome::Broken) = bundle.loaded.get() {
                return None;
            }
            let image = Image::registered(wrapper, live);
            if !image.is_compiled() && bundle.handle != 0 && bundle.loaded.get().is_none() {
                let (loaded, is_kernel) = (bundle.loaded.clone(), matches!(kind, Kind::Kernel));
                return Some(Err(Load { loaded, handle: bundle.handle, address, name, is_kernel }));
            }
            bundle.code = Some(bundle.store(image, &name, live, outbox));
        }
        let code = bundle.code.as_ref()?;
        let kind = match kind {
            Kind::Kernel => code.kernel(&name),
            Kind::Variable { size } => SymbolKind::Variable { size },
            Kind::Texture => SymbolKind::Texture,
        };
        let symbol = announce(code, &name, kind, outbox);
        self.known.insert(address, symbol.clone());
        Some(Ok(symbol))
    }

    pub fn find_in_module(&mut self, module: u64, name: &str, outbox: &mut Outbox) -> Option<Arc<Symbol>> {
        let Module { code, by_name } = self.modules.get_mut(&module)?;
        let symbol = by_name.entry(name.into()).or_insert_with(|| {
            if code.contents().is_some_and(|contents| contents.is_managed(name)) {
                outbox.gap(format!(
                    "the CPU's reads and writes of a module's `__managed__` variable {name} are not recorded"
                ));
            }
            let size = code.contents().and_then(|contents| contents.variable_sizes.get(name));
            let variable = size.map(|&size| SymbolKind::Variable { size });
            announce(code, name, variable.unwrap_or_else(|| code.kernel(name)), outbox)
        });
        Some(symbol.clone())
    }

    pub fn name_kernel(&mut self, handle: u64, symbol: Arc<Symbol>) {
        self.known.insert(handle, symbol);
    }

    pub fn load_module(&mut self, module: u64, code: Arc<Code>) {
        self.modules.insert(module, Module { code, by_name: FxHashMap::default() });
    }

    pub fn unload_module(&mut self, module: u64) {
        if let Some(module) = self.modules.remove(&module) {
            self.known.retain(|_, symbol| symbol.code.id != module.code.id);
        }
    }
}

impl Bundle {
    /// `name` is the symbol that the program uses first.
    fn store(&mut self, image: Image, name: &str, live: &Live, outbox: &mut Outbox) -> Arc<Code> {
        let names = self.managed.iter().map(|variable| variable.name.as_str()).chain([name]);
        let loaded = match std::mem::take(&mut self.loaded).get() {
            Some(Outcome::Arrived(arrival)) => Some(arrival.clone()),
            Some(_) if !self.managed.is_empty() => arrivals::managed_with(names),
            _ => None,
        };
        let image = match loaded {
            Some(arrival) => image.with(&arrival),
            None => image,
        };
        if !image.is_compiled() {
            outbox.gap(format!(
                "the code of {name} is not recorded: HIP did not load it, so there may be none for this GPU"
            ));
        }
        let locate = |variable: &ManagedVariable| {
            Some(ManagedVariable { address: live.word(variable.address)?, ..variable.clone() })
        };
        let origin = if self.handle == 0 { CodeOrigin::Rejected } else { CodeOrigin::Registered };
        image.store(origin, self.managed.iter().filter_map(locate).collect(), outbox)
    }
}

/// As `from_utf8_lossy`, which is several times slower on valid text.
fn lossy(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), String::from)
}

fn announce(code: &Arc<Code>, name: &str, kind: SymbolKind, outbox: &mut Outbox) -> Arc<Symbol> {
    let id = SymbolId(outbox.session.new_id());
    outbox.fact(Fact::Symbol { id, symbol: trace::Symbol { code: code.id, name: name.into(), kind: kind.clone() } });
    let mut symbol =
        Symbol { id, code: code.clone(), kind, plain_size: None, name: name.into(), reported: Once::new() };
    symbol.plain_size = symbol.kernel_args().filter(|_| code.managed.is_empty()).map(size_of_args);
    Arc::new(symbol)
}

#[inline]
pub fn size_of_args(args: &[KernelArg]) -> usize {
    args.iter().map(|arg| arg.range().end).max().unwrap_or(0)
}
