//! A distribution of sizes, for `--rows` and `--length`.

use std::{f64::consts::TAU, fmt, ops::RangeInclusive, str::FromStr};

use fastrand::Rng;
use jitney_tensor::sample::MAX_ELEMENTS;

#[derive(Debug, Clone, PartialEq)]
pub enum Sizes {
    /// Each entry equally often.
    List(Vec<usize>),
    Uniform(RangeInclusive<usize>),
    /// Many short and a few long, like real text. Sizes outside the range are moved to its ends.
    LogNormal {
        median: f64,
        sigma: f64,
        range: RangeInclusive<usize>,
    },
}

impl Sizes {
    pub fn draw(&self, rng: &mut Rng) -> usize {
        match self {
            Self::List(sizes) => sizes[rng.usize(..sizes.len())],
            Self::Uniform(range) => rng.usize(range.clone()),
            Self::LogNormal { median, sigma, range } => {
                // The Box-Muller transform.
                let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
                ((median * (sigma * normal).exp()).round() as usize).clamp(*range.start(), *range.end())
            }
        }
    }
}

impl FromStr for Sizes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = |text: &str| text.trim().parse().ok().filter(|size| (1..=MAX_ELEMENTS).contains(size));
        let positive = |text: &str| text.trim().parse().ok().filter(|x: &f64| x.is_finite() && *x > 0.0);
        let range = |text: &str| {
            let (least, most) = text.split_once("..")?;
            Some(size(least)?..=size(most)?).filter(|range| !range.is_empty())
        };
        let log_normal = |parameters: &str| {
            let [median, sigma, bounds] = parameters.split(',').collect::<Vec<_>>()[..] else { return None };
            Some(Self::LogNormal {
                median: positive(median)?,
                sigma: positive(sigma)?,
                range: range(bounds)?,
            })
        };
        let sizes = match text.strip_prefix("lognormal:") {
            Some(parameters) => log_normal(parameters),
            None if text.contains("..") => range(text).map(Self::Uniform),
            None => text.split(',').map(size).collect::<Option<_>>().map(Self::List),
        };
        sizes.ok_or("expected sizes above 0, such as 32 or 8,16,64 or 8..128 or lognormal:20,0.8,4..256")
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(sizes) => {
                f.write_str(&sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Uniform(range) => write!(f, "{}..{}", range.start(), range.end()),
            Self::LogNormal { median, sigma, range } => {
                write!(f, "lognormal:{median},{sigma},{}..{}", range.start(), range.end())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_their_distribution() {
        // The least, the median, the size one standard deviation up, and the most.
        let cases = [
            ("32", [32, 32, 32, 32]),
            ("8,16,16,64", [8, 16, 64, 64]),
            ("1..3", [1, 2, 3, 3]),
            ("lognormal:20,0.7,4..128", [4, 20, 40, 128]),
        ];
        for (text, expected) in cases {
            let (sizes, mut rng) = (text.parse::<Sizes>().unwrap(), Rng::with_seed(1));
            let mut drawn: Vec<_> = (0..100_000).map(|_| sizes.draw(&mut rng)).collect();
            drawn.sort();
            assert_eq!([0, 50_000, 84_134, 99_999].map(|rank| drawn[rank]), expected, "{text}");
            assert_eq!(sizes.to_string(), text);
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in ["", "0", "-1", "8..4", "1,", "lognormal:20,0.8", "lognormal:20,nan,1..9", "99999999999"]
        {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }
}
