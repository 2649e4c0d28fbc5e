//! Element types, and their mapping to Rust's.

use std::{fmt, str::FromStr};

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};

/// A Rust type that a tensor can hold. Strings have no fixed size, so they have their own methods.
pub trait Element: sealed::Sealed + NoUninit + CheckedBitPattern + fmt::Debug + Send + Sync {
    const DATATYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! datatypes {
    ($($variant:ident: $element:ty = $name:literal,)*) => {
        /// The type of a tensor's elements. These are all that the Open Inference Protocol has.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum DataType {
            $($variant,)*
            /// Byte strings of any length.
            String,
        }

        impl DataType {
            pub const ALL: &[Self] = &[$(Self::$variant,)* Self::String];

            /// The name in the Open Inference Protocol.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::String => "BYTES",
                }
            }

            /// Bytes per element. `None` for strings.
            pub fn size(self) -> Option<usize> {
                match self {
                    $(Self::$variant => Some(size_of::<$element>()),)*
                    Self::String => None,
                }
            }
        }

        $(impl sealed::Sealed for $element {})*
        $(impl Element for $element {
            const DATATYPE: DataType = DataType::$variant;
        })*
    };
}

datatypes! {
    F32: f32 = "FP32",
    F64: f64 = "FP64",
    F16: f16 = "FP16",
    Bf16: bf16 = "BF16",
    I64: i64 = "INT64",
    I32: i32 = "INT32",
    I16: i16 = "INT16",
    I8: i8 = "INT8",
    U64: u64 = "UINT64",
    U32: u32 = "UINT32",
    U16: u16 = "UINT16",
    U8: u8 = "UINT8",
    Bool: bool = "BOOL",
}

/// Evaluates the first arm with `T` as the datatype's [`Element`], or the second arm for strings.
///
/// ```
/// # use jitney_tensor::{DataType, match_datatype};
/// let bits = match_datatype!(DataType::F16, T => 8 * size_of::<T>(), String => 0);
/// assert_eq!(bits, 16);
/// ```
#[macro_export]
macro_rules! match_datatype {
    ($datatype:expr, $T:ident => $fixed:expr, String => $string:expr $(,)?) => {
        $crate::match_datatype!(@arms $datatype, $T, $fixed, $string,
            F32 f32, F64 f64, F16 $crate::f16, Bf16 $crate::bf16, I64 i64, I32 i32, I16 i16, I8 i8,
            U64 u64, U32 u32, U16 u16, U8 u8, Bool bool)
    };
    (@arms $datatype:expr, $T:ident, $fixed:expr, $string:expr, $($variant:ident $element:ty),*) => {
        match $datatype {
            $($crate::DataType::$variant => {
                type $T = $element;
                $fixed
            })*
            $crate::DataType::String => $string,
        }
    };
}

impl DataType {
    /// The fewest bytes that one element takes. A string takes at least its length prefix.
    #[doc(hidden)]
    pub fn min_size(self) -> usize {
        self.size().unwrap_or(size_of::<u32>())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::Bf16)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DataType {
    type Err = UnknownDataType;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.iter().find(|datatype| datatype.name().eq_ignore_ascii_case(name));
        known.copied().ok_or_else(|| UnknownDataType(name.to_owned()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "unknown datatype `{:.40}`; use one of {}",
    .0,
    DataType::ALL.iter().map(|datatype| datatype.name()).collect::<Vec<_>>().join(", ")
)]
pub struct UnknownDataType(String);
