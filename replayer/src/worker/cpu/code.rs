//! The recorded code. Each piece is loaded for a device when it is first used there.

use super::memory::Memory;
use crate::protocol::job::Substitute;
use anyhow::{Context, Result, bail, ensure};
use hiptape_emulator::{Code, Object, Target};
use hiptape_formats::code::{KernelArg, hidden_arguments, object_for};
use hiptape_formats::ids::{CodeId, SymbolId};
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{BlobReader, Device, Trace};
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::sync::Arc;

/// The kernel that runs the constructors of device variables.
const CONSTRUCTORS: &str = "amdgcn.device.init.kd";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Recorded(CodeId),
    /// The user's file, in place of this kernel.
    Substitute(SymbolId),
}

pub struct Loaded {
    pub code: Arc<Code>,
    pub origin: Origin,
    pub device: u32,
    hidden: HashMap<String, Arc<[KernelArg]>>,
}

#[derive(Clone)]
pub struct Kernel {
    pub loaded: Arc<Loaded>,
    pub descriptor: u64,
    pub hidden: Arc<[KernelArg]>,
}

pub struct Codes {
    trace: &'static Trace,
    devices: &'static [Device],
    blobs: BlobReader<'static>,
    substitutes: Vec<Substitute>,
    loaded: FxHashMap<(Origin, u32), Arc<Loaded>>,
    /// Those that have been loaded since this was last emptied.
    pub new: Vec<Arc<Loaded>>,
}

impl Codes {
    pub fn new(trace: &'static Trace, devices: &'static [Device], substitutes: Vec<Substitute>) -> Self {
        Self { trace, devices, blobs: trace.blobs(), substitutes, loaded: FxHashMap::default(), new: Vec::new() }
    }

    pub fn device(&self, device: u32) -> Result<&'static Device> {
        self.devices.get(device as usize).with_context(|| format!("the trace does not say what GPU {device} is"))
    }

    pub fn substitute(&self, kernel: SymbolId) -> Option<&Substitute> {
        self.substitutes.iter().find(|substitute| substitute.recorded == kernel)
    }

    pub fn kernel(&mut self, id: SymbolId, device: u32, memory: &mut Memory) -> Result<Kernel> {
        let symbol = self.trace.facts.symbols.get(&id).context("the trace lacks its kernel")?;
        let (origin, name) = match self.substitute(id) {
            Some(substitute) => (Origin::Substitute(id), substitute.name.clone()),
            None => (Origin::Recorded(symbol.code), symbol.name.clone()),
        };
        let loaded = self.load(origin, device, memory)?;
        let lacks = || format!("the code for this GPU lacks {}", demangle(&name));
        let descriptor = loaded.code.symbols.get(&format!("{name}.kd")).with_context(lacks)?.address;
        Ok(Kernel { descriptor, hidden: loaded.hidden.get(&name).cloned().unwrap_or_default(), loaded })
    }

    /// Where kernels find it. A managed one has its recorded address.
    pub fn variable(&mut self, code: CodeId, name: &str, device: u32, memory: &mut Memory) -> Result<u64> {
        let managed = self.trace.facts.codes.get(&code).into_iter().flat_map(|code| &code.managed);
        if let Some(variable) = managed.into_iter().find(|variable| variable.name == name) {
            return Ok(variable.address);
        }
        let loaded = self.load(Origin::Recorded(code), device, memory)?;
        Ok(loaded.code.symbols.get(name).with_context(|| format!("the code lacks {}", demangle(name)))?.address)
    }

    /// The code object that a device gets.
    pub fn object(&mut self, origin: Origin, device: u32) -> Result<Vec<u8>> {
        let target = &self.device(device)?.target;
        if Target::named(target).is_none() {
            let known = Target::names().collect::<Vec<_>>().join(", ");
            bail!("the GPU was a {target}, and only the code of these runs on the CPU: {known}");
        }
        let image = match origin {
            Origin::Recorded(id) => {
                let code = self.trace.facts.codes.get(&id).filter(|code| code.size > 0 && !code.blobs.is_empty());
                self.blobs.code(code.context("the trace lacks its code")?)?
            }
            Origin::Substitute(id) => std::fs::read(&self.substitute(id).context("it has no substitute")?.file)?,
        };
        object_for(&image, target)?.with_context(|| format!("its code has no machine code for {target}"))
    }

    fn load(&mut self, origin: Origin, device: u32, memory: &mut Memory) -> Result<Arc<Loaded>> {
        if let Some(loaded) = self.loaded.get(&(origin, device)) {
            return Ok(loaded.clone());
        }
        let bytes = self.object(origin, device)?;
        let object = Object::parse(&bytes)?;
        let range = memory.reserve_own(object.size)?;
        memory.map_own(range.clone())?;
        let code = Arc::new(object.load(range.start, &HashMap::new(), |at, bytes| _ = memory.space.write(at, bytes))?);
        ensure!(!code.symbols.contains_key(CONSTRUCTORS), "constructors of device variables are not emulated");
        memory.space.add_code(code.clone());
        memory.code.lock().expect("a panic ends the worker").insert(range);
        if let Origin::Recorded(id) = origin {
            // On the device, a managed variable is a pointer of that name.
            for variable in &self.trace.facts.codes[&id].managed {
                let pointer = code.symbols.get(&variable.name);
                pointer.map_or(Ok(()), |pointer| memory.write(pointer.address, &variable.address.to_le_bytes()))?;
            }
        }
        let hidden = hidden_arguments(&bytes)?.into_iter().map(|(name, args)| (name, args.into())).collect();
        let loaded = Arc::new(Loaded { code, origin, device, hidden });
        self.loaded.insert((origin, device), loaded.clone());
        self.new.push(loaded.clone());
        Ok(loaded)
    }

    pub fn unload(&mut self, memory: &mut Memory, is_going: impl Fn(&Loaded) -> bool) {
        self.loaded.extract_if(|_, loaded| is_going(loaded)).for_each(|(_, it)| memory.space.remove_code(&it.code));
    }
}
