//! A runner's loop: one batch in, one batch out.

use std::sync::Arc;

use jitney_tensor::Tensor;

use super::system;
use crate::{
    Cancel, Device, Fault, Session,
    process::wire::{Buffer, Channel, Hello, Placed, RunOrder, RunReply, RunnerSettings},
};

/// The server watches what a run really uses. This limit only refuses at once what could never fit, so it leaves
/// room for an allocator that asks for twice what it needs.
const TIMES_MODEL_MEMORY: u64 = 2;
const ALLOCATOR_SLACK: u64 = 64 << 20;
/// An output exists in the runner, in the shared memory and in the server at the same time.
const COPIES_OF_AN_OUTPUT: u64 = 3;

pub(super) fn serve(
    mut channel: Channel,
    mut buffer: Buffer,
    open: &dyn Fn(u32) -> Result<Arc<dyn Session>, Fault>,
    settings: RunnerSettings,
) {
    system::become_runner();
    // CUDA reserves far more addresses than it uses. On the CPU, the parent's limit holds until the session is open.
    if settings.device != Device::Cpu {
        system::limit_allocations(None);
    }
    let session = open(settings.serial);
    if settings.device == Device::Cpu {
        system::limit_allocations(Some(settings.model_memory * TIMES_MODEL_MEMORY + ALLOCATOR_SLACK));
    }
    let hello = session.as_deref().map(Hello::of);
    let (Ok(()), Ok(session)) = (channel.send(&hello, &[]), &session) else { return };

    while let Some(order) = channel.next::<RunOrder>() {
        let outputs = run(&**session, &order.message.inputs, &mut buffer, settings.model_memory);
        if channel.send(&outputs.map(RunReply::Outputs), &[]).is_err() {
            return;
        }
    }
}

fn run(
    session: &dyn Session,
    placed: &[Option<Placed>],
    buffer: &mut Buffer,
    model_memory: u64,
) -> Result<Vec<Placed>, Fault> {
    let borrow = |input: &Option<Placed>| input.as_ref().map(|input| buffer.borrow(input)).transpose();
    let inputs: Vec<Option<Tensor>> = placed.iter().map(borrow).collect::<Result<_, _>>()?;
    let outputs = session.run(&inputs, &Cancel::default())?;

    let bytes: u64 = outputs.iter().map(|output| output.bytes().len() as u64).sum();
    if bytes * COPIES_OF_AN_OUTPUT > model_memory {
        return Err(Fault::past_model_memory(model_memory));
    }
    let mut cursor = placed.iter().flatten().map(Placed::end).max().unwrap_or(0);
    outputs.iter().map(|output| buffer.write(output, &mut cursor)).collect()
}
