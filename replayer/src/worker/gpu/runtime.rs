//! This machine's HIP and the libraries above it, opened at run time.

use anyhow::{Context, Result, anyhow};
use hiptape_formats::api::abi::{Convention, Registers, invoke};
use hiptape_formats::api::{Library, Model};
use hiptape_formats::bytes::{from_words, word};
use hiptape_formats::ids::FunctionId;
use hiptape_formats::machine::version;
use libloading::os::unix;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

const CAPTURE_MODE_RELAXED: u32 = 2;

/// The status of one of the replayer's own calls that failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refused {
    pub function: &'static str,
    pub status: u64,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} gave {}", self.function, Model::builtin().status_name(Library::Hip, self.status))
    }
}

impl std::error::Error for Refused {}

pub struct Callable {
    address: usize,
    convention: Convention,
}

impl Callable {
    /// # Safety
    /// Every pointer in `args` must be valid for the function.
    pub unsafe fn call(&self, args: &[u8]) -> Vec<u8> {
        // SAFETY: the address is that of the function whose convention this is.
        unsafe { self.convention.call(self.address, args) }
    }

    /// Puts arguments where the function expects them. It must return a status.
    #[inline]
    pub fn prepare(&self, args: &[u8], frame: &mut Frame) {
        frame.stack.resize(self.convention.stack_words, 0);
        self.convention.write_args(args, &mut frame.registers, &mut frame.stack);
    }

    /// Returns the status. The frame can be used again.
    ///
    /// # Safety
    /// The frame must be one that this function has prepared, from arguments that are fit for [`Self::call`].
    #[inline]
    pub unsafe fn call_with(&self, frame: &mut Frame) -> u32 {
        // SAFETY: the caller vouches for the frame.
        unsafe { invoke(self.address, &mut frame.registers, frame.stack.as_ptr(), frame.stack.len()) };
        frame.registers.results[0] as u32
    }
}

/// A call's arguments, in their registers and on the stack.
#[derive(Default)]
pub struct Frame {
    registers: Registers,
    stack: Vec<u64>,
}

type Task = Box<dyn FnOnce() + Send>;

pub struct Runtime {
    /// In the order of [`Library::ALL`].
    libraries: [OnceLock<unix::Library>; Library::ALL.len()],
    /// Where ROCm's libraries are looked for. An empty one stands for the loader's own search.
    folders: Vec<PathBuf>,
    functions: Vec<OnceLock<Option<Callable>>>,
    catalogued: Mutex<FxHashMap<FunctionId, &'static Option<Callable>>>,
    tasks: OnceLock<mpsc::Sender<Task>>,
}

fn own_call_start() -> std::sync::MutexGuard<'static, Option<Instant>> {
    static START: Mutex<Option<Instant>> = Mutex::new(None);
    START.lock().expect("a panic ends the worker")
}

/// Runs calls of the replayer's own, which a host function may have to make way for.
pub fn as_own_call<T>(task: impl FnOnce() -> T) -> T {
    *own_call_start() = Some(Instant::now());
    let result = task();
    *own_call_start() = None;
    result
}

/// How long the present task of [`as_own_call`] has taken so far.
pub fn own_call_time() -> Duration {
    own_call_start().map(|start| start.elapsed()).unwrap_or_default()
}

/// The address of something that a call reads or fills in.
pub fn place<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

fn open(path: &Path) -> Result<unix::Library, libloading::Error> {
    // SAFETY: loading one of ROCm's libraries runs its constructors, which is what any program that uses it does.
    unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_GLOBAL) }
}

impl Runtime {
    /// Prefers the recorded major version. No path from the trace is used. `None` if none was chosen or found.
    pub fn open(chosen: Option<&Path>, recorded_major: Option<u32>) -> Result<Option<&'static Self>> {
        let suffixes =
            recorded_major.map(|major| format!(".{major}")).into_iter().chain(["", ".7", ".6"].map(String::from));
        let rocm = std::env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from);
        let beside = chosen.and_then(Path::parent).map(PathBuf::from);
        let folders: Vec<_> = beside.into_iter().chain([PathBuf::new(), rocm.join("lib")]).collect();
        let usual = suffixes
            .flat_map(|suffix| folders.iter().map(move |folder| folder.join(format!("libamdhip64.so{suffix}"))));
        let library = match chosen {
            Some(path) => open(path).map_err(|error| anyhow!("cannot load HIP: {error}"))?,
            None if let Some(found) = usual.into_iter().find_map(|path| open(&path).ok()) => found,
            None => return Ok(None),
        };
        let functions = Model::builtin().functions.iter().map(|_| OnceLock::new()).collect();
        let (libraries, catalogued, tasks) = Default::default();
        let runtime = Self { libraries, folders, functions, catalogued, tasks };
        _ = runtime.libraries[Library::Hip as usize].set(library);
        Ok(Some(Box::leak(Box::new(runtime))))
    }

    /// Opens a library above HIP.
    pub fn add(&self, library: Library) -> Result<()> {
        let names = library.manifest().sonames;
        let mut paths = self.folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let opened = paths.find_map(|path| open(&path).ok());
        let missing = || format!("{} was not found on this machine (no {})", library.name(), names.join(" or "));
        _ = self.libraries[library as usize].set(opened.with_context(missing)?);
        Ok(())
    }

    pub fn version(&self, library: Library) -> Option<String> {
        // SAFETY: `version` passes valid arguments, and the library itself answers.
        unsafe { version(library, &|name, args| self.call(name, args) == Some(0)) }
    }

    /// `None` if this machine's library lacks the function.
    #[inline]
    pub fn function(&self, id: FunctionId) -> Option<&Callable> {
        let resolve = || {
            let (model, function) = (Model::builtin(), &Model::builtin()[id]);
            let library = self.libraries[function.library as usize].get()?;
            // SAFETY: the symbol is only taken as an address.
            let find = |name: &str| unsafe { library.get::<*const ()>(name.as_bytes()) }.ok();
            let symbol = find(&function.symbol).filter(|_| function.is_in(|name| find(name).is_some()))?;
            Some(Callable { address: *symbol as usize, convention: Convention::of(model, function) })
        };
        match self.functions.get(id.index()) {
            Some(function) => function.get_or_init(resolve).as_ref(),
            None => {
                let mut known = self.catalogued.lock().expect("a panic ends the worker");
                known.entry(id).or_insert_with(|| Box::leak(Box::new(resolve()))).as_ref()
            }
        }
    }

    /// Makes a call of the replayer's own, with one word for each parameter. Returns the result as a word.
    ///
    /// # Safety
    /// Every pointer in `args` must be valid for the function.
    pub unsafe fn call(&self, name: &str, args: &[u64]) -> Option<u64> {
        let function = self.function(Model::builtin().function_named(name)?)?;
        let args = from_words(args);
        // SAFETY: the caller vouches for the arguments.
        Some(word(&unsafe { function.call(&args) }))
    }

    /// As [`Self::call`], for a function that returns a status.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn check(&self, function: &'static str, args: &[u64]) -> Result<(), Refused> {
        const NOT_SUPPORTED: u64 = 801;
        // SAFETY: the caller vouches for the arguments.
        match unsafe { self.call(function, args) }.unwrap_or(NOT_SUPPORTED) {
            0 => Ok(()),
            status => Err(Refused { function, status }),
        }
    }

    /// Waits until a device has done all its work.
    pub fn wait_for(&'static self, device: u32) -> Result<(), Refused> {
        // SAFETY: the call has no arguments.
        self.aside(device, move || unsafe { self.check("hipDeviceSynchronize", &[]) })
    }

    /// Runs the replayer's own calls on a thread of their own, with `device` current. There they cannot change a
    /// replayed thread's last error or current device, or break its capture.
    pub fn aside<T: Send + 'static>(&'static self, device: u32, task: impl FnOnce() -> T + Send + 'static) -> T {
        let tasks = self.tasks.get_or_init(|| {
            let (sender, receiver) = mpsc::channel::<Task>();
            std::thread::spawn(move || {
                // SAFETY: the mode's place is valid.
                _ = unsafe {
                    self.check("hipThreadExchangeStreamCaptureMode", &[place(&mut { CAPTURE_MODE_RELAXED })])
                };
                receiver.into_iter().for_each(|task| task());
            });
            sender
        });
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = move || {
            // SAFETY: it takes a number. If it fails, so will the task's own calls.
            _ = unsafe { self.check("hipSetDevice", &[device.into()]) };
            _ = sender.send(as_own_call(task));
        };
        tasks.send(Box::new(task)).ok().and_then(|()| receiver.recv().ok()).expect("a panic ends the worker")
    }
}
