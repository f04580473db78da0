//! What this machine's CPU offers, and whether a variant asks for more.

use davit_ir::dvm::Variant;

/// The architecture, then each extension that a compiler may use, in the words of [`Variant::requires`].
///
/// An extension that the system does not let programs use is left out.
pub fn host_features() -> Vec<&'static str> {
    let mut features = vec![std::env::consts::ARCH];
    #[allow(unused_macros, reason = "some architectures have no such macro")]
    macro_rules! detect {
        ($detected:ident: $($name:tt)*) => { $(if std::arch::$detected!($name) { features.push($name) })* };
    }
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    detect!(is_x86_feature_detected:
        "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt" "lzcnt" "movbe" "bmi1" "bmi2" "avx" "avx2" "f16c" "fma"
        "avxvnni" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512vbmi" "avx512vnni" "avx512vpopcntdq"
        "avx512bf16"
    );
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    features.extend((features.contains(&"avx512bf16") && may_use_amx()).then_some("amx"));
    #[cfg(target_arch = "aarch64")]
    detect!(is_aarch64_feature_detected: "neon" "dotprod" "i8mm");
    #[cfg(all(target_os = "linux", any(target_arch = "arm", target_arch = "riscv64")))]
    features.extend(told_by_linux());
    features
}

/// Asks Linux for the matrix registers. It refuses if some thread's stack for signals has no room for them.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn may_use_amx() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    const REQUEST_PERMISSION: libc::c_long = 0x1023;
    const TILE_DATA: libc::c_long = 18;
    let is_present = std::arch::x86_64::__cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8;
    // SAFETY: this call takes no address.
    is_present && unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) } == 0
}

/// Rust has no stable macro for these architectures.
#[cfg(all(target_os = "linux", any(target_arch = "arm", target_arch = "riscv64")))]
fn told_by_linux() -> impl Iterator<Item = &'static str> {
    let letters = |text: &str| text.bytes().map(|letter| 1 << (letter - b'a')).sum::<libc::c_ulong>();
    let masks = match cfg!(target_arch = "arm") {
        true => vec![("neon", 1 << 12)],
        false => vec![("gc", letters("imafdc")), ("v", letters("v"))],
    };
    // SAFETY: this only reads a table that the kernel gave the process.
    let bits = unsafe { libc::getauxval(libc::AT_HWCAP) };
    masks.into_iter().filter(move |&(_, mask)| bits & mask == mask).map(|(name, _)| name)
}

/// Why the CPU driver cannot run a variant here, as words to follow the target's name.
pub fn obstacle<Code>(variant: &Variant<Code>) -> Option<String> {
    if variant.format != "so" {
        return Some("is not native code".into());
    }
    let features = host_features();
    if variant.requires.first().is_none_or(|architecture| architecture != features[0]) {
        return Some(format!("is not for {}", features[0]));
    }
    let missing: Vec<&str> = variant.requires.iter().map(String::as_str).filter(|f| !features.contains(f)).collect();
    (!missing.is_empty()).then(|| format!("needs {}, which this CPU lacks", missing.join(", ")))
}
