//! Which way up a picture is meant to be, found where Pillow's `exif_transpose` finds it.

use image::metadata::Orientation;

const XMP_KEY: &[u8] = b"tiff:Orientation";

/// XMP counts only if EXIF does not say.
pub(super) fn of(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    let exif = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
    exif.and_then(Orientation::from_exif_chunk).or_else(|| in_xmp(xmp?)).unwrap_or(Orientation::NoTransforms)
}

fn in_xmp(xmp: &[u8]) -> Option<Orientation> {
    let digit = (0..xmp.len()).find_map(|at| match xmp[at..].strip_prefix(XMP_KEY)? {
        [b'=', b'"', digit @ b'0'..=b'9', ..] | [b'>', digit @ b'0'..=b'9', ..] => Some(digit - b'0'),
        _ => None,
    });
    Orientation::from_exif(digit?)
}

/// Whether turning it upright swaps its width and its height.
pub(super) fn is_sideways(orientation: Orientation) -> bool {
    use Orientation::*;
    matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}
