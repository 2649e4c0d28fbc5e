//! Joining and cutting tensors along their first axis.

use crate::{Tensor, TensorError, element_count};

impl Tensor {
    /// The length of the first axis. `None` for a scalar.
    pub fn rows(&self) -> Option<usize> {
        self.shape.first().copied()
    }

    /// Removes the first `rows` rows and returns them. Nothing is copied.
    #[doc(hidden)]
    pub fn take_rows(&mut self, rows: usize) -> Result<Self, TensorError> {
        let length = self.byte_length_of(rows)?;
        let mut shape = self.shape.clone();
        shape[0] = rows;
        self.shape[0] -= rows;
        Ok(Self { datatype: self.datatype, shape, bytes: self.bytes.split_to(length) })
    }

    /// This tensor's rows, then those of `others`, then `padding` copies of this tensor's first row.
    #[doc(hidden)]
    pub fn join<'a>(
        &self,
        others: impl Iterator<Item = &'a Self> + Clone,
        padding: usize,
    ) -> Result<Self, TensorError> {
        let filler = &self.bytes[..self.byte_length_of(padding.min(1))?];
        let mut shape = self.shape.clone();
        shape[0] = shape[0].saturating_add(padding);
        let mut length = self.bytes.len().saturating_add(padding.saturating_mul(filler.len()));
        for other in others.clone() {
            if other.datatype != self.datatype {
                return Err(TensorError::DataType { expected: self.datatype, found: other.datatype });
            }
            if other.shape.get(1..) != self.shape.get(1..) {
                return Err(TensorError::RowShape {
                    first: self.shape.to_vec(),
                    other: other.shape.to_vec(),
                });
            }
            shape[0] = shape[0].saturating_add(other.shape[0]);
            length += other.bytes.len();
        }
        element_count(&shape)?;
        if length == self.bytes.len() {
            return Ok(Self { shape, ..self.clone() });
        }

        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(&self.bytes);
        others.for_each(|other| bytes.extend_from_slice(&other.bytes));
        (0..padding).for_each(|_| bytes.extend_from_slice(filler));
        Ok(Self { datatype: self.datatype, shape, bytes: bytes.into() })
    }

    fn byte_length_of(&self, rows: usize) -> Result<usize, TensorError> {
        if self.rows().is_none_or(|held| held < rows) {
            return Err(TensorError::TooFewRows { expected: rows, shape: self.shape.to_vec() });
        }
        Ok(self.byte_length(&self.bytes, rows * self.shape[1..].iter().product::<usize>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(shape: &[usize], words: &str) -> Tensor {
        Tensor::from_strings(shape, words.split(',')).unwrap()
    }

    #[test]
    fn strings_are_joined_padded_and_cut_by_row() {
        let (first, second) = (words(&[2, 2], "a,,ccc,né"), words(&[1, 2], "ee,f"));
        let mut joined = first.join([&second].into_iter(), 2).unwrap();
        assert_eq!(joined, words(&[5, 2], "a,,ccc,né,ee,f,a,,a,"));
        assert_eq!(joined.take_rows(2).unwrap(), first);
        assert_eq!(joined.take_rows(1).unwrap(), second);
        assert!(joined.take_rows(3).is_err());
    }

    #[test]
    fn a_lone_tensor_is_not_copied() {
        let tensor = Tensor::new(&[2], vec![1u8, 2]).unwrap();
        assert_eq!(tensor.join([].into_iter(), 0).unwrap().bytes().as_ptr(), tensor.bytes().as_ptr());
    }

    #[test]
    fn unlike_rows_are_not_joined() {
        let tensor = Tensor::new(&[1, 2], vec![1u8, 2]).unwrap();
        let unlike = [
            Tensor::new(&[2, 1], vec![1u8, 2]).unwrap(),
            Tensor::new(&[1, 2], vec![1i8, 2]).unwrap(),
            Tensor::scalar(1u8),
        ];
        for other in &unlike {
            assert!(tensor.join([other].into_iter(), 0).is_err(), "{other:?}");
            assert!(other.join([&tensor].into_iter(), 0).is_err(), "{other:?}");
        }
    }
}
