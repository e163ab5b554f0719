//! The default memory limit, worked out from what the system allows the process.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// Where nothing can be found out about the machine.
const FALLBACK: u64 = 1 << 30;

/// What a resource limit counts besides the heap: the mapped program, its libraries and its stack.
const MAPPED: u64 = 16 << 20;

/// 60% of the machine's memory or of the control group's limit. The rest is for what the kernel
/// counts too, such as socket buffers, and for other programs. Of a resource limit only half can be
/// used, since that also counts the gaps that freed memory leaves in the heap.
pub fn default_memory_limit() -> usize {
    let physical = [machine_memory(), cgroup_limit()].into_iter().flatten().min();
    let resource_limits = [Resource::As, Resource::Data].map(|it| getrlimit(it).current);
    let limit = (resource_limits.into_iter().flatten())
        .map(|bytes| bytes.saturating_sub(MAPPED) / 2)
        .fold(physical.map_or(FALLBACK, |bytes| bytes / 5 * 3), u64::min);
    // A 32-bit process cannot address more, whatever the machine has.
    limit.min(usize::MAX as u64 / 2) as usize
}

fn machine_memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
    Some(total.trim().parse::<u64>().ok()? << 10)
}

/// The smallest limit of the process's control group and those above it, in version 2 or 1.
fn cgroup_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (root, files, group): (_, &[_], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", &["memory.max", "memory.high"], group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", &["memory.limit_in_bytes"], group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let texts = files
                .iter()
                .flat_map(|file| fs::read_to_string(Path::new(root).join(group).join(file)));
            limits.extend(texts.flat_map(|text| text.trim().parse::<u64>()));
        }
    }
    limits.into_iter().min()
}
