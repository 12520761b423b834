//! Checks that no family of models refuses a request, whatever history the state machine produces.
//!
//! Each case is one thread whose steps go to a few simulated models in any order. Each simulated model enforces its
//! provider's rules (`rules.rs`) and replies as that provider does (`replies.rs`), so the signatures and ids in the
//! history really come from that model.

mod replies;
mod rules;
mod thread;

use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use self::thread::{SimulatedThread, ThreadEvent};
use crate::agent::{ModelConfig, ProviderKind};
use crate::core::protocol::{AssistantReply, ConversationTurn, ToolSpec};
use crate::fuzz::{check_property, seeded_rngs};
use crate::model::reply_draft::ReplyDraft;
use crate::model::request_body::SharedRequestHead;
use crate::model::target::TargetModel;
use crate::model::wire::WireCodec;
use crate::model::{ModelAttemptRequest, ReplyDelta, RequestBodyCache, anthropic, chat, responses};

#[derive(Clone, Copy, Debug, PartialEq)]
enum SimulatedFamily {
    /// A Claude that binds each thinking block to everything before it.
    Claude,
    /// A Claude with a budget for thinking, which requires each turn to begin with thinking.
    EarlierClaude,
    ClaudeByOpenRouter,
    Gemini,
    GeminiByOpenRouter,
    GeminiByArgo,
    Mistral,
    Gemma,
    /// A model whose name reveals no family, and whose chat template has every rule about roles and ids.
    StrictTemplate,
    DeepSeek,
    Kimi,
    GptChat,
    GptResponses,
}

/// Each family, with the provider and the model name through which it is reached.
const FAMILIES: [(SimulatedFamily, ProviderKind, &str); 13] = [
    (SimulatedFamily::Claude, ProviderKind::Bedrock, "us.anthropic.claude-opus-5-5"),
    (SimulatedFamily::EarlierClaude, ProviderKind::Anthropic, "claude-haiku-4-5"),
    (SimulatedFamily::ClaudeByOpenRouter, ProviderKind::OpenRouter, "anthropic/claude-sonnet-5.5"),
    (SimulatedFamily::Gemini, ProviderKind::Gemini, "gemini-3-pro"),
    (SimulatedFamily::GeminiByOpenRouter, ProviderKind::OpenRouter, "google/gemini-3-pro"),
    (SimulatedFamily::GeminiByArgo, ProviderKind::Argo, "gemini35flash"),
    (SimulatedFamily::Mistral, ProviderKind::Mistral, "magistral-medium-latest"),
    (SimulatedFamily::Gemma, ProviderKind::Ollama, "Gemma3:27b"),
    (SimulatedFamily::StrictTemplate, ProviderKind::OpenAi, "local"),
    (SimulatedFamily::DeepSeek, ProviderKind::DeepSeek, "deepseek-v4-flash"),
    (SimulatedFamily::Kimi, ProviderKind::OpenAi, "moonshotai/Kimi-K2-Thinking"),
    (SimulatedFamily::GptChat, ProviderKind::Azure, "gpt-5"),
    (SimulatedFamily::GptResponses, ProviderKind::OpenAiResponses, "gpt-5.6"),
];

impl SimulatedFamily {
    fn is_gemini(self) -> bool {
        matches!(self, Self::Gemini | Self::GeminiByOpenRouter | Self::GeminiByArgo)
    }

    fn codec(self) -> &'static dyn WireCodec {
        match self {
            Self::Claude | Self::EarlierClaude => &anthropic::MessagesCodec,
            Self::GptResponses => &responses::ResponsesCodec,
            _ => &chat::ChatCodec,
        }
    }
}

/// One model of a thread: a simulation of its server, and the state that Holdfast keeps to build requests for it.
struct SimulatedModel {
    family: SimulatedFamily,
    target: TargetModel,
    shared_head: SharedRequestHead,
    is_strict: bool,
    body_cache: RequestBodyCache,
    last_exchange: Option<PreviousExchange>,
}

#[derive(Clone, PartialEq)]
struct SimulatedPrompt {
    system: String,
    tools: Vec<ToolSpec>,
    turns: Vec<Arc<ConversationTurn>>,
    is_strict: bool,
}

/// A prompt with the reply added to its turns, and a word that appears only in that reply's reasoning.
struct PreviousExchange {
    prompt: SimulatedPrompt,
    thought: String,
}

impl SimulatedModel {
    fn new(family: SimulatedFamily, provider: ProviderKind, name: &str) -> Self {
        let mut config = ModelConfig { max_tokens: Some(4096), ..ModelConfig::new(provider, name) };
        if family == SimulatedFamily::EarlierClaude {
            config.extra_body.insert("thinking".into(), json!({"type": "enabled", "budget_tokens": 1024}));
        }
        Self {
            family,
            target: TargetModel {
                id: 0,
                config,
                host: "gateway.test".into(),
                maker: format!("{family:?}"),
                vision: true,
            },
            shared_head: SharedRequestHead::default(),
            is_strict: family == SimulatedFamily::StrictTemplate,
            body_cache: RequestBodyCache::default(),
            last_exchange: None,
        }
    }

    /// Sends the prompt and reads the reply. The error is the simulated server's refusal.
    fn ask(&mut self, prompt: &SimulatedPrompt, serial: usize, rng: &mut Rng) -> Result<AssistantReply, String> {
        let codec = self.family.codec();
        let is_strict = self.is_strict || prompt.is_strict;
        let write = |cache: &RequestBodyCache| {
            if is_strict {
                cache.set_strict();
            }
            let SimulatedPrompt { system, tools, turns, .. } = prompt;
            let request = ModelAttemptRequest { scope: &Default::default(), system, turns, tools, cache };
            cache.build_body(codec, &self.target, &self.shared_head, request.content())
        };
        let body = write(&self.body_cache);
        let sent = String::from_utf8(body.json).unwrap();
        if serial.is_multiple_of(4) {
            let fresh = String::from_utf8(write(&RequestBodyCache::default()).json).unwrap();
            assert_eq!(sent, fresh, "what was kept changed the request");
        }
        let request: Value = serde_json::from_str(&sent).unwrap();
        rules::check(self.family, &request, &sent)
            .map_err(|refusal| format!("{:?}: {refusal}\n{sent}", self.family))?;
        if let Some(last) = self.last_exchange.take().filter(|last| prompt.extends(&last.prompt)) {
            assert!(sent.contains(&last.thought), "valid reasoning, {}, is missing from {sent}", last.thought);
        }

        let simulated_reply = replies::SimulatedReply::new(self.family, &request, serial, rng);
        let mut on_delta = |_: ReplyDelta<'_>| {};
        let mut draft = ReplyDraft::new(&mut on_delta);
        draft.prefix = Some(body.prefix);
        let mut decoder = codec.decoder();
        for event in simulated_reply.events(&request) {
            assert!(decoder.read(&event.to_string(), &mut draft).is_ok(), "{event}");
        }
        let reply = draft.finish(&prompt.turns, Some(&self.target.maker)).ok().unwrap().reply;

        if let Some(thought) = simulated_reply.thought_that_must_return() {
            let mut prompt = prompt.clone();
            prompt.turns.push(Arc::new(ConversationTurn::Assistant(reply.clone())));
            self.last_exchange = Some(PreviousExchange { prompt, thought });
        }
        Ok(reply)
    }
}

impl SimulatedPrompt {
    fn extends(&self, earlier: &Self) -> bool {
        let same_head = self.system == earlier.system && self.tools == earlier.tools;
        same_head && self.is_strict == earlier.is_strict && self.turns.starts_with(&earlier.turns)
    }
}

/// Returns the number of requests that were accepted, or else the first refusal.
fn run(models: Vec<SimulatedModel>, events: &[ThreadEvent], rng: Rng) -> Result<usize, String> {
    let mut thread = SimulatedThread::new(models, rng);
    events.iter().try_for_each(|event| thread.apply_event(*event))?;
    Ok(thread.requests())
}

#[test]
fn no_family_refuses_a_history_that_the_machine_makes() {
    let families = prop::sample::subsequence(FAMILIES.to_vec(), 1..=3).prop_shuffle();
    let events = prop::collection::vec(prop::sample::select(ThreadEvent::weighted()), 10..40);
    check_property((families, events, seeded_rngs()), |(families, events, rng)| {
        let models =
            families.into_iter().map(|(family, provider, name)| SimulatedModel::new(family, provider, name)).collect();
        let requests = run(models, &events, rng).unwrap_or_else(|refusal| panic!("{refusal}"));
        (requests >= 5).then_some(())
    });
}

/// Shows that the rules can fail: a model refuses a request that was built for another model name or another provider.
#[test]
fn a_family_refuses_histories_that_were_not_shaped_for_it() {
    let cases = [
        (SimulatedFamily::Claude, "claude-haiku-4-5", "bound to a different conversation"),
        (SimulatedFamily::ClaudeByOpenRouter, "anthropic/claude-haiku-4.5", "bound to a different conversation"),
        (SimulatedFamily::ClaudeByOpenRouter, "hidden", "nothing is cached"),
        (SimulatedFamily::Gemini, "hidden", "unknown name in a schema"),
        (SimulatedFamily::Gemini, "gemini-2.5-pro", "missing a thought signature"),
        (SimulatedFamily::GeminiByOpenRouter, "gemini-3-pro", "missing a thought signature"),
        (SimulatedFamily::GeminiByArgo, "gemini35flash", "one call at a time"),
        (SimulatedFamily::GeminiByArgo, "gemini35flash", "content is null"),
        (SimulatedFamily::StrictTemplate, "hidden", "nine letters and digits"),
        (SimulatedFamily::Mistral, "magistral-medium-latest", "stream_options"),
        (SimulatedFamily::Gemma, "hidden", "roles must alternate"),
        (SimulatedFamily::DeepSeek, "hidden", "reasoning_content must be passed back"),
        (SimulatedFamily::Kimi, "hidden", "functions.NAME:NUMBER"),
    ];
    let pool = ThreadEvent::weighted();
    for (family, name, expected_text) in cases {
        let is_refused = |seed| {
            let mut rng = Rng::with_seed(seed);
            let events: Vec<_> = (0..60).map(|_| pool[rng.usize(..pool.len())]).collect();
            let disguised =
                SimulatedModel { is_strict: false, ..SimulatedModel::new(family, ProviderKind::OpenAi, name) };
            let other = SimulatedModel::new(SimulatedFamily::GptChat, ProviderKind::OpenAi, "gpt-5");
            run(vec![disguised, other], &events, rng).is_err_and(|refusal| refusal.contains(expected_text))
        };
        assert!((0..100).any(is_refused), "{family:?} as {name} never said: {expected_text}");
    }
}
