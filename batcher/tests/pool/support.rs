use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use jitney_batcher::{BoxError, Error, Pool, Queue, QueueBuilder, Reply, ReplyFuture, Settings, Tensor};

pub type Outputs = Result<Vec<Tensor>, BoxError>;

/// A timeout that no test outlives.
pub const NEVER: Duration = Duration::from_secs(3600);

pub fn column(values: impl IntoIterator<Item = i64>) -> Tensor {
    let values: Vec<_> = values.into_iter().collect();
    Tensor::new(&[values.len()], values).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<i64> {
    tensor.values().unwrap().into_owned()
}

pub fn double(inputs: &[Tensor]) -> Outputs {
    Ok(vec![Tensor::new(inputs[0].shape(), values(&inputs[0]).iter().map(|x| 2 * x).collect())?])
}

pub fn settings(size: usize, timeout: Duration, change: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = Settings::default();
    settings.max_batch_size = Some(size);
    settings.batch_timeout = Some(timeout);
    change(&mut settings);
    settings
}

/// A lost wake-up fails the test instead of hanging it.
pub fn wait(reply: impl Future<Output = Result<Reply, Error>>) -> Result<Reply, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), reply).await.expect("no reply") })
}

pub fn answer(reply: ReplyFuture) -> Vec<i64> {
    values(&wait(reply).unwrap().outputs[0])
}

/// The first input of every run.
#[derive(Clone, Default)]
pub struct Runs(pub Arc<Mutex<Vec<Tensor>>>);

impl Runs {
    pub fn record(&self, queue: QueueBuilder<'_>, function: fn(&[Tensor]) -> Outputs) -> Queue {
        let runs = self.clone();
        let recording = move |inputs: &[Tensor]| {
            runs.0.lock().unwrap().push(inputs[0].clone());
            function(inputs)
        };
        queue.build(|_| Ok(recording.clone())).unwrap()
    }

    pub fn shapes(&self) -> Vec<Vec<usize>> {
        self.0.lock().unwrap().iter().map(|run| run.shape().to_vec()).collect()
    }

    pub fn values(&self) -> Vec<Vec<i64>> {
        self.0.lock().unwrap().iter().map(values).collect()
    }
}

/// A queue whose runs wait until the returned sender is dropped. Each run first calls `on_start`.
pub fn blocked_queue(pool: &Pool, on_start: impl Fn() + Clone + Send + 'static) -> (Queue, mpsc::Sender<()>) {
    let (release, released) = mpsc::channel();
    let released = Arc::new(Mutex::new(released));
    let function = move |inputs: &[Tensor]| {
        on_start();
        let _ = released.lock().unwrap().recv();
        double(inputs)
    };
    (pool.add_queue("blocked").build(|_| Ok(function.clone())).unwrap(), release)
}

/// Keeps one of the pool's workers busy until the returned sender is dropped.
pub fn occupy_a_worker(pool: &Pool) -> mpsc::Sender<()> {
    let (started, has_started) = mpsc::channel();
    let (queue, release) = blocked_queue(pool, move || started.send(()).unwrap());
    let _reply = queue.submit(vec![column([0])]);
    has_started.recv().unwrap();
    release
}
