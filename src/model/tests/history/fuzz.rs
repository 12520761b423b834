//! Whatever history the machine makes, no family of models refuses the request that carries it.
//!
//! A case is one thread whose steps go to a few stand-ins in any order. Each stand-in enforces its provider's rules
//! (`rules.rs`) and answers in that provider's manner (`replies.rs`), so signatures and ids are really its own.

mod replies;
mod rules;
mod thread;

use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use self::thread::{Happening, Thread};
use crate::agent::{ModelConfig, Provider};
use crate::core::protocol::{Reply, ToolSpec, Turn};
use crate::fuzz::{check, dice};
use crate::model::body::LastHead;
use crate::model::draft::Draft;
use crate::model::wire::{Target, Wire};
use crate::model::{Delta, Encodings, Request, anthropic, chat, responses};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    /// Binds each thinking block to all that came before it.
    Claude,
    /// Has a budget for thinking, and so demands that a turn begins with it.
    EarlierClaude,
    ClaudeByOpenRouter,
    Gemini,
    GeminiByOpenRouter,
    GeminiByArgo,
    Mistral,
    Gemma,
    /// Has a name that says nothing, and a chat template with every rule about roles and ids.
    StrictTemplate,
    DeepSeek,
    Kimi,
    GptChat,
    GptResponses,
}

/// Each family with a provider and a name that it is reached by.
const FAMILIES: [(Family, Provider, &str); 13] = [
    (Family::Claude, Provider::Bedrock, "us.anthropic.claude-opus-5-5"),
    (Family::EarlierClaude, Provider::Anthropic, "claude-haiku-4-5"),
    (Family::ClaudeByOpenRouter, Provider::OpenRouter, "anthropic/claude-sonnet-5.5"),
    (Family::Gemini, Provider::Gemini, "gemini-3-pro"),
    (Family::GeminiByOpenRouter, Provider::OpenRouter, "google/gemini-3-pro"),
    (Family::GeminiByArgo, Provider::Argo, "gemini35flash"),
    (Family::Mistral, Provider::Mistral, "magistral-medium-latest"),
    (Family::Gemma, Provider::Ollama, "Gemma3:27b"),
    (Family::StrictTemplate, Provider::OpenAi, "local"),
    (Family::DeepSeek, Provider::DeepSeek, "deepseek-v4-flash"),
    (Family::Kimi, Provider::OpenAi, "moonshotai/Kimi-K2-Thinking"),
    (Family::GptChat, Provider::Azure, "gpt-5"),
    (Family::GptResponses, Provider::OpenAiResponses, "gpt-5.6"),
];

impl Family {
    fn is_gemini(self) -> bool {
        matches!(self, Self::Gemini | Self::GeminiByOpenRouter | Self::GeminiByArgo)
    }

    fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Claude | Self::EarlierClaude => &anthropic::Messages,
            Self::GptResponses => &responses::Responses,
            _ => &chat::Chat,
        }
    }
}

/// One model of a thread: the stand-in for its server, and what Holdfast keeps to write requests for it.
struct StandIn {
    family: Family,
    target: Target,
    last_head: LastHead,
    is_strict: bool,
    encodings: Encodings,
    last_exchange: Option<Exchange>,
}

#[derive(Clone, PartialEq)]
struct Prompt {
    system: String,
    tools: Vec<ToolSpec>,
    turns: Vec<Arc<Turn>>,
    is_strict: bool,
}

/// A prompt with the reply added to its turns, and a word that only that reply's reasoning holds.
struct Exchange {
    prompt: Prompt,
    thought: String,
}

impl StandIn {
    fn new(family: Family, provider: Provider, name: &str) -> Self {
        let mut config = ModelConfig { max_tokens: Some(4096), ..ModelConfig::new(provider, name) };
        if family == Family::EarlierClaude {
            config.extra_body.insert("thinking".into(), json!({"type": "enabled", "budget_tokens": 1024}));
        }
        Self {
            family,
            target: Target { id: 0, config, host: "gateway.test".into(), maker: format!("{family:?}"), vision: true },
            last_head: LastHead::default(),
            is_strict: family == Family::StrictTemplate,
            encodings: Encodings::default(),
            last_exchange: None,
        }
    }

    /// Sends the prompt and reads the reply. The error is the stand-in's refusal.
    fn ask(&mut self, prompt: &Prompt, serial: usize, rng: &mut Rng) -> Result<Reply, String> {
        let wire = self.family.wire();
        let is_strict = self.is_strict || prompt.is_strict;
        let write = |cache: &Encodings| {
            if is_strict {
                cache.set_strict();
            }
            let Prompt { system, tools, turns, .. } = prompt;
            let request = Request { scope: &Default::default(), system, turns, tools, cache };
            cache.body(wire, &self.target, &self.last_head, request)
        };
        let body = write(&self.encodings);
        let sent = String::from_utf8(body.json).unwrap();
        if serial.is_multiple_of(4) {
            let fresh = String::from_utf8(write(&Encodings::default()).json).unwrap();
            assert_eq!(sent, fresh, "what was kept changed the request");
        }
        let request: Value = serde_json::from_str(&sent).unwrap();
        rules::check(self.family, &request, &sent)
            .map_err(|refusal| format!("{:?}: {refusal}\n{sent}", self.family))?;
        if let Some(last) = self.last_exchange.take().filter(|last| prompt.extends(&last.prompt)) {
            assert!(sent.contains(&last.thought), "valid reasoning, {}, is missing from {sent}", last.thought);
        }

        let script = replies::Script::new(self.family, &request, serial, rng);
        let mut on_delta = |_: Delta<'_>| {};
        let mut draft = Draft::new(&mut on_delta);
        draft.prefix = Some(body.prefix);
        let mut decoder = wire.decoder();
        for event in script.events(&request) {
            assert!(decoder.read(&event.to_string(), &mut draft).is_ok(), "{event}");
        }
        let reply = draft.finish(&prompt.turns, Some(&self.target.maker)).ok().unwrap().reply;

        if let Some(thought) = script.thought_that_must_return() {
            let mut prompt = prompt.clone();
            prompt.turns.push(Arc::new(Turn::Assistant(reply.clone())));
            self.last_exchange = Some(Exchange { prompt, thought });
        }
        Ok(reply)
    }
}

impl Prompt {
    fn extends(&self, earlier: &Self) -> bool {
        let same_head = self.system == earlier.system && self.tools == earlier.tools;
        same_head && self.is_strict == earlier.is_strict && self.turns.starts_with(&earlier.turns)
    }
}

/// Gives the number of requests that were accepted, or else the first refusal.
fn run(stand_ins: Vec<StandIn>, happenings: &[Happening], rng: Rng) -> Result<usize, String> {
    let mut thread = Thread::new(stand_ins, rng);
    happenings.iter().try_for_each(|happening| thread.happen(*happening))?;
    Ok(thread.requests())
}

#[test]
fn no_family_refuses_a_history_that_the_machine_makes() {
    let families = prop::sample::subsequence(FAMILIES.to_vec(), 1..=3).prop_shuffle();
    let happenings = prop::collection::vec(prop::sample::select(Happening::weighted()), 10..40);
    check((families, happenings, dice()), |(families, happenings, rng)| {
        let stand_ins =
            families.into_iter().map(|(family, provider, name)| StandIn::new(family, provider, name)).collect();
        let requests = run(stand_ins, &happenings, rng).unwrap_or_else(|refusal| panic!("{refusal}"));
        (requests >= 5).then_some(())
    });
}

/// Shows that the rules can fail: a model refuses what is written for another name, or for another provider.
#[test]
fn a_family_refuses_histories_that_were_not_shaped_for_it() {
    let cases = [
        (Family::Claude, "claude-haiku-4-5", "bound to a different conversation"),
        (Family::ClaudeByOpenRouter, "anthropic/claude-haiku-4.5", "bound to a different conversation"),
        (Family::ClaudeByOpenRouter, "hidden", "nothing is cached"),
        (Family::Gemini, "hidden", "unknown name in a schema"),
        (Family::Gemini, "gemini-2.5-pro", "missing a thought signature"),
        (Family::GeminiByOpenRouter, "gemini-3-pro", "missing a thought signature"),
        (Family::GeminiByArgo, "gemini35flash", "one call at a time"),
        (Family::GeminiByArgo, "gemini35flash", "content is null"),
        (Family::StrictTemplate, "hidden", "nine letters and digits"),
        (Family::Mistral, "magistral-medium-latest", "stream_options"),
        (Family::Gemma, "hidden", "roles must alternate"),
        (Family::DeepSeek, "hidden", "reasoning_content must be passed back"),
        (Family::Kimi, "hidden", "functions.NAME:NUMBER"),
    ];
    let pool = Happening::weighted();
    for (family, name, words) in cases {
        let is_refused = |seed| {
            let mut rng = Rng::with_seed(seed);
            let happenings: Vec<_> = (0..60).map(|_| pool[rng.usize(..pool.len())]).collect();
            let disguised = StandIn { is_strict: false, ..StandIn::new(family, Provider::OpenAi, name) };
            let other = StandIn::new(Family::GptChat, Provider::OpenAi, "gpt-5");
            run(vec![disguised, other], &happenings, rng).is_err_and(|refusal| refusal.contains(words))
        };
        assert!((0..100).any(is_refused), "{family:?} as {name} never said: {words}");
    }
}
