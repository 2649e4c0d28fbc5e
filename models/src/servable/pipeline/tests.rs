//! Random pipelines of scripted models, whose calls end in a random order. Nothing here needs a thread or a timer.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use fastrand::Rng;
use jitney_batcher::{BoxError, Error, Outlook};
use jitney_config::{Declared, Origin, PipelineConfig, StepConfig, Version};
use jitney_protocol::oip::View;
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};
use parking_lot::Mutex;

use super::{Pipeline, Plan, StepModel};
use crate::{Answer, Budget, Call, CallError, Callee, Directory, Finder, Hold, Inputs, Reply, Servable};

/// Each tensor is large enough to count against the budget.
const LENGTH: usize = 1024;
const INPUT: &str = "input";

/// The calls that the models have had, by step.
#[derive(Default)]
struct Calls {
    begun: BTreeMap<usize, (u64, Option<Instant>, bool)>,
    waiting: BTreeSet<usize>,
    /// Whether each call that may end succeeds.
    released: BTreeMap<usize, bool>,
    full: Option<usize>,
}

/// Step `number` makes the tensor of that name, from those of the steps that it comes `after`, or else from the input.
struct Scripted {
    number: usize,
    after: Vec<usize>,
    signature: Signature,
    calls: Arc<Mutex<Calls>>,
}

struct Models(Vec<Arc<Scripted>>);

#[derive(Default)]
struct Counter(AtomicUsize);

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Budget for Counter {
    fn hold(self: Arc<Self>, _: usize, _: usize) -> Result<Hold, BoxError> {
        self.0.fetch_add(1, Relaxed);
        Ok(Box::new(OnDrop(move || _ = self.0.fetch_sub(1, Relaxed))))
    }
}

fn filled(value: u64) -> Tensor {
    Tensor::new(&[LENGTH], vec![value; LENGTH]).unwrap()
}

fn mix(number: usize, inputs: impl Iterator<Item = u64>) -> u64 {
    inputs.fold(number as u64, |sum, input| sum.wrapping_mul(1_000_003).wrapping_add(input))
}

impl Finder for Models {
    fn find(&self, name: &str, _: Option<&Version>) -> Result<Arc<dyn Callee>, CallError> {
        Ok(self.0[name.parse::<usize>().unwrap()].clone())
    }
}

impl Servable for Scripted {
    fn infer(&self, _: Call) -> Answer<'_> {
        unreachable!("a step's call must be counted")
    }

    fn check_room(&self) -> Result<(), CallError> {
        self.outlook(0, 1, false).map(drop)
    }

    fn outlook(&self, _: u64, _: usize, _: bool) -> Result<Outlook, CallError> {
        let is_full = self.calls.lock().full == Some(self.number);
        if is_full { Err(Error::QueueFull { capacity: 1 }.into()) } else { Ok(Outlook::default()) }
    }
}

impl Callee for Scripted {
    fn version(&self) -> i64 {
        1
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn view(&self) -> &View {
        unreachable!("a step's shapes are fitted at load")
    }

    fn lists(&self, _: usize) -> bool {
        false
    }

    fn servable(&self) -> &dyn Servable {
        self
    }

    fn call(self: Arc<Self>, call: Call) -> Answer<'static> {
        Box::pin(async move {
            let terms = (call.priority, call.deadline, call.is_follow_up);
            assert!(self.calls.lock().begun.insert(self.number, terms).is_none(), "a step ran twice");
            self.calls.lock().waiting.insert(self.number);
            let _leaves = OnDrop(|| _ = self.calls.lock().waiting.remove(&self.number));
            let released = |_: &mut Context<'_>| {
                self.calls.lock().released.remove(&self.number).map_or(Poll::Pending, Poll::Ready)
            };
            if !poll_fn(released).await {
                return Err(CallError::worded("it failed"));
            }
            let (Inputs::Tensors(inputs), _hold) = (call.inputs, call.hold) else { unreachable!() };
            let inputs =
                self.signature.bind(inputs)?.into_iter().map(|it| it.unwrap().values::<u64>().unwrap()[0]);
            let (outputs, time) = (vec![filled(mix(self.number, inputs))], Duration::from_millis(1));
            Ok(Reply { outputs, batch_size: 1, queue_time: time, compute_time: time, steps: Vec::new() })
        })
    }
}

impl Models {
    /// The steps are listed in an order that has nothing to do with the one that they can run in.
    fn random(random: &mut Rng) -> Arc<Self> {
        let (mut order, calls) = (Vec::from_iter(0..random.usize(1..=9)), Arc::<Mutex<Calls>>::default());
        random.shuffle(&mut order);
        let spec = |name: &dyn ToString| TensorSpec::from_wire(name.to_string(), DataType::U64, &[-1]);
        let model = |number| {
            let earlier = order.iter().copied().take_while(|&other| other != number);
            let after: Vec<_> = earlier.filter(|_| random.u8(..3) == 0).collect();
            let inputs =
                if after.is_empty() { vec![spec(&INPUT)] } else { after.iter().map(|it| spec(it)).collect() };
            let signature = Signature { inputs, outputs: vec![spec(&number)] };
            Arc::new(Scripted { number, after, signature, calls: calls.clone() })
        };
        Arc::new(Self((0..order.len()).map(model).collect()))
    }

    /// Every step's tensor is an output.
    fn pipeline(self: &Arc<Self>) -> Pipeline {
        let (names, origin) =
            (Vec::from_iter((0..self.0.len()).map(|it| it.to_string())), Origin::CommandLine);
        let steps = names.iter().map(|name| StepConfig::new(name, origin.clone())).collect();
        let config = Arc::new(PipelineConfig { steps, outputs: names, is_ensemble: false, origin });
        let models = self.0.iter().map(|it| StepModel {
            version: 1,
            signature: &it.signature,
            required_inputs: it.signature.inputs.len(),
            listed_outputs: Vec::new(),
            is_batched: false,
        });
        let plan = Plan::new(config, &Declared::default(), &Vec::from_iter(models)).unwrap();
        Pipeline::new(plan, Directory::new(self))
    }

    fn value(&self, step: usize, input: u64) -> u64 {
        let after = &self.0[step].after;
        mix(step, after.iter().map(|&it| self.value(it, input)).chain(after.is_empty().then_some(input)))
    }

    fn needs(&self, step: usize) -> BTreeSet<usize> {
        self.0[step].after.iter().flat_map(|&it| self.needs(it)).chain([step]).collect()
    }
}

fn call_with(input: u64) -> Call {
    Call::new(Inputs::Tensors(vec![(INPUT.into(), filled(input))]))
}

fn poll(answer: &mut Answer<'_>) -> Poll<Result<Reply, CallError>> {
    answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn each_needed_step_runs_as_soon_as_it_can_and_nothing_outlasts_the_request() {
    let mut endings = BTreeSet::new();
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let models = Models::random(&mut random);
        let (pipeline, calls, budget) = (models.pipeline(), &models.0[0].calls, Arc::<Counter>::default());
        let mut wanted = random.choose_multiple(0..models.0.len(), 2);
        wanted.truncate(random.usize(1..=2));
        let needed: BTreeSet<_> = wanted.iter().flat_map(|&it| models.needs(it)).collect();
        let (priority, deadline) = (random.u64(..4), random.bool().then(Instant::now));
        let (hold, own_budget) = (budget.clone().hold(0, 0).ok(), Some(budget.clone() as _));
        let call =
            Call { wanted: wanted.clone(), priority, deadline, hold, budget: own_budget, ..call_with(seed) };

        let (mut answer, mut ended) = (pipeline.infer(call), BTreeSet::new());
        let mut failed = None;
        let result = loop {
            if let Poll::Ready(result) = poll(&mut answer) {
                break Some(result);
            }
            let is_ready = |step: &usize| models.0[*step].after.iter().all(|it| ended.contains(it));
            let ready: BTreeSet<_> = needed.difference(&ended).copied().filter(is_ready).collect();
            assert_eq!(calls.lock().waiting, ready, "seed {seed}");

            let is_of_use = |made: &&usize| {
                wanted.contains(made)
                    || needed.difference(&ended).any(|&it| models.0[it].after.contains(made))
            };
            let is_input_held = ready.iter().any(|&it| models.0[it].after.is_empty());
            let held = ended.iter().filter(is_of_use).count() + usize::from(is_input_held);
            assert_eq!(budget.0.load(Relaxed), held, "seed {seed}");

            let (step, fate) = (random.choice(Vec::from_iter(ready)).unwrap(), random.u8(..20));
            if fate == 0 {
                break None;
            }
            failed = (fate == 1).then_some(step);
            calls.lock().released.insert(step, failed.is_none());
            ended.insert(step);
        };
        drop(answer);
        assert!(pipeline.plan.on_the_way.iter().all(|count| count.load(Relaxed) == 0), "seed {seed}");
        assert_eq!((calls.lock().waiting.len(), budget.0.load(Relaxed)), (0, 0), "seed {seed}");
        for (&step, &terms) in &calls.lock().begun {
            assert_eq!(terms, (priority, deadline, !models.0[step].after.is_empty()), "seed {seed}");
        }
        endings.insert(result.as_ref().map(Result::is_ok));
        match (result, failed) {
            (None, _) => {}
            (Some(Err(error)), Some(step)) => {
                assert_eq!(
                    error.to_string(),
                    format!("step {} (`{step}`): it failed", step + 1),
                    "seed {seed}"
                )
            }
            (Some(Ok(reply)), None) => {
                assert!(
                    wanted.iter().all(|&it| reply.outputs[it] == filled(models.value(it, seed))),
                    "seed {seed}"
                );
                assert_eq!(
                    BTreeSet::from_iter(reply.steps.iter().map(|it| it.number - 1)),
                    needed,
                    "seed {seed}"
                );
            }
            _ => panic!("seed {seed}: a failure and its reply disagree"),
        }
    }
    assert_eq!(endings.len(), 3, "some succeed, some fail and some are dropped");
}

#[test]
fn a_step_with_no_room_stops_a_new_request_before_any_work_but_not_a_follow_up() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let models = Models::random(&mut random);
        let (pipeline, calls) = (models.pipeline(), &models.0[0].calls);
        calls.lock().full = Some(random.usize(..models.0.len()));
        assert!(matches!(poll(&mut pipeline.infer(call_with(0))), Poll::Ready(Err(CallError::Step { .. }))));
        assert!(calls.lock().begun.is_empty() && pipeline.check_room().is_err(), "seed {seed}");

        assert!(poll(&mut pipeline.infer(Call { is_follow_up: true, ..call_with(0) })).is_pending());
        assert!(calls.lock().begun.values().all(|&(.., is_follow_up)| is_follow_up), "seed {seed}");
        calls.lock().full = None;
        assert!(pipeline.check_room().is_ok(), "seed {seed}");
    }
}
