//! Reads the configuration again, on SIGHUP or on a timer. It has a thread of its own, so that keys and certificates
//! change at once, whatever the models are doing.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::Duration,
};

use jitney_config::{Access, Key, ServeArgs, ServerConfig, Setup};
use jitney_models::runtime::count_gpus;

use crate::state::{access::acceptor, app::App};

pub struct Rereader {
    args: ServeArgs,
    app: Arc<App>,
    /// The latest that could be read.
    setup: Setup,
    /// The keys in force.
    access: Access,
    /// These have been logged, so the timer does not repeat them.
    errors: Vec<String>,
}

/// Asks for the configuration to be read again.
pub struct Hangups(SyncSender<()>);

impl Hangups {
    pub fn send(&self) {
        // If one is waiting already, the reading that it starts will see this change too.
        let _ = self.0.try_send(());
    }
}

impl Rereader {
    pub fn spawn(args: ServeArgs, setup: Setup, app: Arc<App>) -> io::Result<Hangups> {
        let (sender, hangups) = mpsc::sync_channel(1);
        let rereader = Self { args, access: setup.server.access.clone(), setup, app, errors: Vec::new() };
        thread::Builder::new().name("rereader".into()).spawn(move || rereader.run(&hangups))?;
        Ok(Hangups(sender))
    }

    fn run(mut self, hangups: &Receiver<()>) {
        loop {
            let is_signal =
                match hangups.recv_timeout(self.app.config.reread_interval.unwrap_or(Duration::MAX)) {
                    Ok(()) => true,
                    Err(RecvTimeoutError::Timeout) => false,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
            if is_signal {
                tracing::info!("reading the configuration again");
                self.errors.clear();
            }
            let errors = self.reread(is_signal);
            errors.iter().filter(|it| !self.errors.contains(it)).for_each(|error| tracing::error!("{error}"));
            self.errors = errors;
        }
    }

    /// The keys, the certificate and the models each change unless their own files are wrong. Returns the errors.
    fn reread(&mut self, is_signal: bool) -> Vec<String> {
        let (variable, mut errors) = (|name: &str| std::env::var_os(name), Vec::new());
        let setup = Setup::read(&self.args, variable, count_gpus);
        let access = match &setup {
            Ok(setup) => Ok(setup.server.access.clone()),
            // The earlier configuration still says where the keys are.
            Err(_) => self.setup.reread_access(variable),
        };
        let access = match access {
            Ok(access) if self.would_open_the_server(&access) => {
                let problem = "the server would be left without API keys or admin keys";
                return vec![format!("nothing was changed: {problem}; restart it if you mean that")];
            }
            Ok(access) => access,
            Err(error) => return vec![format!("nothing was changed: {}", setup.err().unwrap_or(error))],
        };
        self.app.access.write().set_keys(&access);
        match access.tls.as_ref().map(acceptor).transpose() {
            Ok(tls) => self.app.access.write().tls = tls,
            Err(error) => errors.push(format!("the certificate was not changed: {error}")),
        }
        self.access = access;
        match setup {
            Ok(setup) => self.pass_on(setup, is_signal),
            Err(error) => errors.push(only_access_changed(error)),
        }
        errors
    }

    fn would_open_the_server(&self, new: &Access) -> bool {
        let opens = |old: &[Key], new: &[Key]| new.is_empty() && !old.is_empty();
        let lacks_admin =
            self.app.config.model_control && new.admin_keys.is_empty() && !new.api_keys.is_empty();
        lacks_admin
            || opens(&self.access.api_keys, &new.api_keys)
            || opens(&self.access.admin_keys, &new.admin_keys)
    }

    fn pass_on(&mut self, setup: Setup, is_signal: bool) {
        if setup.server != (ServerConfig { access: setup.server.access.clone(), ..self.setup.server.clone() })
        {
            tracing::warn!(
                "of the settings under [server], only keys and certificates change without a restart"
            );
        }
        self.setup = setup.clone();
        self.app.commands.reconfigure(setup, is_signal);
    }
}

pub fn only_access_changed(error: impl std::fmt::Display) -> String {
    format!("apart from keys and certificates, nothing was changed: {error}")
}
