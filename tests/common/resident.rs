//! A process's resident memory, as Linux reports it.

/// `field` is `VmRSS` for the present or `VmHWM` for the peak. `None` once the process has ended.
pub fn kib(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?.parse().ok()
}
