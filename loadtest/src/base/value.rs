//! Parsers for the flags' values. Clap puts the flag and the value in front of each message.

use std::time::Duration;

use http::{HeaderName, HeaderValue, header};

pub const MAX_RATE: f64 = 1e6;
const MIN_RATE: f64 = 1e-3;
const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// A number, where `2.5k` is 2500.
fn number(text: &str) -> Option<f64> {
    match text.trim().strip_suffix(['k', 'K']) {
        Some(thousands) => thousands.parse::<f64>().ok().map(|number| (number * 1e9).round() / 1e6),
        None => text.trim().parse().ok(),
    }
}

pub fn rate(text: &str) -> Result<f64, String> {
    (number(text).filter(|rate| (MIN_RATE..=MAX_RATE).contains(rate))).ok_or_else(|| {
        format!("expected requests per second from {MIN_RATE} to {MAX_RATE}, such as 500 or 10k")
    })
}

pub fn count(most: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let count = number(text).filter(|count| count.fract() == 0.0 && (1.0..=most as f64).contains(count));
        count.map(|count| count as usize).ok_or_else(|| format!("expected a whole number from 1 to {most}"))
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    (humantime::parse_duration(text).ok().filter(|&duration| duration <= MAX_DURATION))
        .ok_or_else(|| "expected a time with its unit, such as 250ms, 10s or 5m, of at most 30 days".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "expected a time above 0".into())
}

/// A bare 1 is refused: whoever means 1% by it would get a check that never fails.
pub fn share(text: &str) -> Result<f64, String> {
    let share = match text.strip_suffix('%') {
        Some(percent) => number(percent).map(|percent| percent / 100.0).filter(|&share| share <= 1.0),
        None => number(text).filter(|&share| share < 1.0),
    };
    (share.filter(|&share| share >= 0.0))
        .ok_or_else(|| "expected a percentage such as 0.1%, or a fraction below 1 such as 0.001".into())
}

pub fn shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let parse = || {
        let (name, dims) = text.rsplit_once('=')?;
        let dims = dims.trim_matches(['[', ']']).split([',', 'x']).map(|dim| dim.trim().parse().ok());
        Some((name.to_owned(), dims.collect::<Option<_>>()?))
    };
    parse().ok_or_else(|| "expected an input's name and its sizes, such as pixel_values=1,3,224,224".into())
}

pub fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parse = || {
        let (name, value) = text.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    match parse() {
        Some((header::CONTENT_LENGTH | header::TRANSFER_ENCODING, _)) => {
            Err("this header follows from the request's body, and cannot be set".into())
        }
        Some(header) => Ok(header),
        None => Err("expected a header such as \"Authorization: Bearer KEY\"".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        assert_eq!([rate("10k"), rate("0.5"), rate("1.1K")], [Ok(10_000.0), Ok(0.5), Ok(1100.0)]);
        assert_eq!(count(5000)("4.1k"), Ok(4100));
        assert_eq!([share("1%"), share("0.25"), share("0")], [Ok(0.01), Ok(0.25), Ok(0.0)]);
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(shape("image:0=1x3,8"), Ok(("image:0".into(), vec![1, 3, 8])));
    }

    #[test]
    fn values_that_make_no_sense_are_refused() {
        assert!(["0", "-1", "nan", "inf", "2000k", "fast", ""].iter().all(|text| rate(text).is_err()));
        assert!(["0", "1.5", "11"].iter().all(|text| count(10)(text).is_err()));
        assert!(["1", "101%", "-1%", "nan"].iter().all(|text| share(text).is_err()));
        assert!(["10", "0s", "100years"].iter().all(|text| positive_duration(text).is_err()));
        assert!(["x", "x=", "x=1,-1"].iter().all(|text| shape(text).is_err()));
        assert!(
            ["key", "a b: c", "a: b\r\nc: d", "Content-Length: 1"].iter().all(|text| header(text).is_err())
        );
    }
}
