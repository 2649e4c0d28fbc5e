//! Asks the reloader for a change.

use std::sync::mpsc::{self, Receiver, SyncSender};

use jitney_config::Setup;
use tokio::sync::oneshot;

use crate::base::failure::{Cause, Failure};

const WAITING_COMMANDS: usize = 64;

pub enum Command {
    /// The configuration has been read again, on SIGHUP or on a timer.
    Reconfigure {
        setup: Box<Setup>,
        is_signal: bool,
    },
    LoadOrUnload(ModelCall),
    /// A load has ended.
    Wake,
}

pub struct ModelCall {
    pub name: String,
    pub is_wanted: bool,
    pub done: oneshot::Sender<Result<(), Failure>>,
}

pub struct Commands {
    sender: SyncSender<Command>,
    allows_model_control: bool,
}

impl Commands {
    pub fn new(allows_model_control: bool) -> (Self, Receiver<Command>) {
        let (sender, receiver) = mpsc::sync_channel(WAITING_COMMANDS);
        (Self { sender, allows_model_control }, receiver)
    }

    /// Never waits, so that the keys can change again whatever the reloader is doing.
    pub fn reconfigure(&self, setup: Setup, is_signal: bool) {
        let command = Command::Reconfigure { setup: Box::new(setup), is_signal };
        if self.sender.try_send(command).is_err() && is_signal {
            tracing::error!(
                "SIGHUP changed no model, since {WAITING_COMMANDS} changes are waiting; send it again"
            );
        }
    }

    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let sender = self.sender.clone();
        // If the channel is full, the reloader is about to wake anyway.
        move || drop(sender.try_send(Command::Wake))
    }

    /// Loads or unloads a model. `parameters` are the names of those that the call has.
    pub async fn load_or_unload<'a>(
        &self,
        name: &str,
        is_wanted: bool,
        mut parameters: impl Iterator<Item = &'a String>,
    ) -> Result<(), Failure> {
        if !self.allows_model_control {
            return Err(Failure::new(
                Cause::Unsupported,
                "models cannot be loaded or unloaded by a call unless the server has `--model-control`",
            ));
        } else if let Some(key) = parameters.find(|key| *key == "config" || key.starts_with("file:")) {
            return Err(Failure::new(
                Cause::Invalid,
                format!("a call cannot bring its own `{key:.200}`; put it in the repository"),
            ));
        }
        let (done, result) = oneshot::channel();
        self.sender
            .try_send(Command::LoadOrUnload(ModelCall { name: name.into(), is_wanted, done }))
            .map_err(|_| too_many_calls())?;
        result.await.map_err(|_| Failure::draining())?
    }
}

pub fn too_many_calls() -> Failure {
    Failure::new(Cause::Unavailable, "too many loads are waiting; retry with backoff")
}
