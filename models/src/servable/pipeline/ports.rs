//! Which of a model's tensors a step uses, and what the pipeline calls them.

use std::collections::BTreeMap;

use jitney_config::{ConfigError, PipelineConfig};
use jitney_tensor::{Signature, SignatureError, TensorSpec};

/// What a pipeline needs to know of a step's model at load.
pub(crate) struct StepModel<'a> {
    pub version: i64,
    /// The optional inputs are last.
    pub signature: &'a Signature,
    pub required_inputs: usize,
    /// The outputs that its `config.pbtxt` lists. If there are any, the others are used only where a step names them.
    pub listed_outputs: Vec<&'a str>,
    /// Whether Triton gives it a batch axis.
    pub is_batched: bool,
}

pub(super) struct Ports<'a> {
    pub inputs: Vec<Port<'a>>,
    pub outputs: Vec<Port<'a>>,
    pub is_batched: bool,
}

pub(super) struct Port<'a> {
    pub spec: &'a TensorSpec,
    /// The pipeline's name for it.
    pub wire: &'a str,
    pub is_optional: bool,
}

impl Port<'_> {
    pub fn on_wire(&self) -> TensorSpec {
        TensorSpec { name: self.wire.into(), ..self.spec.clone() }
    }
}

impl<'a> Ports<'a> {
    pub fn of_steps(config: &'a PipelineConfig, models: &[StepModel<'a>]) -> Result<Vec<Self>, ConfigError> {
        let of_step = |(at, model)| Self::of_step(config, at, model);
        let mut all = models.iter().enumerate().map(of_step).collect::<Result<Vec<_>, _>>()?;
        if config.is_ensemble {
            return Ok(all);
        }
        // An optional input gets a tensor of its name that is there anyway. It is no input of the pipeline otherwise,
        // since old graphs list every weight as one.
        let ports = all.iter().flat_map(|ports| ports.inputs.iter().chain(&ports.outputs));
        let wires: Vec<_> = ports.map(|port| port.wire).collect();
        for ((ports, model), step) in all.iter_mut().zip(models).zip(&config.steps) {
            for spec in &model.signature.inputs[model.required_inputs..] {
                let is_its_own_output = ports.outputs.iter().any(|port| port.wire == spec.name);
                if wires.contains(&&*spec.name) && !step.inputs.contains_key(&spec.name) && !is_its_own_output
                {
                    ports.inputs.push(Port { spec, wire: &spec.name, is_optional: true });
                }
            }
        }
        Ok(all)
    }

    fn of_step(config: &'a PipelineConfig, at: usize, model: &StepModel<'a>) -> Result<Self, ConfigError> {
        let (step, Signature { inputs, outputs }) = (&config.steps[at], model.signature);
        let error = |problem: String| step.origin.error(format_args!("{}: {problem}", describe(config, at)));
        for (role, renames, specs) in [("input", &step.inputs, inputs), ("output", &step.outputs, outputs)] {
            if let Some(name) = renames.keys().find(|name| specs.iter().all(|spec| spec.name != **name)) {
                let (unknown, key) = (SignatureError::unknown(role, name, specs), Self::key(config, role));
                return Err(error(format!("{unknown}, and `{key}` has the model's name first")));
            }
        }
        let wire = |renames: &'a BTreeMap<String, String>, spec: &'a TensorSpec, is_used_anyway: bool| {
            let own_name = (is_used_anyway && !config.is_ensemble).then_some(&spec.name);
            renames.get(&spec.name).or(own_name).map(String::as_str)
        };

        let mut ports = Self { inputs: Vec::new(), outputs: Vec::new(), is_batched: model.is_batched };
        for (index, spec) in inputs.iter().enumerate() {
            let is_optional = index >= model.required_inputs;
            match wire(&step.inputs, spec, !is_optional) {
                Some(wire) => ports.inputs.push(Port { spec, wire, is_optional }),
                None if is_optional => {}
                None => return Err(error(format!("its `input_map` leaves out the model's input {spec}"))),
            }
        }
        for spec in outputs {
            let is_shown = model.listed_outputs.is_empty() || model.listed_outputs.contains(&&*spec.name);
            let port = |wire| Port { spec, wire, is_optional: false };
            ports.outputs.extend(wire(&step.outputs, spec, is_shown).map(port));
        }
        Ok(ports)
    }

    /// The key that renames a step's tensors in this `role`.
    pub fn key(config: &PipelineConfig, role: &str) -> String {
        if config.is_ensemble { format!("{role}_map") } else { format!("{role}s") }
    }
}

/// Names the step at this position for a message.
pub(crate) fn describe(config: &PipelineConfig, at: usize) -> String {
    format!("step {} (`{}`)", at + 1, config.steps[at].model)
}
