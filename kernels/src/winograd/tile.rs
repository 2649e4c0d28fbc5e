//! The transforms along one axis, from Toom and Cook's method: evaluate at a few points, multiply, and interpolate.

use crate::{cpu::Fma, lanes::Lanes};

/// The side of the square of outputs that is computed at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tile {
    /// F(2×2, 3×3), at 0, ±1 and infinity. It saves less arithmetic, but its weights are under half the size.
    Two = 2,
    /// F(4×4, 3×3), at 0, ±5/8, ±3/2 and infinity.
    Four = 4,
}

// These are exact in binary, and round less than the textbook's 1 and 2.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
const NEAR_SQUARED: f32 = NEAR * NEAR;
const FAR_SQUARED: f32 = FAR * FAR;

/// The most pixels that a tile reads along one axis.
pub(super) const MOST_READ: usize = 6;
/// The most pixels that a tile writes along one axis.
pub(super) const MOST_WRITTEN: usize = 4;

impl Tile {
    pub fn of_side(side: usize) -> Option<Self> {
        [Self::Two, Self::Four].into_iter().find(|tile| tile.side() == side)
    }

    #[inline(always)]
    pub fn side(self) -> usize {
        self as usize
    }

    /// The pixels that it reads along one axis.
    #[inline(always)]
    pub(super) fn span(self) -> usize {
        self.side() + 2
    }

    pub fn points(self) -> usize {
        self.span() * self.span()
    }

    /// For each point along one axis, the factors of the three weights.
    pub(super) fn weight_factors(self) -> Vec<[f64; 3]> {
        let (near, far) = (f64::from(NEAR), f64::from(FAR));
        let finite: &[f64] = match self {
            Self::Two => &[0.0, 1.0, -1.0],
            Self::Four => &[0.0, near, -near, far, -far],
        };
        let factors = |&point: &f64| {
            let others = finite.iter().filter(|&&other| other != point);
            let divisor: f64 = others.map(|other| point - other).product();
            [1.0 / divisor, point / divisor, point * point / divisor]
        };
        finite.iter().map(factors).chain([[0.0, 0.0, 1.0]]).collect()
    }

    /// Turns a line of pixels into points. The small tile uses the first four of each.
    #[inline(always)]
    pub(super) fn inward<const WIDTH: usize>(
        self,
        [d0, d1, d2, d3, d4, d5]: [Lanes<WIDTH>; MOST_READ],
        fma: Fma,
    ) -> [Lanes<WIDTH>; MOST_READ] {
        if self == Self::Two {
            return [d2 - d0, d2 + d1, d2 - d1, d3 - d1, Lanes::ZERO, Lanes::ZERO];
        }
        let (near_even, near_odd) = (d4.plus(-FAR_SQUARED, d2, fma), d3.plus(-FAR_SQUARED, d1, fma));
        let (far_even, far_odd) = (d4.plus(-NEAR_SQUARED, d2, fma), d3.plus(-NEAR_SQUARED, d1, fma));
        let (sum, product) = (NEAR_SQUARED + FAR_SQUARED, NEAR_SQUARED * FAR_SQUARED);
        [
            d4.plus(-sum, d2, fma).plus(product, d0, fma),
            near_even.plus(NEAR, near_odd, fma),
            near_even.plus(-NEAR, near_odd, fma),
            far_even.plus(FAR, far_odd, fma),
            far_even.plus(-FAR, far_odd, fma),
            d5.plus(-sum, d3, fma).plus(product, d1, fma),
        ]
    }

    /// Turns a line of products into pixels. The small tile reads the first four, and gives two.
    #[inline(always)]
    pub(super) fn outward<const WIDTH: usize>(
        self,
        [m0, m1, m2, m3, m4, m5]: [Lanes<WIDTH>; MOST_READ],
        fma: Fma,
    ) -> [Lanes<WIDTH>; MOST_WRITTEN] {
        let (near_even, near_odd) = (m1 + m2, m1 - m2);
        if self == Self::Two {
            return [m0 + near_even, near_odd + m3, Lanes::ZERO, Lanes::ZERO];
        }
        let (far_even, far_odd) = (m3 + m4, m3 - m4);
        [
            m0 + near_even + far_even,
            near_odd.times(NEAR).plus(FAR, far_odd, fma),
            near_even.times(NEAR_SQUARED).plus(FAR_SQUARED, far_even, fma),
            m5.plus(NEAR_SQUARED * NEAR, near_odd, fma).plus(FAR_SQUARED * FAR, far_odd, fma),
        ]
    }
}
