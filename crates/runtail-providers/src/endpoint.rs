//! Telling a model call from other HTTP requests.

/// A provider's wire format. Compatible servers and cloud resellers use the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// OpenAI Chat Completions.
    OpenAiChat,
    /// OpenAI Responses.
    OpenAiResponses,
    /// Anthropic Messages.
    Anthropic,
    /// Gemini `generateContent`.
    Gemini,
}

/// A model API, with what its URL says about a call. It keeps nothing of the query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) format: Format,
    pub(crate) model: Option<String>,
    pub(crate) streams: bool,
    /// Without `alt=sse`, Gemini streams one JSON array.
    pub(crate) streams_array: bool,
}

impl From<Format> for Endpoint {
    fn from(format: Format) -> Self {
        Self {
            format,
            model: None,
            streams: false,
            streams_array: false,
        }
    }
}

/// The end of a host's name, and the provider as the conventions spell it.
const HOSTS: &[(&str, &str)] = &[
    ("api.openai.com", "openai"),
    ("openai.azure.com", "azure.ai.openai"),
    ("cognitiveservices.azure.com", "azure.ai.openai"),
    ("ai.azure.com", "azure.ai.inference"),
    ("api.anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("api.x.ai", "x_ai"),
    ("api.mistral.ai", "mistral_ai"),
    ("api.groq.com", "groq"),
    ("api.deepseek.com", "deepseek"),
    ("api.perplexity.ai", "perplexity"),
    ("api.cohere.ai", "cohere"),
    ("api.moonshot.ai", "moonshot_ai"),
    ("api.together.xyz", "together"),
    ("api.fireworks.ai", "fireworks"),
    ("api.cerebras.ai", "cerebras"),
    ("openrouter.ai", "openrouter"),
];

impl Endpoint {
    /// The model API that a request is for, if any. `path` may have its query.
    pub fn recognize(method: &str, path: &str) -> Option<Self> {
        if !method.eq_ignore_ascii_case("POST") {
            return None;
        }
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let (parent, last) = path.trim_end_matches('/').rsplit_once('/')?;
        if let Some((model, verb)) = last.rsplit_once(':').or_else(|| last.rsplit_once("%3A")) {
            let format = match verb {
                "generateContent" | "streamGenerateContent" => Format::Gemini,
                "rawPredict" | "streamRawPredict"
                    if parent.ends_with("/anthropic/models") && model != "count-tokens" =>
                {
                    Format::Anthropic
                }
                _ => return None,
            };
            return Some(Self {
                format,
                model: Some(model.into()),
                streams: verb.starts_with("stream"),
                streams_array: format == Format::Gemini
                    && !query.split('&').any(|pair| pair == "alt=sse"),
            });
        }
        // Many other APIs have messages and responses, but under a resource and not under their root.
        let is_root = matches!(
            parent.rsplit('/').next(),
            Some("v1" | "openai" | "codex" | "")
        );
        match last {
            "completions" => {
                let deployment = parent.strip_suffix("/chat")?.rsplit_once("/deployments/");
                let model = deployment.map(|(_, name)| name.into());
                Some(Self {
                    model,
                    ..Format::OpenAiChat.into()
                })
            }
            "responses" if is_root => Some(Format::OpenAiResponses.into()),
            "messages" if parent.ends_with("/v1") => Some(Format::Anthropic.into()),
            _ => None,
        }
    }

    /// The wire format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The provider at `host`, as the conventions spell it, or else the maker of the format.
    pub fn provider(&self, host: &str) -> &'static str {
        let is_under = |domain| {
            host.strip_suffix(domain)
                .is_some_and(|rest: &str| rest.is_empty() || rest.ends_with(['.', '-']))
        };
        match (
            HOSTS.iter().find(|(domain, _)| is_under(*domain)),
            self.format,
        ) {
            (Some((_, provider)), _) => provider,
            _ if host.starts_with("bedrock-") => "aws.bedrock",
            (_, Format::OpenAiChat | Format::OpenAiResponses) => "openai",
            (_, Format::Anthropic) => "anthropic",
            (_, Format::Gemini) => "gcp.gen_ai",
        }
    }
}
