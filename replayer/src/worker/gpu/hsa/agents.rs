//! Shows HIP this machine's GPUs over and over, until there are as many as a rank had. So the rank that chose device 5
//! replays on a machine with one, and no number in any call needs translating.

use super::imports;
use super::interface::{OnAgent, SUCCESS, hsa_agent_get_info, hsa_iterate_agents};
use std::sync::OnceLock;

const INFO_DEVICE: u32 = 17;
const GPU: u32 = 1;
const VISIBLE: [&str; 2] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

/// How many GPUs HIP is to find, and the numbers of those that the user has left visible.
static WANTED: OnceLock<(usize, Option<Vec<usize>>)> = OnceLock::new();
static REAL_COUNT: OnceLock<usize> = OnceLock::new();

/// After HIP is loaded, and before it starts.
pub fn show_at_least(count: usize) -> Option<()> {
    let list = VISIBLE.iter().find_map(|name| std::env::var(name).ok().filter(|list| !list.is_empty()));
    let visible = list.map(|list| list.split(',').map(str::parse).collect()).transpose().ok()?;
    imports::redirect(c"hipInit", &[("hsa_iterate_agents", iterate as *const ())]).filter(|&count| count > 0)?;
    // SAFETY: HIP has no threads yet, and ours only read the trace. HIP would apply the list a second time.
    VISIBLE.iter().for_each(|name| unsafe { std::env::remove_var(name) });
    WANTED.set((count, visible)).ok()
}

/// How many GPUs there are, if HIP has been shown more.
pub fn real_count() -> Option<usize> {
    REAL_COUNT.get().copied().filter(|&real| WANTED.get().is_some_and(|(wanted, _)| real < *wanted))
}

unsafe extern "C" fn iterate(visit: OnAgent, data: usize) -> u32 {
    unsafe extern "C" fn gather(agent: u64, found: usize) -> u32 {
        let mut kind = 0;
        // SAFETY: the place takes the kind, and `found` is the pair of lists below.
        unsafe {
            let status = hsa_agent_get_info(agent, INFO_DEVICE, &mut kind);
            (*(found as *mut [Vec<u64>; 2]))[usize::from(kind == GPU)].push(agent);
            status
        }
    }
    let mut found: [Vec<u64>; 2] = Default::default();
    // SAFETY: `gather` takes this pair.
    let status = unsafe { hsa_iterate_agents(gather, (&raw mut found) as usize) };
    let ([others, mut gpus], (wanted, visible)) = (found, WANTED.get().cloned().unwrap_or_default());
    if let Some(visible) = visible {
        gpus = visible.iter().map_while(|&number| gpus.get(number).copied()).collect();
    }
    _ = REAL_COUNT.set(gpus.len());
    let shown = others.iter().chain(gpus.iter().cycle().take(wanted.max(gpus.len())));
    // SAFETY: these are HIP's own function and data.
    shown.map(|&agent| unsafe { visit(agent, data) }).find(|&status| status != SUCCESS).unwrap_or(status)
}
