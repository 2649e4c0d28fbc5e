//! The one thread that loads and drops models: at start-up, when files change, on SIGHUP and on a call.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::anyhow;
use jitney_config::{Config, Key, ServeArgs, ServerConfig, Setup};
use jitney_models::{
    Catalog, CatalogObserver, Trigger,
    runtime::{Runtime, count_gpus},
};

use crate::{
    base::failure::{Cause, Failure},
    lifecycle::{publisher::Publisher, reclaim::Reclaimer},
    state::{access::Access, app::App, commands::Command, registry::unknown},
};

/// Retired versions are dropped and memory is given back at least this often, whether or not files are polled.
const TIDY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Reloader {
    args: ServeArgs,
    setup: Setup,
    app: Arc<App>,
    catalog: Catalog,
    publisher: Publisher,
    /// The current warnings and error. They have been logged, so a poll does not repeat them.
    warnings: Vec<String>,
    error: Option<String>,
}

impl Reloader {
    /// Returns once every model has been tried.
    pub fn start(args: ServeArgs, setup: Setup, app: Arc<App>) -> anyhow::Result<Self> {
        let config = setup.resolve()?;
        let runtime = Runtime::for_serving(&config.start_up_gpus(), config.server.offline)?;
        tracing::info!("using {runtime}");
        app.metrics.describe_build(app.runtime_version.get_or_init(|| runtime.version().into()));
        let (catalog, publisher) = (Catalog::new(runtime), Publisher::new(app.clone()));
        let mut reloader = Self { args, setup, app, catalog, publisher, warnings: Vec::new(), error: None };
        reloader.apply(&config, Trigger::StartUp);
        if let Some(problem) = reloader.catalog.fatal_problem() {
            return Err(anyhow!(problem));
        }
        if config.server.exit_on_error
            && let Some(problem) = reloader.catalog.statuses().into_iter().find_map(|status| status.problem)
        {
            anyhow::bail!("{}", problem.for_operator());
        }
        reloader.publisher.has_tried_all = true;
        reloader.publisher.changed(&reloader.catalog);
        reloader.publisher.has_changed = false;
        reloader.check_readiness();
        Ok(reloader)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn run(mut self, commands: &Receiver<Command>) {
        let ServerConfig { poll_interval, reread_interval, .. } = self.app.config;
        let tick = poll_interval.map_or(TIDY_INTERVAL, |interval| interval.min(TIDY_INTERVAL));
        let (mut last_poll, mut last_reread, mut reclaimer) =
            (Instant::now(), Instant::now(), Reclaimer::start());
        let is_due = |last: &mut Instant, interval: Option<Duration>| {
            interval.is_some_and(|it| last.elapsed() >= it).then(|| *last = Instant::now()).is_some()
        };
        loop {
            match commands.recv_timeout(tick) {
                Ok(Command::Reread) => {
                    tracing::info!("reading the configuration again");
                    self.error = None;
                    self.attempt(|this| this.reread(Trigger::Signal));
                }
                Ok(Command::LoadOrUnload { name, is_wanted, done }) => {
                    drop(done.send(self.load_or_unload(&name, is_wanted)))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if is_due(&mut last_reread, reread_interval) {
                self.attempt(|this| this.reread(Trigger::Poll));
            } else if is_due(&mut last_poll, poll_interval) {
                self.attempt(|this| {
                    Ok(this.setup.resolve().map(|config| this.apply(&config, Trigger::Poll))?)
                });
                // After a slow load, an immediate second poll could make a half-written file seem stable.
                last_poll = Instant::now();
            }
            self.catalog.drop_retired(&mut self.publisher);
            if std::mem::take(&mut self.publisher.has_changed) {
                self.check_readiness();
                reclaimer.models_changed();
            }
            reclaimer.reclaim_if_due(&self.catalog);
        }
    }

    fn attempt(&mut self, change: impl FnOnce(&mut Self) -> anyhow::Result<()>) {
        let error = change(self).err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            tracing::error!("nothing was changed: {error}");
        }
        self.error = error;
    }

    /// Everything that can fail comes before the first change.
    fn reread(&mut self, trigger: Trigger<'_>) -> anyhow::Result<()> {
        let setup = Setup::read(&self.args, |name| std::env::var_os(name), count_gpus)?
            .reconcile_with(&self.setup)?;
        let (old, new) = (&self.setup.server.access, &setup.server.access);
        let opens = |old: &[Key], new: &[Key]| new.is_empty() && !old.is_empty();
        let lacks_admin =
            self.app.config.model_control && new.admin_keys.is_empty() && !new.api_keys.is_empty();
        if lacks_admin || opens(&old.api_keys, &new.api_keys) || opens(&old.admin_keys, &new.admin_keys) {
            anyhow::bail!(
                "the server would be left without API keys or admin keys; restart it if you mean that"
            );
        }
        let (config, access) = (setup.resolve()?, Access::new(&setup.server.access)?);
        if setup.server != (ServerConfig { access: setup.server.access.clone(), ..self.setup.server.clone() })
        {
            tracing::warn!(
                "of the settings under [server], only keys and certificates change without a restart"
            );
        }
        *self.app.access.write() = access;
        self.setup = setup;
        self.apply(&config, trigger);
        Ok(())
    }

    /// A name is only compared with those that a repository lists, so it never becomes a path.
    fn load_or_unload(&mut self, name: &str, is_wanted: bool) -> Result<(), Failure> {
        let config = self.setup.resolve().map_err(|error| {
            tracing::error!("nothing was changed: {error}");
            Failure::new(
                Cause::Internal,
                "the model repository cannot be read; the server's log has the reason",
            )
        })?;
        let is_known = config.repository_models().any(|it| it == name);
        if !is_known && (is_wanted || !self.catalog.has_from_a_repository(name)) {
            return Err(unknown(name, "is in no model repository"));
        }
        self.apply(&config, Trigger::Call { name, is_wanted });
        self.check_readiness();
        let problem =
            self.catalog.statuses().into_iter().find_map(|it| it.problem.filter(|_| it.name == name));
        problem.map_or(Ok(()), |problem| Err(Failure::new(Cause::Invalid, problem.for_callers())))
    }

    fn apply(&mut self, config: &Config, trigger: Trigger<'_>) {
        config
            .warnings
            .iter()
            .filter(|it| !self.warnings.contains(it))
            .for_each(|warning| tracing::warn!("{warning}"));
        self.warnings.clone_from(&config.warnings);
        self.catalog.reconcile(config, trigger, &mut self.publisher);
    }

    fn check_readiness(&self) {
        if self.catalog.is_complete(self.app.config.strict_readiness) {
            self.app.become_ready();
        }
    }
}
