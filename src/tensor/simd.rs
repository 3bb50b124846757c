//! Vector arithmetic that is written once and compiled for each instruction set.
//!
//! Inside [`vectorized!`] everything must be inlined, or it is compiled without those instructions. So use loops there
//! in place of closures, and mark helpers `#[inline(always)]`.

use std::hint::black_box;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::time::Instant;

use pulp::{Arch, MemMask, Simd};

/// Evaluates `body` with `simd` standing for the widest instruction set allowed.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        match $crate::tensor::simd::instructions() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $simd.vectorize($crate::tensor::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $simd.vectorize($crate::tensor::simd::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $simd.vectorize($crate::tensor::simd::once(
                #[inline(always)]
                || $body,
            )),
            _ => {
                let $simd = pulp::Scalar;
                $body
            }
        }
    };
}
pub(crate) use vectorized;

/// Makes a closure `FnOnce` alone. One that could be called again is called through a shim, which is not inlined.
#[inline(always)]
pub fn once<T, F: FnOnce() -> T>(work: F) -> F {
    work
}

/// The widest instruction set that the core has and this thread may use.
#[inline]
pub fn instructions() -> Arch {
    match Arch::new() {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(wide) if super::Kernels::current() == super::Kernels::Avx2 => Arch::V3(*wide),
        widest => widest,
    }
}

/// One register of `f32` values.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub S, pub S::f32s);

/// A stretch of a slice that fits one register.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    /// The same stretch, `offset` values further on.
    #[inline(always)]
    pub fn after(self, offset: usize) -> Self {
        Self { start: self.start + offset, ..self }
    }
}

/// The spans that cover a length. Only the last may be short.
pub struct Spans {
    next: usize,
    end: usize,
    lanes: usize,
}

impl Iterator for Spans {
    type Item = Span;

    #[inline(always)]
    fn next(&mut self) -> Option<Span> {
        let start = self.next;
        self.next += self.lanes;
        if self.next <= self.end {
            Some(Span { start, len: self.lanes })
        } else if start < self.end {
            Some(Span { start, len: self.end - start })
        } else {
            None
        }
    }
}

pub trait Vectors: Simd {
    #[inline(always)]
    fn lanes(self) -> usize {
        Self::F32_LANES
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Lanes<Self> {
        Lanes(self, self.splat_f32s(value))
    }

    #[inline(always)]
    fn spans(self, len: usize) -> Spans {
        Spans { next: 0, end: len, lanes: Self::F32_LANES }
    }

    /// Lanes past the end of a short span are zero.
    #[inline(always)]
    fn load(self, values: &[f32], at: Span) -> Lanes<Self> {
        let start = values[at.start..at.start + at.len].as_ptr();
        // SAFETY: the slice above holds `at.len` values.
        unsafe { self.read(start, at.len) }
    }

    /// # Safety
    /// `len` values from `start` must be readable.
    #[inline(always)]
    unsafe fn read(self, start: *const f32, len: usize) -> Lanes<Self> {
        // SAFETY: a whole register is read only if `len` covers it, and masked lanes are not touched.
        Lanes(self, unsafe {
            if len >= Self::F32_LANES {
                start.cast::<Self::f32s>().read_unaligned()
            } else {
                self.mask_load_ptr_f32s(first_lanes(self, len), start)
            }
        })
    }
}

impl<S: Simd> Vectors for S {}

/// Rebuilt from its bits, a mask uses the masked instructions and not pulp's table of routines, which is slower.
#[inline(always)]
fn first_lanes<S: Simd>(simd: S, len: usize) -> MemMask<S::m32s> {
    MemMask::new(simd.mask_between_m32s(0, len as u32).mask())
}

/// A register, or a number to fill one with.
pub trait Operand<S: Simd> {
    fn register(self, simd: S) -> S::f32s;
}

impl<S: Simd> Operand<S> for Lanes<S> {
    #[inline(always)]
    fn register(self, _: S) -> S::f32s {
        self.1
    }
}

impl<S: Simd> Operand<S> for f32 {
    #[inline(always)]
    fn register(self, simd: S) -> S::f32s {
        simd.splat_f32s(self)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $instruction:ident),*) => {$(
        impl<S: Simd, T: Operand<S>> $name<T> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.register(self.0)))
            }
        }
    )*};
}
operators!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg_f32s(self.1))
    }
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn store(self, values: &mut [f32], at: Span) {
        let start = values[at.start..at.start + at.len].as_mut_ptr();
        // SAFETY: the slice above holds `at.len` values.
        unsafe { self.write(start, at.len) }
    }

    /// # Safety
    /// `len` values from `start` must be writable.
    #[inline(always)]
    pub unsafe fn write(self, start: *mut f32, len: usize) {
        let Self(simd, values) = self;
        // SAFETY: a whole register is written only if `len` covers it, and masked lanes are not touched.
        unsafe {
            if len >= S::F32_LANES {
                start.cast::<S::f32s>().write_unaligned(values);
            } else if S::F32_LANES == 16 {
                simd.mask_store_ptr_f32s(first_lanes(simd, len), start, values);
            } else {
                // AVX2's masked store is very slow on AMD's cores, and pulp's own routines avoid it.
                simd.mask_store_ptr_f32s(simd.mask_between_m32s(0, len as u32), start, values);
            }
        }
    }

    /// Adds to what is there.
    #[inline(always)]
    pub fn add_into(self, values: &mut [f32], at: Span) {
        (self + self.0.load(values, at)).store(values, at);
    }

    /// `self * factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: impl Operand<S>, term: impl Operand<S>) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.register(self.0), term.register(self.0)))
    }

    #[inline(always)]
    pub fn max(self, other: impl Operand<S>) -> Self {
        Self(self.0, self.0.max_f32s(self.1, other.register(self.0)))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    /// `negative` in the lanes that are below zero, and `otherwise` in the rest.
    #[inline(always)]
    pub fn by_sign(self, negative: Self, otherwise: Self) -> Self {
        let simd = self.0;
        Self(simd, simd.select_f32s(simd.less_than_f32s(self.1, simd.splat_f32s(0.0)), negative.1, otherwise.1))
    }

    /// The polynomial with these coefficients, the highest power's first.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut value = self.0.splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            value = value.mul_add(self, coefficient);
        }
        value
    }

    /// The logarithm to base 2 of each lane, which must be from 1 to 2, by the series of 2·artanh.
    #[inline(always)]
    pub fn log2_up_to_two(self) -> Self {
        let ratio = (self - 1.0) / (self + 1.0);
        let series = [1.0 / 13.0, 1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0, 1.0];
        (ratio * ratio).polynomial(series) * ratio * (2.0 * std::f32::consts::LOG2_E)
    }

    /// 2 to the power of each lane, which must not be positive, to 2e-7. It stops at 2⁻⁶⁴, far from the slow denormals.
    #[inline(always)]
    pub fn exp2(self) -> Self {
        // Adding 1.5·2²³ rounds to a whole number and leaves that in the low bits.
        const ROUND: f32 = 12_582_912.0;
        let simd = self.0;
        // In this order a NaN comes through.
        let power = simd.splat(-64.0).max(self);
        let rounded = power + (ROUND + 127.0);
        let fraction = power - (rounded - (ROUND + 127.0));
        let whole = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded.1), simd.splat_u32s(23));
        let series = [1.33003e-03, 9.66971e-03, 5.55056e-02, 2.402228e-01, std::f32::consts::LN_2, 1.0];
        fraction.polynomial(series) * Self(simd, simd.transmute_f32s_u32s(whole))
    }
}

/// Asks for the cache line at any address to be brought to the second level of the cache.
#[inline(always)]
pub fn prefetch(_address: *const f32) {
    // SAFETY: a prefetch is a hint, which no address can make fail, and every x86-64 core has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

pub fn add_to(sum: &mut [f32], part: &[f32]) {
    vectorized!(simd => for at in simd.spans(sum.len()) {
        simd.load(part, at).add_into(sum, at);
    });
}

pub fn multiply(values: &mut [f32], factors: &[f32]) {
    vectorized!(simd => for at in simd.spans(values.len()) {
        (simd.load(values, at) * simd.load(factors, at)).store(values, at);
    });
}

pub fn scale(values: &mut [f32], factor: f32) {
    vectorized!(simd => for at in simd.spans(values.len()) {
        (simd.load(values, at) * factor).store(values, at);
    });
}

pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    vectorized!(simd => {
        let mut sum = simd.splat(0.0);
        for at in simd.spans(left.len()) {
            sum = simd.load(left, at).mul_add(simd.load(right, at), sum);
        }
        sum.sum()
    })
}

/// Adds every row of `rows` to `sum`.
pub fn add_rows(sum: &mut [f32], rows: &[f32]) {
    let width = sum.len();
    vectorized!(simd => for block in rows.chunks(16 * width) {
        for at in simd.spans(width) {
            let mut total = simd.splat(0.0);
            for row in block.chunks_exact(width) {
                total = total + simd.load(row, at);
            }
            total.add_into(sum, at);
        }
    });
}

/// The most billions of floating-point operations a second that this thread's core does, measured.
pub fn peak_gflops() -> f64 {
    const ROUNDS: usize = 1 << 20;
    let trial = |_| {
        let start = Instant::now();
        let values = vectorized!(simd => {
            let (mut sums, factor) = ([simd.splat(0.0); 12], simd.splat(black_box(0.5)));
            for sum in &mut sums {
                *sum = simd.splat(black_box(1.0));
            }
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = sum.mul_add(factor, factor);
                }
            }
            size_of_val(&black_box(sums)) / size_of::<f32>()
        });
        (2 * values * ROUNDS) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..20).map(trial).fold(0.0, f64::max)
}
