//! The frameworks that ship, and what each cannot do at its locked version.

use ceteris_record::Model;
use ceteris_wire::Protocol::{self, AnthropicMessages, Gemini, OpenaiChat, OpenaiResponses};

pub struct Framework {
    /// Also its folder under `images/`.
    pub name: &'static str,
    protocols: &'static [Protocol],
    /// Whether it has a prompt and tools of its own for coding tasks.
    codes: bool,
    /// Pinned settings that it would silently leave out. The audit catches any that this misses.
    drops: fn(&Model) -> Option<&'static str>,
}

pub const FRAMEWORKS: [Framework; 6] = [
    Framework {
        name: "vercel-ai-sdk",
        protocols: &Protocol::ALL,
        codes: false,
        drops: vercel_drops,
    },
    Framework {
        name: "claude-agent-sdk",
        protocols: &[AnthropicMessages],
        codes: true,
        drops: |_| None,
    },
    Framework { name: "openai-agents", protocols: &Protocol::ALL, codes: false, drops: |_| None },
    Framework {
        name: "langgraph-temporal",
        protocols: &Protocol::ALL,
        codes: false,
        drops: langchain_drops,
    },
    Framework {
        name: "deepagents",
        protocols: &Protocol::ALL,
        codes: true,
        drops: langchain_drops,
    },
    Framework { name: "codex", protocols: &[OpenaiResponses], codes: true, drops: codex_drops },
];

impl Framework {
    /// Why the pairing cannot work, if it cannot.
    pub fn objection(&self, model: &Model, is_coding: bool) -> Option<String> {
        let (name, protocol) = (self.name, model.protocol);
        if is_coding && !self.codes {
            let harnesses: Vec<_> =
                FRAMEWORKS.iter().filter(|known| known.codes).map(|known| known.name).collect();
            return Some(format!(
                "{name} has no tools for coding tasks; use {}, or your own `command`",
                harnesses.join(", ")
            ));
        }
        if !self.protocols.contains(&protocol) {
            return Some(format!(
                "{name} does not speak {protocol}, and the gateway translates nothing; give this cell a model on {}",
                self.protocols
                    .iter()
                    .map(|protocol| protocol.name())
                    .collect::<Vec<_>>()
                    .join(" or ")
            ));
        }
        let has_no_field = is_openai(model) && model.settings.thinking_budget.is_some();
        let dropped = has_no_field.then_some("`thinking_budget`").or((self.drops)(model))?;
        Some(format!("{name} does not send {dropped} on {protocol}; change the model's settings"))
    }
}

fn is_openai(model: &Model) -> bool {
    matches!(model.protocol, OpenaiChat | OpenaiResponses)
}

fn reasons(model: &Model) -> bool {
    let by_default = model.id.starts_with("gpt-5") && !model.id.contains("chat");
    match model.settings.effort.as_deref() {
        Some("none") => false,
        Some(_) if model.protocol == OpenaiResponses => true,
        _ => by_default && is_openai(model),
    }
}

fn vercel_drops(model: &Model) -> Option<&'static str> {
    let settings = &model.settings;
    let is_anthropic = model.protocol == AnthropicMessages;
    match (settings.temperature, settings.top_p) {
        (None, None) => None,
        _ if reasons(model) => Some("`temperature` or `top_p` to a model that reasons"),
        _ if is_anthropic && settings.thinking_budget > Some(0) => {
            Some("`temperature` or `top_p` with thinking")
        }
        (Some(_), Some(_)) if is_anthropic && model.id.starts_with("claude") => {
            Some("`top_p` with `temperature`")
        }
        _ => None,
    }
}

fn langchain_drops(model: &Model) -> Option<&'static str> {
    let settings = &model.settings;
    if model.protocol == Gemini && settings.effort.is_some() && settings.thinking_budget.is_some() {
        return Some("`thinking_budget` with `effort`");
    }
    let samples = settings.temperature.is_some_and(|temperature| temperature != 1.0);
    (samples && model.id.starts_with("gpt-5") && reasons(model))
        .then_some("`temperature` to a model that reasons")
}

fn codex_drops(model: &Model) -> Option<&'static str> {
    let settings = &model.settings;
    (settings.temperature.is_some() || settings.top_p.is_some() || settings.max_tokens.is_some())
        .then_some("`temperature`, `top_p` or `max_tokens`")
}
