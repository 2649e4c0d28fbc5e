//! Chooses vector instructions at run time.

/// A set of vector instructions that this processor has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cpu(Level);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    /// What every processor of the target has, such as SSE2 or NEON.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Cpu {
    /// Every set that this processor has, with the widest last.
    pub fn all() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wider = {
            let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
            let avx512 = avx2 && is_x86_feature_detected!("avx512f");
            [avx2.then_some(Level::Avx2), avx512.then_some(Level::Avx512)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let wider = [None];
        std::iter::once(Level::Baseline).chain(wider.into_iter().flatten()).map(Self)
    }

    pub fn best() -> Self {
        Self::all().last().unwrap_or(Self(Level::Baseline))
    }

    /// Runs `body` with these instructions. They reach only inlined code, so `body` and all that it calls must be
    /// `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn run(self, body: impl FnOnce(Fma)) {
        match self.0 {
            Level::Baseline => body(Fma(cfg!(target_arch = "aarch64"))),
            // SAFETY: only `all` makes this level, and only if the processor has these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { with_avx2(body) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { with_avx512(body) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn with_avx2(body: impl FnOnce(Fma)) {
    body(Fma(true));
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn with_avx512(body: impl FnOnce(Fma)) {
    body(Fma(true));
}

/// Whether there is an instruction for a fused multiply and add. Without one, `f32::mul_add` is a slow library call.
#[derive(Clone, Copy)]
pub(crate) struct Fma(bool);

impl Fma {
    #[inline(always)]
    pub fn mul_add(self, left: f32, right: f32, addend: f32) -> f32 {
        if self.0 { left.mul_add(right, addend) } else { left * right + addend }
    }
}

/// Asks for the element at `index` to be brought into the cache. It is only a hint, so any index will do.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, index: usize) {
    let address = start.wrapping_add(index).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
