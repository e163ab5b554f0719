//! A second load beside the measured one, to show how a quiet client fares next to a busy one.
//!
//! The flood has a thread of its own, so that the quiet client never waits in the generator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::{Report, Result, Target, Workload, run_alone};

/// Makes the flood begin before the measured load, and end with it.
#[derive(Default)]
pub struct Overlap {
    pub flood_has_begun: AtomicBool,
    pub load_is_over: AtomicBool,
}

/// Returns the reports of `workload`, and then that of the flood.
pub fn run(
    workload: &Workload,
    flood: &Workload,
    target: &Target,
    interrupted: &Arc<AtomicBool>,
) -> Result<Vec<Report>> {
    let flood = Workload {
        name: format!("{} flood", workload.name),
        changes: workload.changes.clone(),
        warm_up: if workload.count > 0 { Duration::ZERO } else { workload.warm_up },
        duration: Duration::from_secs(u32::MAX.into()),
        timeout: workload.timeout,
        ..flood.clone()
    };
    // The broker's CPU time cannot be split between the two loads.
    let target = &Target { process: None, ..target.clone() };
    let overlap = Arc::new(Overlap::default());
    thread::scope(|scope| {
        let flooding = scope.spawn(|| {
            // Where both threads share a core, the quiet client goes first. Only on Linux does
            // each thread have a priority of its own.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(19);
            run_alone(&flood, target, interrupted, Some(overlap.clone()))
                .map_err(|error| format!("the flood: {error}"))
        });
        while !overlap.flood_has_begun.load(Relaxed) && !flooding.is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
        let outcome = run_alone(workload, target, interrupted, None);
        overlap.load_is_over.store(true, Relaxed);
        let flooded = flooding.join().map_err(|_| "the flood's thread panicked")?;
        let mut reports = outcome?;
        reports.extend(flooded?);
        Ok(reports)
    })
}
