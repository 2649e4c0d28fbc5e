//! A fast path for the floats that callers nearly always send: a few digits, a point, and more digits.
//!
//! Digits are counted and converted eight at a time within a word, so the length of a number costs no branch
//! and no particular instruction set is needed.

/// Multiplying a byte by this repeats it across a word.
const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Well above the relative error of the few `f64` operations below.
const ROUNDING: f64 = 1e-15;

/// The `f32` nearest to the JSON number that starts `text`, and its length. `None` leaves it to a full parser: the
/// number has another form, is near the end of the text, or is too close to a tie for this arithmetic to settle.
#[inline(always)]
pub(super) fn plain_f32(text: &[u8]) -> Option<(f32, usize)> {
    let text = text.first_chunk::<40>()?;
    let word = |at: usize| Some(u64::from_le_bytes(*text.get(at..)?.first_chunk()?) ^ each(b'0'));
    let is_negative = text[0] == b'-';
    let start = usize::from(is_negative);

    let (whole, mut end) = match (text[start], text[start + 1]) {
        (digit @ b'0'..=b'9', b'.') => (u32::from(digit - b'0'), start + 1),
        _ => {
            let digits = leading_digits(word(start)?);
            if !(1..8).contains(&digits) || (digits > 1 && text[start] == b'0') {
                return None;
            }
            (eight_digits(word(start)? << (64 - 8 * digits)), start + digits)
        }
    };
    let (mut value, mut unread) = (f64::from(whole), 0.0);
    if text[end] == b'.' {
        let (first, second) = (word(end + 1)?, word(end + 9)?);
        let in_first = leading_digits(first);
        let in_second = leading_digits(second) * (in_first / 8);
        if in_first == 0 {
            return None;
        }
        let fraction = |word, digits| f64::from(eight_digits(word & ((1u128 << (8 * digits)) - 1) as u64));
        value += fraction(first, in_first) * 1e-8 + fraction(second, in_second) * 1e-16;
        end += 1 + in_first + in_second;
        if in_second == 8 {
            (end, unread) = (end + leading_digits(word(end)?), 1e-16);
        }
    }

    // The exact value lies between the two, so if they round alike, so does it.
    let (least, most) = ((value * (1.0 - ROUNDING)) as f32, ((value + unread) * (1.0 + ROUNDING)) as f32);
    let signed = f32::from_bits(least.to_bits() | u32::from(is_negative) << 31);
    (least == most && !matches!(text.get(end)?, b'0'..=b'9' | b'e' | b'E')).then_some((signed, end))
}

/// Appends up to `most` plain numbers that each have a comma after them. Gives their count, and the length read.
pub(super) fn plain_f32s(text: &[u8], out: &mut Vec<u8>, most: usize) -> (usize, usize) {
    let (mut count, mut rest) = (0, text);
    while count < most
        && let Some((value, length)) = plain_f32(rest)
        && let [b',', b' ', after @ ..] | [b',', after @ ..] = &rest[length..]
    {
        out.extend_from_slice(&value.to_le_bytes());
        (count, rest) = (count + 1, after);
    }
    (count, text.len() - rest.len())
}

/// How many of a word's first bytes are from 0 to 9.
#[inline]
fn leading_digits(word: u64) -> usize {
    // A carry can only affect the bytes after the first non-digit, which are not counted.
    let others = (word | word.wrapping_add(each(0x80 - 10))) & each(0x80);
    others.trailing_zeros() as usize / 8
}

/// The number whose digits are the word's bytes, most significant first. Each step joins neighbours.
#[inline]
fn eight_digits(word: u64) -> u32 {
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours * 10_000 + (fours >> 32)) as u32
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(number: &str) -> Option<(u32, usize)> {
        plain_f32(format!("{number:,<48}").as_bytes()).map(|(value, length)| (value.to_bits(), length))
    }

    fn exact(number: &str) -> Option<(u32, usize)> {
        Some((number.parse::<f32>().unwrap().to_bits(), number.len()))
    }

    #[test]
    fn it_takes_what_clients_print_and_leaves_the_rest() {
        for number in
            ["0", "-0.0", "255", "0.5", "-12.25", "0.63696164", "-0.0016527635743841529", "9999999.25"]
        {
            assert_eq!(read(number), exact(number), "{number}");
        }
        let tie = "1.000000059604644775390625";
        for other in [tie, "1e3", "1.5E3", "12345678", "01", "00.5", "1.", "-", ".5", "+1", "NaN", "é"] {
            assert_eq!(read(other), None, "{other}");
        }
    }

    #[test]
    fn a_run_reads_as_its_numbers_do_one_by_one() {
        let row = "0.5, -1.25,3,1e2 ,0.1,\n7.75,0.333,-0.0,12.5,0.25,0.75,1,2,3,4,5,6,7,8,9";
        let read = |text: String| crate::json::decode_tensor(text.as_bytes(), jitney_tensor::DataType::F32);
        let expected: Vec<f32> =
            [row, row].join(",").split(',').map(|it| it.trim().parse().unwrap()).collect();
        assert_eq!(
            read(format!("[[{row}],[{row}]]")).unwrap(),
            jitney_tensor::Tensor::new(&[2, 20], expected).unwrap()
        );
        for bad in [format!("[[1,2,],[{row}]]"), format!("[[1,2,[3]],[{row}]]"), format!("[[1,2,3],[{row}]]")]
        {
            assert!(read(bad.clone()).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A wrong rounding would show first just beside a tie between two floats.
        #[test]
        fn it_is_exact_or_silent(bits in 0x3000_0000..0x4c00_0000u32, off_the_tie in -2.0..2.0, scale in 0..12, digits in 0..30usize) {
            let (below, above) = (f64::from(f32::from_bits(bits)), f64::from(f32::from_bits(bits + 1)));
            let value = below.midpoint(above) + (above - below) * off_the_tie / 10f64.powi(scale);
            for number in [format!("{value:.digits$}"), format!("-{value}")] {
                prop_assert!(read(&number).is_none_or(|read| Some(read) == exact(&number)), "{number}");
            }
        }
    }
}
