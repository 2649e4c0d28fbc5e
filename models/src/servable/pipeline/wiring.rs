//! Joins a pipeline's steps by their tensors' names, and finds every mistake that their signatures can show.
//!
//! # Invariants
//! - Each tensor comes from the caller or from exactly one step, and fits every step that takes it.
//! - No step waits for itself, and some output needs each step.

use jitney_config::{ConfigError, Declared, DeclaredTensor, MOST_STEPS, Origin, PipelineConfig};
use jitney_tensor::{Dim, Signature, TensorSpec};

use super::{
    fit::{End, Fit},
    ports::{Port, Ports, StepModel, describe},
    steps::{Steps, find_cycle},
};

pub(super) struct Wiring {
    pub steps: Vec<Step>,
    /// The pipeline's inputs come first, in the signature's order.
    pub wires: Vec<Wire>,
    /// In the signature's order.
    pub outputs: Vec<Output>,
    /// Before any `reshape`. The optional inputs are last.
    pub signature: Signature,
    pub required_inputs: usize,
}

/// One of the pipeline's tensors.
pub(super) struct Wire {
    /// It has the pipeline's name for the tensor.
    pub spec: TensorSpec,
    /// `None` for the caller.
    pub maker: Option<usize>,
    pub takers: Steps,
}

pub(super) struct Step {
    pub inputs: Vec<Link>,
    pub outputs: Vec<Link>,
    /// The steps that make its inputs.
    pub after: Steps,
}

/// Joins a wire to a model's tensor of this name.
pub(super) struct Link {
    pub name: String,
    pub wire: usize,
    pub fit: Fit,
}

pub(super) struct Output {
    pub wire: usize,
    pub fit: Fit,
    /// Every step that must run to make it.
    pub needs: Steps,
}

impl Wiring {
    /// `models` has each step's.
    pub fn new(
        config: &PipelineConfig,
        declared: &Declared,
        models: &[StepModel<'_>],
    ) -> Result<Self, ConfigError> {
        assert!(models.len() <= MOST_STEPS, "a set of steps has a bit for each");
        let ports = Ports::of_steps(config, models)?;
        let mut builder = Builder { config, declared, ports: &ports, wires: Vec::new() };
        let required_inputs = builder.add_inputs()?;
        let inputs = builder.wires.iter().map(|wire| wire.spec.clone()).collect();
        let output_names = builder.output_names()?;
        let made = builder.add_made(&output_names)?;
        let steps =
            (0..).zip(made).map(|(at, made)| builder.link(at, made)).collect::<Result<Vec<_>, _>>()?;
        builder.check_cycles(&steps)?;

        let outputs = output_names.iter().map(|&(name, origin)| builder.output(name, origin, &steps));
        let (outputs, specs): (Vec<_>, _) = outputs.collect::<Result<_, _>>()?;
        let needed = outputs.iter().fold(Steps::NONE, |needed, output| needed.and(output.needs));
        if let Some(idle) = (0..steps.len()).find(|&at| !needed.has(at)) {
            return Err(
                builder.error(idle, "makes nothing that an output needs; remove it, or add its output")
            );
        }
        let signature = Signature { inputs, outputs: specs };
        Ok(Self { steps, wires: builder.wires, outputs, signature, required_inputs })
    }
}

struct Builder<'a> {
    config: &'a PipelineConfig,
    declared: &'a Declared,
    ports: &'a [Ports<'a>],
    wires: Vec<Wire>,
}

impl<'a> Builder<'a> {
    fn error(&self, step: usize, problem: impl std::fmt::Display) -> ConfigError {
        self.config.steps[step].origin.error(format_args!("{} {problem}", describe(self.config, step)))
    }

    fn taken(&self) -> impl Iterator<Item = (usize, &'a Port<'a>)> + use<'a> {
        self.ports.iter().enumerate().flat_map(|(at, ports)| ports.inputs.iter().map(move |port| (at, port)))
    }

    fn made(&self) -> impl Iterator<Item = &'a Port<'a>> + use<'a> {
        self.ports.iter().flat_map(|ports| &ports.outputs)
    }

    fn wire(&self, name: &str) -> Option<usize> {
        self.wires.iter().position(|wire| wire.spec.name == name)
    }

    /// Adds the tensors that no step makes, and returns how many of them callers must send.
    fn add_inputs(&mut self) -> Result<usize, ConfigError> {
        let is_made = |name: &str| self.made().any(|port| port.wire == name);
        let mut inputs: Vec<(TensorSpec, bool)> = Vec::new();
        let in_file = self.declared.file.iter().flat_map(|file| &file.input);
        for (tensor @ DeclaredTensor { name, origin, .. }, in_file) in
            self.declared.inputs.iter().zip(in_file)
        {
            let Some((_, port)) = self.taken().find(|(_, port)| port.wire == name) else {
                return Err(origin.error(format_args!("no step takes the input `{name}`")));
            };
            if is_made(name) {
                return Err(origin.error(format_args!("`{name}` is an input, but a step makes it too")));
            }
            inputs.push((self.as_declared(tensor, port.spec), in_file.optional));
        }
        for (at, port) in self.taken().filter(|(_, port)| !is_made(port.wire)) {
            match inputs.iter_mut().find(|(spec, _)| spec.name == port.wire) {
                Some(_) if !self.declared.inputs.is_empty() => {}
                Some((spec, is_optional)) => {
                    narrow(spec, port.spec);
                    *is_optional &= port.is_optional;
                }
                None if self.declared.inputs.is_empty() => inputs.push((port.on_wire(), port.is_optional)),
                None => {
                    let name = port.wire;
                    return Err(self
                        .error(at, format_args!("takes `{name}`, which is no input, and no step makes it")));
                }
            }
        }
        inputs.sort_by_key(|&(_, is_optional)| is_optional);
        let required = inputs.partition_point(|&(_, is_optional)| !is_optional);
        self.wires.extend(inputs.into_iter().map(|(spec, _)| Wire {
            spec,
            maker: None,
            takers: Steps::NONE,
        }));
        Ok(required)
    }

    /// What a `config.pbtxt` says of a tensor. What it leaves out is the step's `own`.
    fn as_declared(&self, tensor: &DeclaredTensor, own: &TensorSpec) -> TensorSpec {
        let (name, datatype) = (tensor.name.clone(), tensor.datatype.unwrap_or(own.datatype));
        if tensor.dims.is_empty() {
            return TensorSpec { name, datatype, shape: own.shape.clone() };
        }
        let is_batched = self.declared.file.as_ref().is_some_and(|file| file.max_batch_size() > 0);
        let batch_axis: &[i64] = if is_batched { &[-1] } else { &[] };
        let dims = tensor.reshape.as_ref().unwrap_or(&tensor.dims);
        TensorSpec::from_wire(name, datatype, &[batch_axis, dims].concat())
    }

    fn output_names(&self) -> Result<Vec<(&'a str, &'a Origin)>, ConfigError> {
        let origin = &self.config.origin;
        let declared = self.declared.outputs.iter().map(|tensor| (tensor.name.as_str(), &tensor.origin));
        let listed = self.config.outputs.iter().map(|name| (name.as_str(), origin));
        let mut names: Vec<_> = declared.chain(listed).collect();
        for (at, (name, origin)) in names.iter().enumerate() {
            if names[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(origin.error(format_args!("output `{name}` is listed twice")));
            }
        }
        if names.is_empty() {
            let left_over = self.made().filter(|made| self.taken().all(|(_, port)| port.wire != made.wire));
            names.extend(left_over.map(|port| (port.wire, origin)));
        }
        Ok(names)
    }

    /// Adds the tensors that steps make, apart from those that nothing uses. Returns each step's.
    fn add_made(&mut self, outputs: &[(&str, &Origin)]) -> Result<Vec<Vec<Link>>, ConfigError> {
        let mut all = Vec::new();
        for (at, ports) in self.ports.iter().enumerate() {
            let mut links = Vec::new();
            for port @ &Port { wire: name, .. } in &ports.outputs {
                let is_output = outputs.iter().any(|(output, _)| *output == name);
                if !is_output && self.taken().all(|(_, taken)| taken.wire != name) {
                    continue;
                }
                if let Some(other) = self.wire(name).and_then(|wire| self.wires[wire].maker) {
                    let (other, key) = (describe(self.config, other), Ports::key(self.config, "output"));
                    return Err(self.error(
                        at,
                        format_args!("makes `{name}`, and so does {other}; rename one in `{key}`"),
                    ));
                }
                links.push(Link { name: port.spec.name.clone(), wire: self.wires.len(), fit: Fit::AsItIs });
                self.wires.push(Wire { spec: port.on_wire(), maker: Some(at), takers: Steps::NONE });
            }
            all.push(links);
        }
        Ok(all)
    }

    fn link(&mut self, at: usize, outputs: Vec<Link>) -> Result<Step, ConfigError> {
        let mut step = Step { inputs: Vec::new(), outputs, after: Steps::NONE };
        for port in &self.ports[at].inputs {
            let wire = self.wire(port.wire).expect("what no step makes is an input");
            let Some(fit) = self.fit(wire, End { spec: port.spec, is_batched: self.ports[at].is_batched })
            else {
                return Err(self.error(at, format_args!("takes {}, but {}", port.spec, self.source_of(wire))));
            };
            step.inputs.push(Link { name: port.spec.name.clone(), wire, fit });
            step.after = self.wires[wire].maker.into_iter().fold(step.after, Steps::with);
            self.wires[wire].takers = self.wires[wire].takers.with(at);
        }
        Ok(step)
    }

    fn fit(&self, wire: usize, taken: End<'_>) -> Option<Fit> {
        let Wire { spec, maker, .. } = &self.wires[wire];
        let is_batched = maker.is_some_and(|at| self.ports[at].is_batched);
        Fit::between(End { spec, is_batched }, taken, self.config.is_ensemble)
    }

    /// A clause that says what is on a wire, and who decided that.
    fn source_of(&self, wire: usize) -> String {
        let Wire { spec, maker, .. } = &self.wires[wire];
        match (maker, self.taken().find(|(_, port)| port.wire == spec.name)) {
            (Some(maker), _) => format!("{} gives {spec}", describe(self.config, *maker)),
            (None, Some((first, _))) if self.declared.inputs.is_empty() => {
                format!("{} takes {spec} from the caller", describe(self.config, first))
            }
            (None, _) => format!("the input is {spec}"),
        }
    }

    fn check_cycles(&self, steps: &[Step]) -> Result<(), ConfigError> {
        let Some(cycle) = find_cycle(&steps.iter().map(|step| step.after).collect::<Vec<_>>()) else {
            return Ok(());
        };
        let clause = |(&taker, &maker): (&usize, &usize)| {
            let mut wires = steps[taker].inputs.iter().map(|link| &self.wires[link.wire]);
            let wire = wires.find(|wire| wire.maker == Some(maker)).expect("it waits for one of its inputs");
            let maker = if taker == maker { "itself".into() } else { describe(self.config, maker) };
            format!("takes `{}` from {maker}", wire.spec.name)
        };
        let clauses: Vec<_> = cycle.iter().zip(cycle.iter().cycle().skip(1)).map(clause).collect();
        let (clauses, key) = (clauses.join(", which "), Ports::key(self.config, "output"));
        Err(self
            .error(cycle[0], format_args!("{clauses}, so it could never start; rename a tensor in `{key}`")))
    }

    fn output(
        &self,
        name: &str,
        origin: &Origin,
        steps: &[Step],
    ) -> Result<(Output, TensorSpec), ConfigError> {
        let Some(wire) = self.wire(name) else {
            let made: Vec<_> = self.made().map(|port| format!("`{}`", port.wire)).collect();
            return Err(origin
                .error(format_args!("no step makes the output `{name}`; they make {}", made.join(", "))));
        };
        let Wire { spec: given, maker, .. } = &self.wires[wire];
        let declared = self.declared.outputs.iter().find(|tensor| tensor.name == name);
        let spec = declared.map_or_else(|| given.clone(), |tensor| self.as_declared(tensor, given));
        let Some(fit) = self.fit(wire, End { spec: &spec, is_batched: false }) else {
            return Err(origin.error(format_args!("the output is {spec}, but {}", self.source_of(wire))));
        };
        let mut needs = maker.iter().copied().fold(Steps::NONE, Steps::with);
        for _ in steps {
            needs = needs.iter().fold(needs, |needs, at| needs.and(steps[at].after));
        }
        Ok((Output { wire, fit, needs }, spec))
    }
}

/// Fixes the sizes that are free in `spec` and fixed in `other`, so that callers see what every step needs.
fn narrow(spec: &mut TensorSpec, other: &TensorSpec) {
    match (&mut spec.shape, &other.shape) {
        (Some(dims), Some(others)) if dims.len() == others.len() => {
            for (dim, other) in dims.iter_mut().zip(others) {
                if let (Dim::Free(_), Dim::Fixed(_)) = (&dim, other) {
                    *dim = other.clone();
                }
            }
        }
        (unknown @ None, _) => unknown.clone_from(&other.shape),
        _ => {}
    }
}
