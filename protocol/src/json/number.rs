//! JSON numbers, read exactly.

use std::fmt::Display;

use fast_float2::FastFloat;

use super::{decimal::plain_f32, reader::Reader};
use crate::error::Result;

impl Reader<'_> {
    /// The nearest `F`. A number beyond its range becomes an infinity, as it does in TF Serving.
    pub fn float<F: FastFloat + From<f32>>(&mut self) -> Result<F> {
        let text = self.rest();
        if starts_as_json_number(text)
            && let Ok((value, length)) = fast_float2::parse_partial(text)
        {
            self.advance(length);
            return Ok(value);
        }
        self.non_finite().map(F::from)
    }

    /// As [`float`](Self::float), but quicker.
    #[inline]
    pub fn float32(&mut self) -> Result<f32> {
        let Some((value, length)) = plain_f32(self.rest()) else { return self.float() };
        self.advance(length);
        Ok(value)
    }

    #[cold]
    fn non_finite(&mut self) -> Result<f32> {
        // pandas and `JSON.stringify` write NaN as `null`.
        if self.eat(b"NaN") || self.eat(b"null") {
            Ok(f32::NAN)
        } else if self.eat(b"Infinity") {
            Ok(f32::INFINITY)
        } else if self.eat(b"-Infinity") {
            Ok(f32::NEG_INFINITY)
        } else if matches!(self.peek(), Some(b'-' | b'0'..=b'9')) {
            Err(self.malformed("a number"))
        } else {
            Err(self.unexpected("a number"))
        }
    }

    /// A whole number in `T`'s range, however it is spelled: `3`, `3.0` and `0.3e1` are the same.
    #[inline]
    pub fn integer<T: TryFrom<i128>>(&mut self, expected: impl Display) -> Result<T> {
        let text = self.rest();
        let parsed = starts_as_json_number(text).then(|| whole_number(text)).flatten();
        match parsed.and_then(|(value, length)| Some((T::try_from(value).ok()?, length))) {
            Some((value, length)) => {
                self.advance(length);
                Ok(value)
            }
            None => Err(self.unexpected(expected)),
        }
    }
}

fn digits(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|byte| byte.is_ascii_digit()).count()]
}

/// Rules out what float parsers take and JSON does not: `+1`, `.5`, `01`, `1.` and `inf`.
#[inline]
pub(crate) fn starts_as_json_number(text: &[u8]) -> bool {
    // The sign is skipped by arithmetic, since a branch on it is wrong half of the time.
    let unsigned = &text[usize::from(text.first() == Some(&b'-'))..];
    match unsigned.split_at(digits(unsigned).len()) {
        ([] | [b'0', _, ..], _) => false,
        (_, [b'.', fraction @ ..]) => fraction.first().is_some_and(u8::is_ascii_digit),
        _ => true,
    }
}

/// The value and length of the number that starts `text`, if it is whole and fits.
#[inline]
fn whole_number(text: &[u8]) -> Option<(i128, usize)> {
    let negative = text[0] == b'-';
    let whole = digits(&text[usize::from(negative)..]);
    let rest = &text[usize::from(negative) + whole.len()..];
    let (magnitude, rest) = match rest {
        [b'.' | b'e' | b'E', ..] => scaled(whole, rest)?,
        _ => (accumulate(whole.iter())?, rest),
    };
    let magnitude = i128::from(magnitude);
    Some((if negative { -magnitude } else { magnitude }, text.len() - rest.len()))
}

/// Applies a fraction and an exponent in decimal, since a float would round above 2^53.
fn scaled<'a>(whole: &[u8], rest: &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] => rest.split_at(digits(rest).len()),
        _ => (&[][..], rest),
    };
    let (exponent, rest) = match rest {
        [b'e' | b'E', rest @ ..] => {
            let sign = usize::from(matches!(rest, [b'+' | b'-', ..]));
            let (exponent, rest) = rest.split_at(sign + digits(&rest[sign..]).len());
            (str::from_utf8(exponent).ok()?.parse::<i32>().ok()?, rest)
        }
        _ => (0, rest),
    };
    let all = || whole.iter().chain(fraction);
    let zeros = all().rev().take_while(|&&digit| digit == b'0').count();
    let significand = accumulate(all().take(whole.len() + fraction.len() - zeros))?;
    if significand == 0 {
        return Some((0, rest));
    }
    let power = u32::try_from(i64::from(exponent) + zeros as i64 - fraction.len() as i64).ok()?;
    Some((significand.checked_mul(10u64.checked_pow(power)?)?, rest))
}

#[inline]
fn accumulate<'a>(mut digits: impl Iterator<Item = &'a u8>) -> Option<u64> {
    digits.try_fold(0u64, |value, digit| value.checked_mul(10)?.checked_add(u64::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_exact_however_they_are_spelled() {
        let cases = [
            ("9007199254740993", Some(9007199254740993)),
            ("9007199254740993.000", Some(9007199254740993)),
            ("-9223372036854775808", Some(i64::MIN)),
            ("0.3e1", Some(3)),
            ("1200E-2", Some(12)),
            ("1e+18", Some(10i64.pow(18))),
            ("-0.0e999", Some(0)),
            ("9223372036854775808", None),
            ("99999999999999999999999", None),
            ("1e19", None),
            ("1e99999999999", None),
            ("3.5", None),
            ("3.0000000000000000000000001", None),
            ("1e", None),
            ("NaN", None),
            ("\"4\"", None),
        ];
        for (text, expected) in cases {
            assert_eq!(Reader::new(text.as_bytes()).integer::<i64>("an integer").ok(), expected, "{text}");
        }
    }

    #[test]
    fn what_json_forbids_is_not_a_number() {
        for text in ["+1", ".5", "-.5", "01", "1.", "1.e3", "1e", "-", "inf", "nan", "-NaN", "0x10", ""] {
            let mut reader = Reader::new(text.as_bytes());
            assert!(reader.float::<f64>().and_then(|_| reader.end()).is_err(), "{text}");
        }
    }
}
