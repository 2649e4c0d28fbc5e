//! Tries each rewrite on the program that the earlier ones left.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use jitney_engine::{Device, Fault, Precision, Program, Reading, Rewrite, Session, Trusted};
use jitney_tensor::{Tensor, TensorSpec};

use super::{
    budget::{Budget, timed},
    contest::Contest,
    guard::Guard,
    inputs::InputMaker,
    proof::Proof,
    race::Goal,
    report::{Gain, Outcome, Reason, Rewrites, one_line},
};
use crate::{
    binding::{Binding, Shortcut},
    probe::Probed,
};

/// A race holds two programs in memory at once, so larger ones are rewritten only if `precision` asks for it.
const MOST_BYTES: u64 = 1 << 30;
const SHORTCUT: Rewrite = Rewrite { name: "shortcut", precision: Precision::Exact, trusted: Trusted::Always };
const INT8: &str = "int8";

pub(crate) struct Rewriter<'a> {
    pub precision: Precision,
    /// What the usual callers read, if that may be less than everything.
    pub shortcut: Option<Shortcut>,
    /// For each input, the scalar that padding holds.
    pub pad_values: &'a [Tensor],
    /// The most rows that will run at once.
    pub batch_size: usize,
    /// Those of the workers' session.
    pub threads: usize,
    /// Those of the session for lone callers, if the model is to have one.
    pub lone_caller_threads: &'a dyn Fn(&Probed) -> Option<usize>,
    /// How long the first session took to open.
    pub open_time: Duration,
    pub deadline: Instant,
}

/// The best program so far, as what later steps of the load open their sessions from.
#[derive(Clone)]
struct Best {
    program: Arc<dyn Program>,
    guard: Option<Guard>,
    /// The session for lone callers, with its threads, if a race has opened it.
    lone: Option<(usize, Arc<dyn Session>)>,
}

impl Program for Best {
    fn open(&self, device: Device, threads: usize) -> Result<Arc<dyn Session>, Fault> {
        match &self.lone {
            Some((own, session)) if *own == threads => Ok(session.clone()),
            _ => Ok(Guard::around(self.guard.as_ref(), self.program.open(device, threads)?)),
        }
    }

    fn size(&self) -> u64 {
        self.program.size()
    }
}

impl Rewriter<'_> {
    /// Gives `probed` the winners' program and session. Its verdict stays the original's.
    pub fn run(&self, probed: &mut Probed) -> Rewrites {
        let mut report = Rewrites::default();
        let mut best = Best { program: probed.program.clone(), guard: None, lone: None };
        let (is_on_gpu, is_large) = (probed.binding.is_on_gpu(), best.size() > MOST_BYTES);
        if is_on_gpu {
            report.skipped = Some("it runs on a GPU".into());
        } else if is_large && self.precision == Precision::Exact {
            report.skipped = Some("trying a rewrite would hold over 1 GiB of weights twice".into());
        }
        for rewrite in self.offers(&*best.program).into_iter().filter(|_| report.skipped.is_none()) {
            let mut outcome = Outcome::left_out(rewrite.name, rewrite.precision, "it failed unexpectedly");
            let attempt = || {
                if let Err(reason) = (Budget { deadline: self.deadline }).check(Duration::ZERO) {
                    return Some(Err(reason));
                }
                let program = self.build(rewrite, &*best.program, &probed.binding)?;
                Some(self.try_variant(rewrite, program, &mut best, probed, &mut outcome))
            };
            match catch_unwind(AssertUnwindSafe(attempt)) {
                Ok(None) => continue,
                Ok(Some(result)) => outcome.result = result,
                // The panic hook has logged it.
                Err(_) => {}
            }
            report.tried.push(outcome);
        }
        if self.precision == Precision::Int8 && report.tried.iter().all(|it| it.precision == Precision::Exact)
        {
            let reason =
                if is_on_gpu { "that is only for CPUs" } else { "it has no product that can be quantised" };
            report.tried.push(Outcome::left_out(INT8, Precision::Int8, reason));
        }
        probed.program = Arc::new(best);
        report
    }

    /// The shortcut comes before int8, whose operators it cannot see through. Rewrites that need a fallback come
    /// last, so that both of their sessions have one precision, and no caller's answer depends on which one ran.
    fn offers(&self, program: &dyn Program) -> Vec<Rewrite> {
        let mut offers: Vec<_> = program.variants().into_iter().map(|variant| variant.rewrite).collect();
        offers.retain(|rewrite| [Precision::Exact, self.precision].contains(&rewrite.precision));
        offers.extend(self.shortcut.as_ref().map(|_| SHORTCUT));
        offers.sort_by_key(|it| (it.trusted != Trusted::Always, it.precision != Precision::Exact));
        offers
    }

    fn build(&self, rewrite: Rewrite, program: &dyn Program, binding: &Binding) -> Option<Arc<dyn Program>> {
        if rewrite == SHORTCUT {
            let shortcut = self.shortcut.as_ref()?;
            let outputs =
                shortcut.outputs.iter().map(|&at| binding.signature().outputs[at].name.clone()).collect();
            return program
                .with_shortcut(&Reading { outputs, first_token: shortcut.first_token_of.is_some() });
        }
        (program.variants().into_iter().find(|variant| variant.rewrite == rewrite)?.build)()
    }

    /// Proves and races a variant. If it wins, it becomes the `best`, and the binding is on its session.
    fn try_variant(
        &self,
        rewrite: Rewrite,
        program: Arc<dyn Program>,
        best: &mut Best,
        probed: &mut Probed,
        outcome: &mut Outcome,
    ) -> Result<Gain, Reason> {
        let Rewrite { precision, trusted, .. } = rewrite;
        let (incumbent, budget) = (&probed.binding, Budget { deadline: self.deadline });
        let example =
            probed.example.as_ref().map_err(|_| "the model refused made-up inputs; give `sample_inputs`")?;
        let maker =
            &InputMaker::new(incumbent, example, self.pad_values).map_err(|error| error.to_string())?;
        let mut next = Best { program, guard: guard_for(trusted, best, incumbent), lone: None };

        budget.check(self.open_time)?;
        let (session, open_time) = timed(|| open(&next, self.threads));
        let variant = &bind(incumbent, session?, self.shortcut.clone().filter(|_| rewrite == SHORTCUT))?;
        outcome.difference = Proof { incumbent, variant, maker, precision, trusted, budget }.run()?;
        outcome.is_proved = true;

        let most_rows = if incumbent.layout.is_some() { self.batch_size.max(1) } else { 1 };
        let contest = Contest { maker, budget, most_rows, takes_shortcut: true };
        let (sides, (batch, length)) = ([incumbent, variant], contest.full_batch(incumbent)?);
        let finish = contest.race(Goal::Faster, sides, &batch)?;
        if !finish.has_met_goal {
            return Err(format!("it is not clearly faster on this machine ({:.2}×)", finish.gain));
        }
        let mut lone_caller = contest.check_pace(sides, &contest.rows(1, None)?, "on one short row")?;
        let row = contest.rows(1, length)?;
        if variant.shortcut.is_some() {
            Contest { takes_shortcut: false, ..contest }.check_pace(
                sides,
                &row,
                "for callers that read every output",
            )?;
        }

        if let Some(threads) = (self.lone_caller_threads)(probed) {
            // The load needs one such session anyway, so this one does not wait for the budget.
            let old = open(best, threads)?;
            best.lone = Some((threads, old.clone()));
            let race_lone = || {
                budget.check(open_time)?;
                let new = open(&next, threads)?;
                let sides = [&incumbent.on(old.clone()), &variant.on(new.clone())];
                contest.check_pace(sides, &row, "for a lone caller").map(|gain| (new, gain))
            };
            // Where either session gives the same answers to the same inputs, lone callers may keep the old one.
            let (session, gain) = match race_lone() {
                Err(_) if precision == Precision::Exact && rewrite != SHORTCUT => (old, 1.0),
                result => result?,
            };
            (next.lone, lone_caller) = (Some((threads, session)), gain);
        }
        (*best, probed.program, probed.binding) = (next.clone(), next.program, variant.clone());
        Ok(Gain { batch: finish.gain, lone_caller })
    }
}

/// A variant of a guarded program is guarded too, with the same fallback.
fn guard_for(trusted: Trusted, best: &Best, incumbent: &Binding) -> Option<Guard> {
    match (trusted, best.guard.clone()) {
        (Trusted::Always, guard) => guard,
        (Trusted::UpTo(limit), Some(guard)) => Some(Guard { limit: limit.min(guard.limit), ..guard }),
        (Trusted::UpTo(limit), None) => Some(Guard { limit, fallback: incumbent.session().clone() }),
    }
}

fn open(program: &Best, threads: usize) -> Result<Arc<dyn Session>, Reason> {
    program
        .open(Device::Cpu, threads)
        .map_err(|fault| format!("the runtime refused it ({})", one_line(&fault)))
}

/// Puts the `incumbent`'s binding on a variant's session, which has one more input if it adds a `shortcut`.
fn bind(
    incumbent: &Binding,
    session: Arc<dyn Session>,
    shortcut: Option<Shortcut>,
) -> Result<Binding, Reason> {
    let tensors = |session: &dyn Session, added: usize| {
        let (signature, optional) = (session.signature(), session.optional_inputs());
        let all =
            [&signature.inputs[..], &optional[..optional.len().saturating_sub(added)], &signature.outputs];
        all.map(|specs| {
            Vec::from_iter(specs.iter().map(|TensorSpec { name, datatype, .. }| (name.clone(), *datatype)))
        })
    };
    if tensors(&*session, shortcut.iter().count()) != tensors(&**incumbent.session(), 0) {
        return Err("it changes the model's inputs or outputs".into());
    }
    let binding = incumbent.on(session);
    Ok(shortcut.into_iter().fold(binding, Binding::with_shortcut))
}
