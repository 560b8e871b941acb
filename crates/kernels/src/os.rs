//! What the operating system says of the processor.

/// The size of the first core's data cache at a level. Another core's could differ, and so change results
/// from one process to the next.
#[cfg(not(target_vendor = "apple"))]
pub(crate) fn cache_bytes(level: usize) -> Option<usize> {
    let read = |index: usize, name: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok()
    };
    let index = (0..4).find(|&index| {
        read(index, "level").is_some_and(|text| text.trim().parse() == Ok(level))
            && read(index, "type").is_some_and(|text| text.trim() != "Instruction")
    })?;
    crate::machine::size(read(index, "size")?.trim())
}

/// The size of the fastest cores' data cache at a level.
#[cfg(target_vendor = "apple")]
pub(crate) fn cache_bytes(level: usize) -> Option<usize> {
    let name = if level == 1 { c"hw.perflevel0.l1dcachesize" } else { c"hw.perflevel0.l2cachesize" };
    let (mut value, mut bytes) = (0usize, size_of::<usize>());
    // SAFETY: the name is a string, and the value has the size that is given. A narrower one fills its low bytes.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &raw mut bytes, std::ptr::null_mut(), 0)
    };
    (status == 0 && value > 0).then_some(value)
}
