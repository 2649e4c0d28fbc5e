//! Arithmetic on short arrays, which the compiler turns into vector instructions of any width.

use std::ops::{Add, Sub};

use crate::cpu::Fma;

#[derive(Clone, Copy)]
pub(crate) struct Lanes<const WIDTH: usize>(pub [f32; WIDTH]);

impl<const WIDTH: usize> Lanes<WIDTH> {
    pub const ZERO: Self = Self([0.0; WIDTH]);

    /// Gives `self + factor * other`.
    #[inline(always)]
    pub fn plus(mut self, factor: f32, other: Self, fma: Fma) -> Self {
        for lane in 0..WIDTH {
            self.0[lane] = fma.mul_add(factor, other.0[lane], self.0[lane]);
        }
        self
    }

    #[inline(always)]
    pub fn times(mut self, factor: f32) -> Self {
        for lane in 0..WIDTH {
            self.0[lane] *= factor;
        }
        self
    }

    /// Unlike `f32::max`, this keeps a NaN.
    #[inline(always)]
    pub fn at_least(mut self, floor: f32) -> Self {
        for lane in 0..WIDTH {
            self.0[lane] = if floor > self.0[lane] { floor } else { self.0[lane] };
        }
        self
    }
}

impl<const WIDTH: usize> Add for Lanes<WIDTH> {
    type Output = Self;

    #[inline(always)]
    fn add(mut self, other: Self) -> Self {
        for lane in 0..WIDTH {
            self.0[lane] += other.0[lane];
        }
        self
    }
}

impl<const WIDTH: usize> Sub for Lanes<WIDTH> {
    type Output = Self;

    #[inline(always)]
    fn sub(mut self, other: Self) -> Self {
        for lane in 0..WIDTH {
            self.0[lane] -= other.0[lane];
        }
        self
    }
}
