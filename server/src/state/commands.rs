//! Asks the thread that loads models for a change.

use std::sync::mpsc::{self, Receiver, SyncSender};

use tokio::sync::oneshot;

use crate::base::failure::{Cause, Failure};

const WAITING_COMMANDS: usize = 64;

pub enum Command {
    Reread,
    LoadOrUnload { name: String, is_wanted: bool, done: oneshot::Sender<Result<(), Failure>> },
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

    /// Asks for the configuration to be read again.
    pub fn reread(&self) {
        if self.sender.try_send(Command::Reread).is_err() {
            tracing::error!(
                "SIGHUP was ignored, since {WAITING_COMMANDS} changes are waiting; send it again"
            );
        }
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
        let busy = || Failure::new(Cause::Unavailable, "too many loads are waiting; retry with backoff");
        let (done, result) = oneshot::channel();
        self.sender
            .try_send(Command::LoadOrUnload { name: name.into(), is_wanted, done })
            .map_err(|_| busy())?;
        result.await.map_err(|_| Failure::draining())?
    }
}
