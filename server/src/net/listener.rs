//! Accepts connections. At the limit, an idle one gives way. If there is none, the new one is kept just long enough for
//! a health check or a refusal.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, lookup_host},
    task::AbortHandle,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    api::routes::{Role, Routes},
    base::{activity::Activity, throttle::Throttle},
    net::{connection::serve_connection, gate::Gate, table::ConnectionTable},
    state::app::App,
};

const BACKLOG: u32 = 4096;
/// When file descriptors run out, this many idle connections close, so that models' processes can start too.
const FREED_AT_ONCE: usize = 8;
/// Most connections beyond `max_connections`. A new one evicts the oldest, so idle ones cannot block a health check.
const MOST_OVER_LIMIT: usize = 256;
const OVER_LIMIT_LIFETIME: Duration = Duration::from_secs(2);
/// File descriptors that are kept for models' processes, logs and the runtime: a quarter of all, within this range.
const OTHER_FILES: (usize, usize) = (64, 8192);

#[derive(Clone)]
pub struct Listeners {
    app: Arc<App>,
    table: Arc<ConnectionTable>,
    over_limit: Arc<Mutex<VecDeque<AbortHandle>>>,
    most_over_limit: usize,
    closing: CancellationToken,
    answered: CancellationToken,
    tasks: TaskTracker,
}

impl Listeners {
    pub fn new(app: &Arc<App>) -> io::Result<Self> {
        let wanted = app.config.limits.max_connections;
        let files = rlimit::increase_nofile_limit(u64::MAX)? as usize;
        let other_files = (files / 4).clamp(OTHER_FILES.0, OTHER_FILES.1) + app.regions.most();
        // An evicted connection keeps its descriptor until its task is next run.
        let most_over_limit = MOST_OVER_LIMIT.min(files / 8).max(1);
        let allowed = wanted.min(files.saturating_sub(2 * most_over_limit + other_files).max(1));
        if allowed < wanted {
            tracing::warn!(
                "the limit of {files} open files lowers `max_connections` to {allowed}; raise `ulimit -Hn`"
            );
        }
        let table = ConnectionTable::new(allowed, &app.config.limits);
        tokio::spawn(table.clone().sweep_for_ever());
        let (over_limit, closing, answered, tasks) = Default::default();
        Ok(Self { app: app.clone(), table, over_limit, most_over_limit, closing, answered, tasks })
    }

    /// Serves on `port`, if there is one. `flag` is what sets it.
    pub async fn open(
        &self,
        flag: &str,
        port: Option<u16>,
        role: Role,
    ) -> anyhow::Result<Option<SocketAddr>> {
        let (Some(port), host) = (port, self.app.config.host.trim_matches(['[', ']'])) else {
            return Ok(None);
        };
        let listener = bind(host, port).await.map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => format!("stop what is using it, or choose another with `{flag}`"),
                io::ErrorKind::PermissionDenied => format!("choose a port above 1023 with `{flag}`"),
                _ => "set `--host` to an address of this machine, or to 0.0.0.0 for all".into(),
            };
            anyhow!("cannot listen on {host}, port {port}: {error}; {remedy}")
        })?;
        let address = listener.local_addr()?;
        self.tasks.spawn(self.clone().accept(listener, role));
        Ok(Some(address))
    }

    /// Stops accepting. Each connection closes once its open requests are answered.
    pub fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
    }

    /// Waits until the replies are sent. Call it once every request has been answered.
    pub async fn closed(&self) {
        self.answered.cancel();
        self.tasks.wait().await;
    }

    async fn accept(self, listener: TcpListener, role: Role) {
        static ERRORS: Throttle = Throttle::new();
        let routes = Routes::new(&self.app, role);
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => self.start(stream, role, routes.clone()).await,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if let Some(suppressed) = ERRORS.pass(Instant::now()) {
                        tracing::warn!(suppressed, "cannot accept a connection: {error}");
                    }
                    // Most likely there are no file descriptors left, and trying again at once would spin.
                    self.table.close_longest_idle(FREED_AT_ONCE);
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn start(&self, stream: TcpStream, role: Role, routes: Routes) {
        // Each connection has its own token, since every poll of the connection takes its token's lock.
        let (activity, closing) = (Activity::new(), self.closing.child_token());
        let permit = self.table.admit(&activity, &closing);
        let gate = Arc::new(Gate::new(self.app.clone(), role, routes, activity, permit.is_none()));
        let connection = serve_connection(stream, gate, closing, self.answered.clone());
        let connection = async {
            if let Err(error) = connection.await {
                tracing::debug!("a connection ended badly: {error}");
            }
        };
        let surplus = match permit {
            Some(mut permit) => {
                let (id, displaced) = (permit.id, permit.displaced.take());
                let task = self.tasks.spawn(async {
                    connection.await;
                    drop(permit);
                });
                self.table.set_task(id, task.abort_handle());
                displaced
            }
            None => Some(self.tasks.spawn(timeout(OVER_LIMIT_LIFETIME, connection)).abort_handle()),
        };
        let Some(surplus) = surplus else { return };
        let oldest = {
            let mut over_limit = self.over_limit.lock();
            over_limit.push_back(surplus);
            (over_limit.len() > self.most_over_limit).then(|| over_limit.pop_front()).flatten()
        };
        oldest.inspect(AbortHandle::abort);
        // Each gets a turn to read its request before a burst of others can evict it.
        tokio::task::yield_now().await;
    }
}

async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    // A name such as `localhost` has both kinds of address, and clients try 127.0.0.1.
    let address =
        lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
