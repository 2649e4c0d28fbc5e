//! How each fixed-size element type is spelled in JSON.

use std::cmp::Ordering;

use half::{bf16, f16};
use jitney_tensor::Element;

use super::{decimal::plain_f32s, reader::Reader};
use crate::error::Result;

pub(crate) trait JsonElement: Element {
    fn read(reader: &mut Reader<'_>) -> Result<Self>;
    fn write(self, out: &mut Vec<u8>);

    /// A fast path that a type may have. It appends up to `most` elements that a comma follows, and returns how many.
    fn read_run(_reader: &mut Reader<'_>, _out: &mut Vec<u8>, _most: usize) -> usize {
        0
    }
}

impl JsonElement for bool {
    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.boolean()
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self { b"true" } else { b"false" });
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl JsonElement for $integer {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                reader.integer(format_args!("a whole number from {} to {}", Self::MIN, Self::MAX))
            }

            #[inline]
            fn write(self, out: &mut Vec<u8>) {
                out.extend_from_slice(itoa::Buffer::new().format(self).as_bytes());
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty: $read:ident { $($more:item)* }),*) => {$(
        impl JsonElement for $float {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                reader.$read()
            }

            $($more)*

            /// The shortest text that reads back as the same value.
            #[inline]
            fn write(self, out: &mut Vec<u8>) {
                let mut buffer = zmij::Buffer::new();
                out.extend_from_slice(match self {
                    _ if self.is_finite() => buffer.format_finite(self).as_bytes(),
                    Self::INFINITY => b"Infinity",
                    Self::NEG_INFINITY => b"-Infinity",
                    _ => b"NaN",
                });
            }
        }
    )*};
}
floats!(
    f32: float32 {
        fn read_run(reader: &mut Reader<'_>, out: &mut Vec<u8>, most: usize) -> usize {
            let (count, length) = plain_f32s(reader.rest(), out, most);
            reader.advance(length);
            count
        }
    },
    f64: float {}
);

/// An `f32` that rounds to the same 16-bit float as `exact` does. The nearest one may land on a tie.
fn round_to_odd(exact: f64) -> f32 {
    let nearest = exact as f32;
    match f64::from(nearest).partial_cmp(&exact) {
        Some(Ordering::Less) if nearest.to_bits().is_multiple_of(2) => nearest.next_up(),
        Some(Ordering::Greater) if nearest.to_bits().is_multiple_of(2) => nearest.next_down(),
        _ => nearest,
    }
}

macro_rules! half_floats {
    ($($half:ty),*) => {$(
        impl JsonElement for $half {
            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                reader.float().map(round_to_odd).map(Self::from_f32)
            }

            fn write(self, out: &mut Vec<u8>) {
                self.to_f32().write(out);
            }
        }
    )*};
}
half_floats!(f16, bf16);
