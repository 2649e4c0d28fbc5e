//! Moving, padding and trimming axes other than the first.

use crate::{Strings, Tensor, TensorError, element_count};

// These are for Jitney's own crates, and are no part of the batcher's API.
#[doc(hidden)]
impl Tensor {
    /// Moves `axis` to the front, and keeps the others in order.
    pub fn axis_to_front(&self, axis: usize) -> Result<Self, TensorError> {
        self.swap_axes_around(self.check_axis(axis)?, axis + 1)
    }

    /// Undoes [`axis_to_front`](Self::axis_to_front).
    pub fn front_to_axis(&self, axis: usize) -> Result<Self, TensorError> {
        self.swap_axes_around(1, self.check_axis(axis)? + 1)
    }

    /// Keeps the first `length` entries along `axis`.
    pub fn trim(&self, axis: usize, length: usize) -> Result<Self, TensorError> {
        let entries = self.shape[self.check_axis(axis)?];
        let mut shape = self.shape.clone();
        shape[axis] = length.min(entries);
        let blocks = self.blocks(axis + 1);
        let kept = || blocks.chunks(entries.max(1)).flat_map(|run| &run[..shape[axis]]);
        let bytes = match shape[..axis].iter().product() {
            // With nothing before the axis, what is kept is a prefix, and needs no copy.
            1 => self.bytes.slice(..kept().map(|block| block.len()).sum::<usize>()),
            _ => kept().copied().collect::<Vec<_>>().concat().into(),
        };
        Ok(Self { datatype: self.datatype, shape, bytes })
    }

    /// Extends `axis` to `length` entries with copies of the one element of `filler`.
    pub fn pad(&self, axis: usize, length: usize, filler: &Self) -> Result<Self, TensorError> {
        filler.expect_datatype(self.datatype)?;
        let filler = filler.clone().reshape(&[])?.bytes;
        let mut shape = self.shape.clone();
        let added = length.saturating_sub(shape[self.check_axis(axis)?]);
        shape[axis] += added;
        element_count(&shape)?;

        let padding = filler.repeat(added * shape[axis + 1..].iter().product::<usize>());
        let mut runs = self.blocks(axis).into_iter();
        let parts = (0..shape[..axis].iter().product::<usize>()).filter(|_| !shape.contains(&0));
        let parts: Vec<_> = parts.flat_map(|_| [runs.next().unwrap_or_default(), &padding]).collect();
        Ok(Self { datatype: self.datatype, bytes: parts.concat().into(), shape })
    }

    /// Exchanges the axes before `middle` with those from `middle` to `end`.
    fn swap_axes_around(&self, middle: usize, end: usize) -> Result<Self, TensorError> {
        let mut shape = self.shape.clone();
        shape[..end].rotate_left(middle);
        let [before, after] =
            [&self.shape[..middle], &self.shape[middle..end]].map(|dims| dims.iter().product());
        if before == 1 || after == 1 || self.is_empty() {
            return self.clone().reshape(&shape);
        }
        let blocks = self.blocks(end);
        let moved: Vec<_> =
            (0..after).flat_map(|start| blocks[start..].iter().step_by(after).copied()).collect();
        Ok(Self { datatype: self.datatype, shape, bytes: moved.concat().into() })
    }

    /// The bytes at each index of the axes before `axis`. There are none if the tensor is empty.
    fn blocks(&self, axis: usize) -> Vec<&[u8]> {
        let elements: usize = self.shape[axis..].iter().product();
        let mut rest = &self.bytes[..];
        std::iter::from_fn(|| {
            let length = self.byte_length(rest, elements);
            rest.split_off(..length).filter(|block| !block.is_empty())
        })
        .collect()
    }

    /// The length of the first `elements` elements in `bytes`.
    pub(crate) fn byte_length(&self, bytes: &[u8], elements: usize) -> usize {
        match self.datatype.size() {
            Some(size) => elements.saturating_mul(size),
            None => Strings(bytes).take(elements).map(|string| size_of::<u32>() + string.len()).sum(),
        }
    }

    fn check_axis(&self, axis: usize) -> Result<usize, TensorError> {
        if axis < self.shape.len() {
            Ok(axis)
        } else {
            Err(TensorError::NoAxis { axis, shape: self.shape.to_vec() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is an element, as a byte and as a string of its own length.
    fn both(shape: &[usize], text: &str) -> [Tensor; 2] {
        let strings = text.chars().map(|c| c.to_string().repeat(c as usize % 3));
        [Tensor::new(shape, text.into()).unwrap(), Tensor::from_strings(shape, strings).unwrap()]
    }

    #[test]
    fn an_axis_moves_to_the_front_and_back() {
        let cases: [(usize, &[usize], &str); 3] = [
            (0, &[2, 3, 2], "abcdefghijkl"),
            (1, &[3, 2, 2], "abghcdijefkl"),
            (2, &[2, 2, 3], "acegikbdfhjl"),
        ];
        for (axis, shape, text) in cases {
            for (tensor, moved) in both(&[2, 3, 2], "abcdefghijkl").into_iter().zip(both(shape, text)) {
                assert_eq!(tensor.axis_to_front(axis).unwrap(), moved);
                assert_eq!(moved.front_to_axis(axis).unwrap(), tensor);
                assert!(tensor.axis_to_front(3).is_err());
            }
        }
    }

    #[test]
    fn trimming_undoes_padding() {
        type Shaped = (&'static [usize], &'static str);
        let cases: [(Shaped, Shaped); 5] = [
            ((&[2, 2], "abcd"), (&[2, 3], "ab.cd.")),
            ((&[2, 1, 2], "abcd"), (&[2, 3, 2], "ab....cd....")),
            ((&[1, 2, 2], "abcd"), (&[1, 3, 2], "abcd..")),
            ((&[2, 0], ""), (&[2, 3], "......")),
            ((&[2, 1, 0], ""), (&[2, 3, 0], "")),
        ];
        for ((shape, text), (padded_shape, padded_text)) in cases {
            for kind in 0..2 {
                let [tensor, padded] =
                    [both(shape, text), both(padded_shape, padded_text)].map(|it| it[kind].clone());
                assert_eq!(tensor.pad(1, 3, &both(&[], ".")[kind]).unwrap(), padded);
                assert_eq!(padded.trim(1, shape[1]).unwrap(), tensor);
            }
        }
    }
}
