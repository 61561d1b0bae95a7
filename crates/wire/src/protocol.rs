use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    AnthropicMessages,
    OpenaiChat,
    OpenaiResponses,
    Gemini,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A model call: a step, once it succeeds.
    Generate,
    /// Billed, but not a step.
    Compact,
    /// Free.
    CountTokens,
}

/// One of the few paths that the gateway forwards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub purpose: Purpose,
    /// The path below the API version, such as `/messages`.
    pub path: String,
    /// Gemini names the model in the path.
    pub model: Option<String>,
    /// Gemini asks for a stream in the path.
    pub streams: bool,
}

impl Protocol {
    pub const ALL: [Self; 4] =
        [Self::AnthropicMessages, Self::OpenaiChat, Self::OpenaiResponses, Self::Gemini];

    pub fn name(self) -> &'static str {
        match self {
            Self::AnthropicMessages => "anthropic-messages",
            Self::OpenaiChat => "openai-chat",
            Self::OpenaiResponses => "openai-responses",
            Self::Gemini => "gemini",
        }
    }

    /// The first segment of the provider's own paths.
    pub fn version(self) -> &'static str {
        if self == Self::Gemini { "/v1beta" } else { "/v1" }
    }

    /// The path of a model call that does not stream.
    pub fn generate_path(self, model: &str) -> String {
        match self {
            Self::AnthropicMessages => "/v1/messages".into(),
            Self::OpenaiChat => "/v1/chat/completions".into(),
            Self::OpenaiResponses => "/v1/responses".into(),
            Self::Gemini => format!("/v1beta/models/{model}:generateContent"),
        }
    }

    /// Recognises a request path, with or without its version and query.
    pub fn endpoint(self, path: &str) -> Option<Endpoint> {
        let path = path.split('?').next().unwrap_or(path);
        let versions = ["/v1beta", "/v1", "/api/v1"];
        let path = versions.iter().find_map(|version| path.strip_prefix(version)).unwrap_or(path);
        let (mut model, mut streams) = (None, false);
        let purpose = match (self, path) {
            (Self::AnthropicMessages, "/messages")
            | (Self::OpenaiChat, "/chat/completions")
            | (Self::OpenaiResponses, "/responses") => Purpose::Generate,
            (Self::AnthropicMessages, "/messages/count_tokens")
            | (Self::OpenaiResponses, "/responses/input_tokens") => Purpose::CountTokens,
            (Self::OpenaiResponses, "/responses/compact") => Purpose::Compact,
            (Self::Gemini, _) => {
                let (name, action) = path.strip_prefix("/models/")?.rsplit_once(':')?;
                model = Some(name.to_owned());
                streams = action == "streamGenerateContent";
                match action {
                    "generateContent" | "streamGenerateContent" => Purpose::Generate,
                    "countTokens" => Purpose::CountTokens,
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Endpoint { purpose, path: path.into(), model, streams })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_model_endpoints_are_known() {
        let others = [
            "/v1/files",
            "/v1/messages/batches",
            "/v1/messages/../files",
            "/v1/organizations/api_keys",
            "/v1/responses/resp_1/cancel",
            "/v1beta/models/m:batchGenerateContent",
            "/v1beta/cachedContents",
        ];
        for protocol in Protocol::ALL {
            let own = protocol.endpoint(&(protocol.generate_path("m") + "?beta=true")).unwrap();
            assert_eq!(own.purpose, Purpose::Generate);
            for path in others {
                assert_eq!(protocol.endpoint(path), None, "{protocol} {path}");
            }
        }
    }
}
