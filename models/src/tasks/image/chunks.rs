//! The chunks of a PNG or a WebP file, for what their decoders miss.

const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
const RIFF_HEADER_LENGTH: usize = 12;

/// Each chunk's name and data. The last one may be cut short.
pub(super) fn of(file: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let is_png = file.starts_with(PNG_SIGNATURE);
    let mut rest = file.get(if is_png { PNG_SIGNATURE.len() } else { RIFF_HEADER_LENGTH }..);
    std::iter::from_fn(move || {
        let (first, tail) = rest?.split_first_chunk::<4>()?;
        let (second, tail) = tail.split_first_chunk::<4>()?;
        let (name, length) =
            if is_png { (second, u32::from_be_bytes(*first)) } else { (first, u32::from_le_bytes(*second)) };
        let (data, tail) = tail.split_at(tail.len().min(length as usize));
        // A checksum follows each of PNG's chunks, and WebP's are padded to an even length.
        rest = tail.get(if is_png { 4 } else { data.len() % 2 }..);
        Some((name, data))
    })
}

/// The width and the height in a `VP8 ` chunk, which holds a lossy WebP's pixels.
pub(super) fn lossy_size(data: &[u8]) -> Option<(u32, u32)> {
    let side = |at: usize| Some(u32::from(u16::from_le_bytes(*data.get(at..)?.first_chunk()?) & 0x3fff));
    Some((side(6)?, side(8)?))
}

/// The one colour that a PNG marks as transparent, if that is how it has transparency.
pub(super) fn colour_key(file: &[u8]) -> Option<[u8; 3]> {
    let chunk = |wanted| of(file).find_map(|(name, data)| (name == wanted).then_some(data));
    let colour_type = *chunk(b"IHDR").filter(|_| file.starts_with(PNG_SIGNATURE))?.get(9)?;
    match (colour_type, chunk(b"tRNS")?) {
        (0, &[0, grey]) => Some([grey; 3]),
        (2, &[0, red, 0, green, 0, blue]) => Some([red, green, blue]),
        (3, alphas) => {
            let mut see_through = alphas.iter().enumerate().filter(|(_, alpha)| **alpha != u8::MAX);
            let (Some((index, 0)), None) = (see_through.next(), see_through.next()) else { return None };
            chunk(b"PLTE")?.as_chunks().0.get(index).copied()
        }
        _ => None,
    }
}
