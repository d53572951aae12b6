//! The recorded code. Registered bundles, kernels and variables are registered again when they are first used.

use super::handles::Handles;
use super::memory::Memory;
use super::runtime::{Runtime, place};
use anyhow::{Context, Result, ensure};
use hiptape_formats::code::runs_on;
use hiptape_formats::ids::{CodeId, SymbolId};
use hiptape_formats::trace::{BlobReader, CodeOrigin, Device, ManagedVariable, SymbolKind, Trace};
use memmap2::MmapMut;
use rustc_hash::FxHashMap;
use rustc_hash::FxHashSet;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

/// The magic and the version of the wrapper that the compiler puts around a bundle.
const WRAPPER_HEAD: u64 = 1 << 32 | 0x4849_5046;
const COPY_HOST_TO_DEVICE: u64 = 1;
/// Room for a `textureReference`, the only host shadow that HIP looks into.
const SHADOW_WORDS: usize = 32;

struct Bundle {
    handle: u64,
    /// The host shadow of each managed variable's pointer.
    managed: Vec<u64>,
}

pub struct CodeStore {
    runtime: &'static Runtime,
    trace: &'static Trace,
    /// HIP may read an image at any time while it is loaded.
    images: FxHashMap<CodeId, MmapMut>,
    files: FxHashMap<CodeId, File>,
    modules: FxHashMap<u64, CodeId>,
    bundles: FxHashMap<CodeId, Bundle>,
    shadows: FxHashMap<SymbolId, u64>,
    /// The shadows of the kernels that run in place of recorded ones.
    replacements: FxHashMap<SymbolId, u64>,
    managed_on: FxHashSet<(CodeId, u32)>,
    /// The texture references of modules: the recorded address, then the module and the live address.
    textures: FxHashMap<u64, (u64, u64)>,
}

/// HIP keeps what it is given at registration.
fn leak_words(words: Vec<u64>) -> u64 {
    words.leak().as_ptr() as u64
}

fn leak_text(text: &str) -> Result<u64> {
    Ok(CString::new(text)?.into_raw() as u64)
}

/// A copy on a page boundary, as a loader would have it.
fn on_pages(bytes: &[u8]) -> Result<MmapMut> {
    let mut image = MmapMut::map_anon(bytes.len())?;
    image.copy_from_slice(bytes);
    Ok(image)
}

impl CodeStore {
    pub fn new(runtime: &'static Runtime, trace: &'static Trace) -> Self {
        let (images, files, modules, bundles, shadows, replacements, managed_on, textures) = Default::default();
        Self { runtime, trace, images, files, modules, bundles, shadows, replacements, managed_on, textures }
    }

    fn bytes(&self, id: CodeId, blobs: &mut BlobReader) -> Result<Vec<u8>> {
        let code = self.trace.facts.codes.get(&id).filter(|code| code.size > 0);
        blobs.code(code.context("its code is in a form that could not be recorded")?)
    }

    pub fn image(&mut self, id: CodeId, blobs: &mut BlobReader) -> Result<u64> {
        if !self.images.contains_key(&id) {
            self.images.insert(id, on_pages(&self.bytes(id, blobs)?)?);
        }
        Ok(self.images[&id].as_ptr() as u64)
    }

    /// The path of a file that holds the image, and has no name in any folder.
    pub fn path(&mut self, id: CodeId, blobs: &mut BlobReader) -> Result<String> {
        let mut file = tempfile::tempfile()?;
        file.write_all(&self.bytes(id, blobs)?)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.files.insert(id, file);
        Ok(path)
    }

    pub fn loaded(&mut self, module: u64, id: CodeId) {
        self.modules.insert(module, id);
    }

    pub fn found_texture(&mut self, module: u64, recorded: u64, live: u64) {
        self.textures.insert(recorded, (module, live));
    }

    /// Puts a `textureReference` at the address by which HIP knows it, if it has one.
    pub fn set_texture(
        &mut self,
        recorded: u64,
        symbol: Option<SymbolId>,
        reference: &[u8],
        blobs: &mut BlobReader,
    ) -> Result<Option<u64>> {
        let registered = symbol.map(|id| self.shadow(id, blobs)).transpose()?;
        let home = registered.or(self.textures.get(&recorded).map(|&(_, live)| live));
        // SAFETY: a shadow has room for one, and HIP's own lives until its module is unloaded.
        Ok(home.inspect(|&home| unsafe { (home as *mut u8).copy_from(reference.as_ptr(), reference.len()) }))
    }

    pub fn unloaded(&mut self, module: u64) {
        self.textures.retain(|_, (owner, _)| *owner != module);
        if let Some(id) = self.modules.remove(&module) {
            self.images.remove(&id);
            self.files.remove(&id);
        }
    }

    /// HIP takes code that one of its devices cannot run only before it starts. What happens at its launch may be the
    /// very failure that was recorded.
    pub fn register_misfits(&mut self, devices: &[Device], blobs: &mut BlobReader) {
        for (&id, code) in
            self.trace.facts.codes.iter().filter(|(_, code)| code.origin == CodeOrigin::Registered && code.size > 0)
        {
            if !devices.iter().all(|device| code.targets.iter().any(|target| runs_on(target, &device.target))) {
                // If this fails, it fails again at the first call that needs the code, and is reported there.
                _ = self.bundle(id, blobs);
            }
        }
    }

    /// As [`Self::shadow`], for one that has been used before.
    #[inline]
    pub fn known_shadow(&self, id: SymbolId) -> Option<u64> {
        self.shadows.get(&id).copied()
    }

    /// The host address that stands for a registered kernel or variable.
    pub fn shadow(&mut self, id: SymbolId, blobs: &mut BlobReader) -> Result<u64> {
        if let Some(&shadow) = self.shadows.get(&id) {
            return Ok(shadow);
        }
        let symbol = self.trace.facts.symbols.get(&id).context("the trace lacks its kernel")?;
        let bundle = self.bundle(symbol.code, blobs)?.handle;
        let shadow = self.register(bundle, &symbol.name, &symbol.kind)?;
        self.shadows.insert(id, shadow);
        Ok(shadow)
    }

    fn register(&self, bundle: u64, name: &str, kind: &SymbolKind) -> Result<u64> {
        let (shadow, name) = (leak_words(vec![0; SHADOW_WORDS]), leak_text(name)?);
        let (function, rest) = match kind {
            SymbolKind::Kernel { .. } => ("__hipRegisterFunction", vec![u32::MAX.into(), 0, 0, 0, 0, 0]),
            SymbolKind::Variable { size } => ("__hipRegisterVar", vec![0, *size, 0, 0]),
            SymbolKind::Texture => ("__hipRegisterTexture", vec![1, 0, 0]),
        };
        // SAFETY: the bundle is HIP's own, and the shadow and the name live for ever.
        unsafe { self.runtime.call(function, &[vec![bundle, shadow, name, name], rest].concat()) };
        Ok(shadow)
    }

    /// The image must live for ever. Returns null if HIP does not take it.
    fn register_image(&self, image: u64) -> u64 {
        // SAFETY: the wrapper and its image live for ever.
        unsafe { self.runtime.call("__hipRegisterFatBinary", &[leak_words(vec![WRAPPER_HEAD, image, 0])]) }.unwrap_or(0)
    }

    /// From now on, the kernel `name` in `image` stands for a recorded one.
    pub fn replace(&mut self, recorded: SymbolId, image: &[u8], name: &str) -> Result<()> {
        let bundle = self.register_image(Box::leak(Box::new(on_pages(image)?)).as_ptr() as u64);
        ensure!(bundle != 0, "it holds no code for this machine's GPUs");
        self.replacements.insert(recorded, self.register(bundle, name, &SymbolKind::Kernel { args: None })?);
        Ok(())
    }

    /// The kernel that replaces a recorded one, if any: its shadow, or its handle on the calling thread's device.
    pub fn replacement(&self, id: SymbolId, as_handle: bool) -> Option<Result<u64>> {
        self.replacements.get(&id).map(|&shadow| if as_handle { self.function_of(shadow) } else { Ok(shadow) })
    }

    pub fn function_of(&self, shadow: u64) -> Result<u64> {
        let mut function = 0u64;
        // SAFETY: the handle's place is valid, and HIP only looks the shadow up.
        unsafe { self.runtime.check("hipGetFuncBySymbol", &[place(&mut function), shadow]) }?;
        Ok(function)
    }

    /// Has HIP load a registered kernel now, and not at its first launch.
    pub fn load(&self, id: SymbolId) {
        // If that fails, so will the launch.
        _ = self.replacements.get(&id).or(self.shadows.get(&id)).map(|&shadow| self.function_of(shadow));
    }

    /// Where a variable lies on a device, whether or not the program ever named it.
    pub fn variable(
        &mut self,
        id: CodeId,
        name: &str,
        size: u64,
        device: u32,
        handles: &Handles,
        blobs: &mut BlobReader,
    ) -> Result<u64> {
        let (function, mut args) = if self.trace.facts.codes[&id].origin == CodeOrigin::Loaded {
            let mut modules = self.modules.iter().filter(|(_, code)| **code == id);
            let kinds = [("hipModule_t", "hipModuleGetGlobal"), ("hipLibrary_t", "hipLibraryGetGlobal")];
            let as_kind =
                |module| kinds.into_iter().find_map(|(ty, function)| Some((function, handles.named(ty, module)?)));
            let (function, module) =
                modules.find_map(|(&module, _)| as_kind(module)).context("its code is not loaded")?;
            (function, vec![0, leak_words(vec![0]), module, leak_text(name)?])
        } else {
            let bundle = self.bundle(id, blobs)?.handle;
            ("hipGetSymbolAddress", vec![0, self.register(bundle, name, &SymbolKind::Variable { size })?])
        };
        let runtime = self.runtime;
        Ok(runtime.aside(device, move || {
            let mut address = 0u64;
            args[0] = place(&mut address);
            // SAFETY: the address's place is valid, and the rest lives for ever.
            unsafe { runtime.check(function, &args) }.map(|()| address)
        })?)
    }

    fn bundle(&mut self, id: CodeId, blobs: &mut BlobReader) -> Result<&Bundle> {
        if !self.bundles.contains_key(&id) {
            let image = self.image(id, blobs)?;
            let handle = self.register_image(image);
            ensure!(
                handle != 0 || self.trace.facts.codes[&id].origin == CodeOrigin::Rejected,
                "HIP does not take its code"
            );
            // On the device, a managed variable is a pointer of that name.
            let register =
                |variable: &ManagedVariable| self.register(handle, &variable.name, &SymbolKind::Variable { size: 8 });
            let managed = self.trace.facts.codes[&id].managed.iter().map(register).collect::<Result<_>>()?;
            self.bundles.insert(id, Bundle { handle, managed });
        }
        Ok(&self.bundles[&id])
    }

    /// Makes memory for the managed variables of a symbol's code.
    pub fn place_managed(&self, symbol: SymbolId, memory: &mut Memory) -> Result<()> {
        let facts = &self.trace.facts;
        let code = facts.symbols.get(&symbol).and_then(|symbol| facts.codes.get(&symbol.code));
        for variable in code.iter().flat_map(|code| &code.managed) {
            memory.place_variable(variable.address..variable.address.saturating_add(variable.size))?;
        }
        Ok(())
    }

    /// Points the managed variables of a kernel's code at their recorded memory, before it first runs on a device.
    pub fn connect_managed(&mut self, kernel: SymbolId, device: u32, memory: &mut Memory) -> Result<()> {
        let Some(id) = self.trace.facts.symbols.get(&kernel).map(|symbol| symbol.code) else { return Ok(()) };
        let Some(bundle) =
            self.bundles.get(&id).filter(|bundle| !bundle.managed.is_empty() && self.managed_on.insert((id, device)))
        else {
            return Ok(());
        };
        for (variable, &shadow) in self.trace.facts.codes[&id].managed.iter().zip(&bundle.managed) {
            let mut pointer =
                memory.place_variable(variable.address..variable.address.saturating_add(variable.size))?;
            let (runtime, stream) = (self.runtime, memory.filler.stream(device));
            // SAFETY: the shadow is registered, and the pointer's place outlives the wait.
            runtime.aside(device, move || unsafe {
                runtime.check(
                    "hipMemcpyToSymbolAsync",
                    &[shadow, place(&mut pointer), 8, 0, COPY_HOST_TO_DEVICE, stream],
                )?;
                runtime.check("hipStreamSynchronize", &[stream])
            })?;
        }
        Ok(())
    }
}
