//! Which way up a picture is meant to be, found where Pillow's `exif_transpose` finds it.

use std::io::Read;

use flate2::read::ZlibDecoder;
use image::metadata::Orientation;

use super::{chunks, segments};

const XMP_KEY: &[u8] = b"tiff:Orientation";
const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const EXIF_MARKER: u8 = 0xe1;
const ORIENTATION_TAG: u32 = 0x112;
/// The name of the text in which ImageMagick keeps a PNG's EXIF, in hexadecimal.
const PROFILE_KEY: &[u8] = b"Raw profile type exif\0";
/// Enough for the 64 KiB that a camera's EXIF may have.
const LONGEST_PROFILE: u64 = 256 << 10;

/// XMP counts only if EXIF does not say.
pub(super) fn of(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    let number = exif.and_then(in_exif).or_else(|| in_xmp(xmp?));
    number.and_then(|it| Orientation::from_exif(it.try_into().ok()?)).unwrap_or(Orientation::NoTransforms)
}

/// A JPEG's first block of EXIF. Its decoder keeps only the last.
pub(super) fn exif_of_jpeg(file: &[u8]) -> Option<&[u8]> {
    segments::of(file)
        .find_map(|(marker, data)| data.strip_prefix(EXIF_PREFIX).filter(|_| marker == EXIF_MARKER))
}

/// The EXIF in one of a PNG's texts.
pub(super) fn exif_in_text(file: &[u8]) -> Option<Vec<u8>> {
    let profile = chunks::of(file).find_map(|(name, data)| -> Option<Box<dyn Read>> {
        match (name, data.strip_prefix(PROFILE_KEY)?) {
            (b"tEXt", text) => Some(Box::new(text)),
            (b"zTXt", [_method, packed @ ..]) => Some(Box::new(ZlibDecoder::new(packed))),
            _ => None,
        }
    });
    let text = std::io::read_to_string(profile?.take(LONGEST_PROFILE)).ok()?;
    // The first lines give its kind and its length.
    let digits = text.lines().skip(3).flat_map(str::chars).filter_map(|digit| digit.to_digit(16));
    Some(Vec::from_iter(digits).as_chunks().0.iter().map(|[high, low]| (16 * high + low) as u8).collect())
}

/// `image` reads this too, but only as the two bytes that the standard asks for, and some writers use four.
fn in_exif(exif: &[u8]) -> Option<u32> {
    let exif = exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif);
    let number = |at: usize, length: usize| {
        let (bytes, append) = (exif.get(at..at + length)?, |all, &byte| all << 8 | u32::from(byte));
        match exif.first_chunk()? {
            b"MM" => Some(bytes.iter().fold(0, append)),
            b"II" => Some(bytes.iter().rfold(0, append)),
            _ => None,
        }
    };
    // A count is followed by entries of 12 bytes: a tag, a type, a count and a value.
    let directory = number(4, 4)? as usize;
    let mut entries = (0..number(directory, 2)? as usize).map(|index| directory + 2 + 12 * index);
    let entry = entries.find(|&at| number(at, 2) == Some(ORIENTATION_TAG))?;
    let is_long = matches!(number(entry + 2, 2)?, 4 | 9);
    number(entry + 8, if is_long { 4 } else { 2 })
}

fn in_xmp(xmp: &[u8]) -> Option<u32> {
    (0..xmp.len()).find_map(|at| match xmp[at..].strip_prefix(XMP_KEY)? {
        [b'=', b'"', digit, ..] | [b'>', digit, ..] => char::from(*digit).to_digit(10),
        _ => None,
    })
}

/// Whether turning it upright swaps its width and its height.
pub(super) fn is_sideways(orientation: Orientation) -> bool {
    use Orientation::*;
    matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}
