//! Keeps a caller's value, such as its share of the memory budget, for as long as the queue has its tensors.

use bytes::Bytes;
use jitney_tensor::Tensor;

/// It is dropped when the queue lets go of the request, which may be after its caller has gone.
pub type Hold = Box<dyn Send + Sync>;

struct Held(Bytes, #[expect(dead_code, reason = "it is only held")] Hold);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// `inputs` must be the tensors that will wait in the queue. A copy of one, such as a transpose, would hold nothing.
pub(super) fn attach(hold: Option<Hold>, inputs: &mut [Tensor]) {
    if let Some((hold, tensor)) = hold.zip(inputs.iter_mut().max_by_key(|tensor| tensor.bytes().len())) {
        let bytes = Bytes::from_owner(Held(tensor.bytes().clone(), hold));
        *tensor =
            Tensor::from_bytes(tensor.datatype(), tensor.shape(), bytes).expect("they are its own bytes");
    }
}
