//! The thread that decides which models to load and drop: at start-up, when files change, on SIGHUP and on a call.
//! It waits for no load and no run.

use std::{
    sync::{Arc, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::bail;
use jitney_config::{Config, ConfigError, Setup};
use jitney_models::{Catalog, CatalogObserver, Directory, State, Trigger, runtime::Runtime};

use crate::{
    base::failure::{Cause, Failure},
    lifecycle::{publisher::Publisher, rereader::only_access_changed},
    state::{
        app::{App, Phase},
        commands::{Command, ModelCall, too_many_calls},
        registry::unknown,
    },
};

/// Retired versions are dropped and slow loads lose their turn at least this often, whether or not files are polled.
const TIDY_INTERVAL: Duration = Duration::from_millis(500);
const MOST_WAITING_CALLS: usize = 1024;

pub struct Reloader {
    setup: Setup,
    app: Arc<App>,
    commands: Receiver<Command>,
    catalog: Catalog,
    publisher: Publisher,
    /// Load calls whose models are still loading.
    calls: Vec<ModelCall>,
    last_look: Instant,
    /// The current warnings and error. They have been logged, so a poll does not repeat them.
    warnings: Vec<String>,
    error: Option<String>,
}

impl Reloader {
    /// Returns once every model has been tried. Each serves as soon as it has loaded, and reloads work meanwhile.
    pub fn start(setup: Setup, app: Arc<App>, commands: Receiver<Command>) -> anyhow::Result<Self> {
        let config = setup.resolve()?;
        let runtime = Runtime::for_serving(&config.start_up_gpus(), config.server.offline)?;
        tracing::info!("using {runtime}");
        app.metrics.describe_build(app.runtime_version.get_or_init(|| runtime.version().into()));
        let catalog = Catalog::new(runtime, Directory::new(&app), app.commands.waker());
        let publisher = Publisher::new(app.clone());
        let (calls, warnings, error) = Default::default();
        let mut reloader = Self {
            setup,
            app,
            commands,
            catalog,
            publisher,
            calls,
            last_look: Instant::now(),
            warnings,
            error,
        };

        reloader.apply(&config, Trigger::StartUp);
        reloader.check_start_up()?;
        while reloader.catalog.is_loading(|_| true) {
            reloader.step();
            reloader.check_start_up()?;
        }
        reloader.publisher.has_tried_all = true;
        reloader.publisher.changed(&reloader.catalog);
        reloader.check_readiness();
        Ok(reloader)
    }

    fn check_start_up(&self) -> anyhow::Result<()> {
        if let Some(problem) = self.catalog.fatal_problem() {
            bail!("{problem}");
        }
        if self.app.config.exit_on_error
            && let Some(problem) = self.catalog.statuses().into_iter().find_map(|status| status.problem)
        {
            bail!("{}", problem.for_operator());
        }
        Ok(())
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn run(mut self) -> ! {
        loop {
            self.step();
        }
    }

    /// Waits for a command, the end of a load or the next poll, and acts on it.
    fn step(&mut self) {
        self.catalog.start_loads();
        let poll_interval = self.app.config.poll_interval;
        let until_poll =
            poll_interval.map_or(Duration::MAX, |it| it.saturating_sub(self.last_look.elapsed()));
        match self.commands.recv_timeout(until_poll.min(TIDY_INTERVAL)) {
            Ok(Command::Reconfigure { setup, is_signal }) => {
                self.error.take_if(|_| is_signal);
                let result =
                    self.reconfigure(*setup, if is_signal { Trigger::Signal } else { Trigger::Poll });
                self.log_once(result.err().map(only_access_changed));
            }
            Ok(Command::LoadOrUnload(call)) => match self.load_or_unload(&call.name, call.is_wanted) {
                Ok(()) => self.calls.push(call),
                Err(failure) => drop(call.done.send(Err(failure))),
            },
            Ok(Command::Wake) | Err(_) => {}
        }
        if poll_interval.is_some_and(|interval| self.last_look.elapsed() >= interval) {
            self.poll();
        }
        self.catalog.finish_loads(&mut self.publisher);
        self.catalog.drop_retired(&mut self.publisher);
        if std::mem::take(&mut self.publisher.has_changed) {
            self.check_readiness();
        }
        self.answer_calls();
    }

    fn poll(&mut self) {
        let result = self.setup.resolve().map(|config| self.apply(&config, Trigger::Poll));
        self.last_look = Instant::now();
        self.log_once(result.err().map(|error| format!("nothing was changed: {error}")));
    }

    fn log_once(&mut self, error: Option<String>) {
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            tracing::error!("{error}");
        }
        self.error = error;
    }

    fn reconfigure(&mut self, setup: Setup, trigger: Trigger<'_>) -> Result<(), ConfigError> {
        let setup = setup.reconcile_with(&self.setup)?;
        let config = setup.resolve()?;
        self.setup = setup;
        self.apply(&config, trigger);
        Ok(())
    }

    /// A name is only compared with those that a repository lists, so it never becomes a path.
    fn load_or_unload(&mut self, name: &str, is_wanted: bool) -> Result<(), Failure> {
        if is_wanted && self.calls.len() >= MOST_WAITING_CALLS {
            return Err(too_many_calls());
        }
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
        Ok(())
    }

    fn answer_calls(&mut self) {
        if self.app.phase() == Phase::Draining {
            self.calls.drain(..).for_each(|call| drop(call.done.send(Err(Failure::draining()))));
        }
        let is_over =
            |call: &mut ModelCall| call.done.is_closed() || !self.catalog.is_loading(|it| it == call.name);
        for ModelCall { name, is_wanted, done } in self.calls.extract_if(.., is_over) {
            let mut statuses = self.catalog.statuses();
            statuses.retain(|status| status.name == name);
            let was_removed = is_wanted && !statuses.iter().any(|status| status.state == State::Serving);
            let problem = match statuses.into_iter().find_map(|status| status.problem) {
                Some(problem) => Some(problem.for_callers().to_owned()),
                None => was_removed
                    .then(|| format!("model `{name}` has no version to serve, or was unloaded meanwhile")),
            };
            let _ = done.send(problem.map_or(Ok(()), |problem| Err(Failure::new(Cause::Invalid, problem))));
        }
    }

    fn apply(&mut self, config: &Config, trigger: Trigger<'_>) {
        for warning in config.warnings.iter().filter(|it| !self.warnings.contains(it)) {
            tracing::warn!("{warning}");
        }
        self.warnings.clone_from(&config.warnings);
        self.catalog.reconcile(config, trigger, &mut self.publisher);
        // A poll straight after another look could make a half-written file seem stable. Calls may come all the time,
        // and must not put off polls for ever.
        if !matches!(trigger, Trigger::Call { .. }) {
            self.last_look = Instant::now();
        }
    }

    fn check_readiness(&self) {
        if self.publisher.has_tried_all && self.catalog.is_complete(self.app.config.strict_readiness) {
            self.app.become_ready();
        }
    }
}
