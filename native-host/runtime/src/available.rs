//! How much more memory this process can use. Linux promises more than that, and kills a process that then touches it.

use std::fs;
use std::path::Path;

use davit_ir::{Diagnostic, Result};

/// Asking takes about as long as touching a megabyte, so less than this is taken to be there.
const ASKED_FROM: u64 = 32 << 20;

/// Refuses an amount that the system says it does not have.
pub fn ensure_available(bytes: u64) -> Result<()> {
    match (bytes >= ASKED_FROM).then(|| available(Path::new("/"))).flatten() {
        Some(left) if left < bytes => Err(Diagnostic::limit(format!(
            "out of memory: cannot allocate {bytes} bytes, as only {left} are available"
        ))),
        _ => Ok(()),
    }
}

/// The least of what the machine has, and what each control group around this process allows. `root` holds `proc`.
fn available(root: &Path) -> Option<u64> {
    let machine = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let swap = field(&machine, "SwapFree:").unwrap_or(0) << 10;
    let mut least = field(&machine, "MemAvailable:")? << 10;
    for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, group, limit, used) = match line.split_once(':')?.1.split_once(':')? {
            ("", group) => ("sys/fs/cgroup", group, "memory.max", "anon"),
            ("memory", group) => ("sys/fs/cgroup/memory", group, "memory.limit_in_bytes", "total_rss"),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            let read = |name| fs::read_to_string(root.join(mount).join(folder).join(name)).unwrap_or_default();
            // A group's cached files are given up when it needs the room.
            if let Ok(limit) = read(limit).trim().parse::<u64>() {
                least = least.min(limit.saturating_sub(field(&read("memory.stat"), used).unwrap_or(0)));
            }
        }
    }
    Some(least + swap)
}

/// The number after the word that begins a line.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_ascii_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_counts() {
        let root = tempfile::tempdir().unwrap();
        let with = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            available(root.path())
        };
        assert_eq!(with("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n"), None);
        assert_eq!(with("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   100 kB\n"), Some(102_400));
        assert_eq!(with("sys/fs/cgroup/outer/inner/memory.max", "max\n"), Some(102_400));
        assert_eq!(with("sys/fs/cgroup/outer/memory.max", "5000\n"), Some(5000));
        assert_eq!(with("sys/fs/cgroup/outer/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n"), Some(4000));
        assert_eq!(with("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "300\n"), Some(300));
    }
}
