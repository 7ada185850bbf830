//! The codecs for messages, tool definitions, arguments and results.

pub(crate) mod decode;
mod encode;
pub(crate) mod json;
mod openinference;

use std::borrow::Cow;

use opentelemetry::KeyValue;

use crate::fact::Fact;
use crate::file::Codec;
use crate::read::Reader;
use crate::write::Rule;
use crate::{Content, FinishReason};

/// The type of a part that holds another as text, because it would not survive as it is.
const OTHER_PART: &str = "runtail.other";
/// The start of an object that holds arguments or a result as text, for the same reason.
const WRAPPER: &str = r#"{"runtail.text":"#;

/// Output messages must state a finish reason, also where none is known.
pub(crate) const UNKNOWN_FINISH: &str = "unknown";

pub(crate) fn implied_finish(content: &Content) -> FinishReason {
    match content
        .output
        .iter()
        .flat_map(crate::Message::tool_calls)
        .next()
    {
        Some(_) => FinishReason::ToolCall,
        None => FinishReason::Stop,
    }
}

pub(crate) fn write(
    rule: &Rule,
    content: &Content,
    finish: &str,
    reader: &Reader,
    out: &mut Vec<KeyValue>,
) {
    let before = out.len();
    let is_indexed = rule.codec == Some(Codec::Openinference);
    let payload = |text: &String| {
        let must_wrap = text.starts_with(WRAPPER)
            || (rule.codec == Some(Codec::Object) && !json::is_object(text.trim_ascii()))
            || reader.would_misread(rule.fact, text);
        match must_wrap {
            true => [WRAPPER, &encode::to_json(text, text.len() + 16), "}"].concat(),
            false => text.clone(),
        }
    };
    let mut put = |text: String| out.push(KeyValue::new(rule.key, text));
    match rule.fact {
        Fact::Input if is_indexed => openinference::messages(rule.key, &content.input, out),
        Fact::Output if is_indexed => openinference::messages(rule.key, &content.output, out),
        Fact::Tools if is_indexed => openinference::tools(rule.key, &content.tools, out),
        Fact::Input if !content.input.is_empty() => put(encode::messages(&content.input, None)),
        Fact::Output if !content.output.is_empty() => {
            put(encode::messages(&content.output, Some(finish)))
        }
        Fact::Tools if !content.tools.is_empty() => put(encode::tools(&content.tools)),
        Fact::Arguments => content.arguments.iter().map(payload).for_each(put),
        Fact::Result => content.result.iter().map(payload).for_each(put),
        _ => {}
    }
    if out.len() > before {
        out.extend_from_slice(&rule.with);
    }
}

/// Arguments or a result as they were before [`write`].
pub(crate) fn unwrap_text(text: Cow<str>) -> Cow<str> {
    let inner = text
        .strip_prefix(WRAPPER)
        .and_then(|rest| rest.strip_suffix('}'));
    let inner = inner.and_then(|inner| serde_json::from_str::<String>(inner).ok());
    inner.map_or(text, Cow::Owned)
}
