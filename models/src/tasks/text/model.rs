//! What is settled at load about a model that takes text.

use jitney_config::{Pooling, TextConfig};
use jitney_protocol::{
    labels::{Activation, Labels},
    text::{Prompt, tokens::Token},
};
use jitney_tensor::{Signature, Tensor};

use super::{
    choice::{Chosen, ChosenBy, NoText},
    files::{self, CHAT_TEMPLATE, Files, TOKENIZER_CONFIG},
    head::{Head, Sample},
    inputs::Inputs,
    prompts::Prompts,
    tokenizer::{Tokenizer, Tokens},
};
use crate::{
    artifact::Companions,
    binding::{Caller, Shortcut},
    tasks::task::Task,
};

/// The longest text that is served when nothing gives the maximum length. Most encoders have this many positions.
const USUAL_MAX_LENGTH: usize = 512;
/// The same, for a mirror whose source cannot be read. Sources often cut texts far shorter than their mirrors do.
const SHORTEST_MAX_LENGTH: usize = 64;
/// The number of tokens in the trial run that shows which outputs have a vector for each token.
const SAMPLE_LENGTH: usize = 5;

pub struct TextModel {
    pub(super) tokenizer: Tokenizer,
    pub(super) inputs: Inputs,
    pub(super) head: Head,
    pub(super) prompts: Prompts,
    pub(super) pools_the_prompt: bool,
    pub(super) normalises: bool,
    /// The number of values in an embedding, unless the request gives its own `dimensions`.
    pub(super) dimensions: usize,
    pub(super) token_ids: Option<bool>,
    /// The most tokens that run.
    pub longest: usize,
    /// `None` if neither the files nor the settings say where a text is cut. A longer one is then refused.
    pub max_length: Option<Chosen<usize>>,
    pub truncates: bool,
    mirror_of: Option<String>,
}

/// What loading a text model needs from the model: its signature, whether it is on a GPU, and a way to run it.
pub(crate) struct Runnable<'a> {
    pub signature: &'a Signature,
    pub is_on_gpu: bool,
    pub run: &'a Run<'a>,
}

/// Takes the required inputs, in order.
type Run<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>, String> + 'a;

impl TextModel {
    pub(crate) fn load(
        config: &TextConfig,
        companions: &Companions,
        model: &Runnable<'_>,
    ) -> Result<Self, NoText> {
        if !config.text_api {
            return Err(NoText::NotATextModel("`text_api` is false".into()));
        }
        Inputs::ids(&model.signature.inputs)?;
        let files = Files::read(companions, config)?;
        files.steps.check()?;
        let tokenizer = Tokenizer::new(&files)?;
        let inputs = Inputs::new(&model.signature.inputs, &files, &tokenizer)?;

        let length = inputs.padded_length.unwrap_or(SAMPLE_LENGTH);
        let outputs = model.run_text(&inputs, &tokenizer.sample(length));
        let outputs =
            &outputs.map_err(|error| NoText::Refused(format!("it fails on token ids alone ({error})")))?;
        let (specs, vocabulary_size) = (&model.signature.outputs, tokenizer.vocabulary_size as usize);
        let head = Head::choose(&Sample { specs, outputs, length, vocabulary_size, files: &files }, config)?;
        if head.task == Task::Rerank {
            check_cross_encoder(&files, companions)?;
        }

        let max_length = choose_max_length(config, &files, &inputs);
        let unstated = match files.is_source_unknown {
            true => SHORTEST_MAX_LENGTH.min(inputs.padded_length.unwrap_or(usize::MAX)),
            false => inputs.padded_length.or(tokenizer.stored_max_length).unwrap_or(USUAL_MAX_LENGTH),
        };
        let shortened = files.steps.sentence["truncate_dim"].as_u64();
        let shortened = shortened.filter(|&dimensions| dimensions > 0 && head.task == Task::Embed);
        let text = Self {
            prompts: Prompts::new(&files.steps, config)?,
            pools_the_prompt: files.steps.pooling["include_prompt"] != false,
            normalises: head.task == Task::Embed && files.steps.normalises(),
            dimensions: head.width().min(shortened.map_or(usize::MAX, |dimensions| dimensions as usize)),
            token_ids: config.token_ids,
            longest: max_length.map_or(unstated, |it| it.value),
            max_length,
            truncates: config.truncate,
            mirror_of: files.mirror_of.clone(),
            tokenizer,
            inputs,
            head,
        };
        text.check_longest(&files, model).map(|()| text)
    }

    fn check_longest(&self, files: &Files, model: &Runnable<'_>) -> Result<(), NoText> {
        let length = self.longest;
        let least = self.tokenizer.special_tokens(if self.task() == Task::Embed { 1 } else { 2 }) + 2;
        // A lookup that is out of range need not fail on a GPU, so a run shows nothing there.
        let most = self.inputs.padded_length.or(files.positions().filter(|_| model.is_on_gpu));
        let problem = match most {
            _ if length < least => Some(format!("it needs at least {least}")),
            Some(most) => (length > most).then(|| format!("it has room for {most}")),
            // A long run is costly, so a length that the files give is not tried.
            None if files.max_length().is_some_and(|own| length <= own.value) => None,
            None => model.run_text(&self.inputs, &self.tokenizer.sample(length)).err(),
        };
        let Some(problem) = problem else { return Ok(()) };
        let problem = format!("it cannot take {length} tokens ({problem}); set `max_length` to what it can");
        let is_set = self.max_length.is_some_and(|it| it.by == ChosenBy::Setting);
        Err(if is_set { NoText::Broken(problem) } else { NoText::Refused(problem) })
    }

    pub fn task(&self) -> Task {
        self.head.task
    }

    /// `None` if it cannot classify.
    pub fn labels(&self) -> Option<&Labels> {
        self.head.labels.as_ref()
    }

    /// The type of the output that it reads, as PyTorch names it.
    pub fn dtype(&self) -> String {
        self.head.datatype.to_string().to_lowercase().replace("fp", "float").replace("bf", "bfloat")
    }

    /// Whether an output has each token's vector.
    pub fn has_token_vectors(&self) -> bool {
        self.head.token_width().is_some()
    }

    /// All the tokens of a `text` and its prompt. It must not be called on an async thread.
    pub fn tokenize(
        &self,
        text: &str,
        prompt: Option<&Prompt>,
        is_framed: bool,
    ) -> Result<Vec<Token>, String> {
        self.tokenizer.describe(&format!("{}{text}", self.prompts.choose(prompt)?), is_framed)
    }

    /// The text of these tokens. It must not be called on an async thread.
    pub fn detokenize(&self, ids: &[u32], skips_special_tokens: bool) -> Result<String, String> {
        self.tokenizer.text_of(ids, skips_special_tokens)
    }

    /// What it reads of the model's outputs.
    pub(crate) fn shortcut(&self) -> Shortcut {
        // Where a prompt is left out of the pooling, the token that counts is the one after it.
        let is_first = self.pools_the_prompt && self.pooling().is_some_and(|it| it.value == Pooling::Cls);
        let first_token_of = is_first.then(|| self.inputs.position_of_ids());
        Shortcut { caller: Caller::Task, outputs: vec![self.head.position()], first_token_of }
    }

    /// `None` unless the tokens' vectors are pooled in exactly one way.
    pub fn pooling(&self) -> Option<Chosen<Pooling>> {
        let Chosen { value: modes, by } = self.head.pooling.as_ref()?;
        (modes.len() == 1).then(|| by.chose(modes[0]))
    }

    /// What was chosen, in a sentence that follows the model's name.
    pub fn summary(&self) -> String {
        let Self { head, dimensions, longest, .. } = self;
        let mut sentence = match (head.task, &head.labels, &head.pooling) {
            (Task::Classify, Some(Labels { names, activation }), _) => {
                let scores = match activation {
                    Activation::Softmax => "the softmax of its output",
                    Activation::Sigmoid => "the sigmoid of its output",
                    Activation::None => "its output",
                };
                format!("classifies text into {} labels by {scores} `{}`", names.len(), head.name)
            }
            (Task::Rerank, ..) => format!("reranks texts by its output `{}`", head.name),
            (.., None) => {
                format!("embeds text in {dimensions} dimensions with its output `{}`", head.name)
            }
            (.., Some(Chosen { value, by })) => {
                let modes = Vec::from_iter(value.iter().map(|mode| mode.name())).join(" and ");
                format!("embeds text in {dimensions} dimensions by {modes} pooling (from {by})")
            }
        };
        if self.normalises {
            sentence += ", normalised";
        }
        if !self.prompts.default.is_empty() {
            sentence += &format!(", after {:?}", self.prompts.default);
        }
        let verb = if self.truncates && self.max_length.is_some() { "truncates" } else { "refuses" };
        let source =
            self.max_length.map_or("until `max_length` is set".into(), |it| format!("from {}", it.by));
        sentence += &format!(", and {verb} what is over {longest} tokens ({source}).");
        if let Some(source) = &self.mirror_of {
            sentence += &format!(" It mirrors {source}, whose files were read.");
        }
        sentence
    }
}

impl Runnable<'_> {
    fn run_text(&self, inputs: &Inputs, tokens: &Tokens) -> Result<Vec<Tensor>, String> {
        let named = inputs.fill(tokens);
        (self.run)(&Vec::from_iter(named.into_iter().map(|(_, tensor)| tensor)))
    }
}

/// Ignores the files' maximum length if the graph's fixed length is shorter. Truncating there would drop tokens that
/// the model's own library keeps, so the user must ask for it with `max_length`.
fn choose_max_length(config: &TextConfig, files: &Files, inputs: &Inputs) -> Option<Chosen<usize>> {
    let own = match (files.trained_length(), files.max_length()) {
        (Some(trained), own) if own.is_none_or(|own| own.value > trained) => {
            Some(ChosenBy::Model("the model's family").chose(trained))
        }
        (_, own) => own.filter(|own| inputs.padded_length.is_none_or(|room| own.value <= room)),
    };
    config
        .max_length
        .map(|length| ChosenBy::Setting.chose(length))
        .or(own.filter(|_| !files.is_source_unknown))
}

fn check_cross_encoder(files: &Files, companions: &Companions) -> Result<(), NoText> {
    files.check_activation()?;
    // Unless its saved steps say otherwise, `sentence-transformers` puts each pair through the template.
    let is_a_decoder = files.size(&["num_key_value_heads"]).is_some();
    let has_template = !files.tokenizer_config["chat_template"].is_null()
        || (is_a_decoder && files::read(companions, CHAT_TEMPLATE)?.is_some());
    match has_template && files.steps.modules.is_null() {
        true => Err(NoText::unsupported(TOKENIZER_CONFIG, "a chat template for its pairs")),
        false => Ok(()),
    }
}
