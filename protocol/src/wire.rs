//! Protobuf's fields, read without a schema and without decoding them.

const VARINT: usize = 0;
const FIXED_64: usize = 1;
const DELIMITED: usize = 2;
const FIXED_32: usize = 5;

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub number: usize,
    /// Without the key, or the length of a delimited field.
    pub payload: &'a [u8],
}

/// Takes the first field from `message`. `None` if there is none, or if it is malformed.
pub fn take_field<'a>(message: &mut &'a [u8]) -> Option<Field<'a>> {
    let key = take_varint(message)?;
    let length = match key & 7 {
        VARINT => 1 + message.iter().position(|byte| byte & 0x80 == 0)?,
        FIXED_64 => 8,
        DELIMITED => take_varint(message)?,
        FIXED_32 => 4,
        _ => return None,
    };
    Some(Field { number: key >> 3, payload: message.split_off(..length)? })
}

pub fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    prost::decode_length_delimiter(bytes).ok()
}
