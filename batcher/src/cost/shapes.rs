//! Chooses a few batch sizes and lengths to pad to, for a device on which each new shape is slow the first time.
//!
//! Going down from the largest, a smaller shape is kept only if it is clearly quicker than the last one kept. So
//! there are few shapes where a run's fixed cost hides the difference between them.

use super::CostCurve;

/// From 16 on, each is at most 1.5 times the last, which bounds the padding. A longer row runs at its own length.
pub(crate) const LENGTHS: [usize; 12] = [8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512];
/// A smaller shape is kept if it takes at most this fraction of the larger one's time.
const CLEARLY_QUICKER: f64 = 0.8;
/// The curve is measured on few runs and may be too flat, so a shape this many times smaller is always kept.
const WIDEST_STEP: usize = 4;

/// Chooses sizes up to `most` rows of this `length`. They include 1, so that a lone caller pays for no padding.
pub(crate) fn batch_sizes(curve: &CostCurve, most: usize, length: usize) -> Vec<usize> {
    let smaller = (1..usize::BITS).rev().map(|power| 1 << power).filter(|&size| size < most);
    let time = |size: usize| curve.seconds(size as f64, length as f64);
    let mut sizes = thin(most, smaller, |size, last| time(size) / time(last));
    if most > 1 {
        sizes.insert(0, 1);
    }
    sizes
}

/// Chooses lengths up to `longest`. `full` gives the rows of a full batch of some length.
pub(crate) fn lengths(curve: &CostCurve, longest: usize, full: impl Fn(usize) -> usize) -> Vec<usize> {
    let smaller = LENGTHS.into_iter().rev().filter(|&length| length < longest);
    thin(longest, smaller, |length, last| {
        let time = |length| curve.seconds(full(last) as f64, length as f64);
        time(length) / time(last)
    })
}

/// `smaller` is in falling order, and the result in rising order.
fn thin(
    largest: usize,
    smaller: impl Iterator<Item = usize>,
    time_ratio: impl Fn(usize, usize) -> f64,
) -> Vec<usize> {
    let mut kept = vec![largest];
    for candidate in smaller {
        if time_ratio(candidate, kept[0]) <= CLEARLY_QUICKER || WIDEST_STEP * candidate <= kept[0] {
            kept.insert(0, candidate);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_kept_where_they_save_time() {
        let cases: [(&str, _, _, &[usize]); 4] = [
            ("rows are all the cost", CostCurve::new(0.0, 1e-3, 0.0), 24, &[1, 2, 4, 8, 16, 24]),
            ("small batches cost alike", CostCurve::new(2e-3, 1e-4, 0.0), 128, &[1, 2, 8, 16, 32, 64, 128]),
            ("rows are free", CostCurve::new(2e-3, 1e-9, 0.0), 256, &[1, 4, 16, 64, 256]),
            ("no batching", CostCurve::new(2e-3, 1e-4, 0.0), 1, &[1]),
        ];
        for (name, curve, most, expected) in cases {
            assert_eq!(batch_sizes(&curve, most, 0), expected, "{name}");
        }
    }

    #[test]
    fn lengths_are_kept_where_they_save_a_full_batch_time() {
        let cases: [(&str, _, _, &[usize]); 3] = [
            ("tokens are all the cost", CostCurve::new(0.0, 0.0, 1e-6), 64, &[8, 16, 24, 32, 48, 64]),
            (
                "short batches cost alike",
                CostCurve::new(2e-3, 0.0, 1e-6),
                512,
                &[8, 32, 64, 128, 192, 256, 384, 512],
            ),
            ("length is free", CostCurve::new(2e-3, 1e-4, 0.0), 384, &[24, 96, 384]),
        ];
        for (name, curve, longest, expected) in cases {
            assert_eq!(lengths(&curve, longest, |length| (16_384 / length).min(32)), expected, "{name}");
        }
    }
}
