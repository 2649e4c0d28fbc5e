//! Gathers a body whose length is announced, without taking the announcement on trust.

/// Room for the whole body is allocated once one part in this many has come. Only that part is ever copied again.
const PARTS: usize = 32;

/// `announced` is 0 if the length is not known.
pub fn append(body: &mut Vec<u8>, chunk: &[u8], announced: usize) {
    if (body.len() + chunk.len()).saturating_mul(PARTS) >= announced {
        body.reserve_exact(announced.saturating_sub(body.len()));
    }
    body.extend_from_slice(chunk);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_gets_its_whole_room_early_but_not_for_a_few_bytes() {
        let (mut body, announced) = (Vec::new(), 64_000);
        for _ in 0..640 {
            append(&mut body, &[0; 100], announced);
            match body.len() {
                ..2000 => assert!(body.capacity() <= 2 * body.len()),
                _ => assert_eq!(body.capacity(), announced),
            }
        }
    }
}
