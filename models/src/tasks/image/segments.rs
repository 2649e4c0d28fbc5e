//! The segments of a JPEG file, for what its decoder misses.

const PROGRESSIVE_FRAME: u8 = 0xc2;
const START_OF_SCAN: u8 = 0xda;
const END: u8 = 0xd9;

/// Whether some coefficient of a progressive file never gets its last bit. The decoder takes one that stops early, if
/// an end marker follows.
pub(super) fn lacks_scans(file: &[u8]) -> bool {
    // For each component's id, a bit for each coefficient that is still to come.
    let mut awaited = [0u64; 256];
    for (marker, data) in of(file) {
        match (marker, data) {
            (PROGRESSIVE_FRAME, [_, _, _, _, _, _, components @ ..]) => {
                components.chunks_exact(3).for_each(|it| awaited[usize::from(it[0])] = u64::MAX);
            }
            (START_OF_SCAN, [_, components @ .., first @ ..64, last @ ..64, bits]) if bits & 0xf == 0 => {
                let band = (u64::MAX << first) & (u64::MAX >> (63 - last));
                components.chunks_exact(2).for_each(|it| awaited[usize::from(it[0])] &= !band);
            }
            _ => {}
        }
    }
    awaited != [0; 256]
}

/// Each marker that has data, with that data. The coded pixels between them hold no such marker.
pub(super) fn of(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let at = rest.windows(2).position(|it| matches!(it, [0xff, 0xc0..=0xcf | END..=0xfe]))?;
        let &[_, marker, high, low] = rest[at..].first_chunk().filter(|it| it[1] != END)?;
        let length = usize::from(u16::from_be_bytes([high, low])).checked_sub(2)?;
        let data;
        (data, rest) = rest[at + 4..].split_at_checked(length)?;
        Some((marker, data))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_coefficient_needs_its_last_bit() {
        let frame = |kind| vec![0xff, 0xd8, 0xff, kind, 0, 14, 8, 0, 9, 0, 9, 2, 1, 0x11, 0, 2, 0x11, 0];
        let pixels = [7, 0xff, 0, 0xff, 0xd0, 7];
        let scan = |[id, first, last, bits]: [u8; 4]| {
            [&[0xff, START_OF_SCAN, 0, 8, 1, id, 0, first, last, bits][..], &pixels].concat()
        };
        let scans = [[1, 0, 0, 0], [2, 0, 0, 0], [1, 1, 63, 0x01], [2, 1, 63, 0], [1, 1, 63, 0x10]].map(scan);
        for count in 0..=scans.len() {
            // What follows the end may be another picture.
            let file =
                |kind| [frame(kind), scans[..count].concat(), vec![0xff, END], scans.concat()].concat();
            assert_eq!(lacks_scans(&file(PROGRESSIVE_FRAME)), count < scans.len(), "{count}");
            assert!(!lacks_scans(&file(0xc0)));
        }
    }
}
