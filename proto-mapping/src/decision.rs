//! Harness decisions as typed attributes. No convention has keys for them.

use opentelemetry::{Array, KeyValue, Value};

use crate::read::value::{count, text};
use crate::{Decision, DecisionKind, ValueSource};

const KIND: &str = "runtail.decision.kind";
const REMOVED: &str = "runtail.decision.removed";
const SIZE_BEFORE: &str = "runtail.decision.size_before";
const SIZE_AFTER: &str = "runtail.decision.size_after";
const MODEL: &str = "runtail.decision.model";
const FROM: &str = "runtail.decision.from";
const TO: &str = "runtail.decision.to";
const TOOL: &str = "runtail.decision.tool";
const ATTEMPT: &str = "runtail.decision.attempt";
const REASON: &str = "runtail.decision.reason";
const NAME: &str = "runtail.decision.name";
const DETAILS: &str = "runtail.decision.details.";

pub(crate) fn write(decision: &Decision, out: &mut Vec<KeyValue>) {
    let int = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let text = |key: &'static str, text: &String| KeyValue::new(key, text.clone());
    out.push(KeyValue::new(KIND, decision.kind().as_str()));
    match decision {
        Decision::ContextPruned {
            removed,
            size_before,
            size_after,
        }
        | Decision::ContextSummarized {
            removed,
            size_before,
            size_after,
        } => {
            let removed = removed.iter().map(|&index| int(index as u64)).collect();
            out.extend([
                KeyValue::new(REMOVED, Value::Array(Array::I64(removed))),
                KeyValue::new(SIZE_BEFORE, int(*size_before)),
                KeyValue::new(SIZE_AFTER, int(*size_after)),
            ]);
        }
        Decision::ModelSelected { model, reason } => {
            out.extend([text(MODEL, model), text(REASON, reason)])
        }
        Decision::ModelFallback { from, to, reason } => {
            out.extend([text(FROM, from), text(TO, to), text(REASON, reason)]);
        }
        Decision::ToolRejected { tool, reason } => {
            out.extend([text(TOOL, tool), text(REASON, reason)])
        }
        Decision::RetryInjected { attempt, reason } => {
            out.extend([
                KeyValue::new(ATTEMPT, i64::from(*attempt)),
                text(REASON, reason),
            ]);
        }
        Decision::Custom { name, details } => {
            out.push(text(NAME, name));
            let details = details.iter();
            out.extend(
                details.map(|(key, value)| KeyValue::new([DETAILS, key].concat(), value.clone())),
            );
        }
    }
}

pub(crate) fn read<'a, V: ValueSource<'a>>(
    attributes: impl Iterator<Item = (&'a [u8], V)>,
) -> Option<Decision> {
    let ours: Vec<_> = attributes
        .filter(|(key, _)| key.starts_with(crate::keys::DECISION.as_bytes()))
        .collect();
    let get = |key: &str| {
        ours.iter()
            .rfind(|(found, _)| *found == key.as_bytes())
            .map(|it| it.1)
    };
    let string = |key| get(key).and_then(text).unwrap_or_default();
    let number = |key| {
        get(key)
            .and_then(|value| count(value.scalar()))
            .unwrap_or(0)
    };
    let removed = get(REMOVED).into_iter().flat_map(V::items);
    let removed = removed.filter_map(|index| count(index.scalar())?.try_into().ok());
    let (before, after, reason) = (number(SIZE_BEFORE), number(SIZE_AFTER), string(REASON));
    Some(match DecisionKind::from_name(&string(KIND))? {
        DecisionKind::ContextPruned => Decision::context_pruned(removed, before, after),
        DecisionKind::ContextSummarized => Decision::context_summarized(removed, before, after),
        DecisionKind::ModelSelected => Decision::model_selected(string(MODEL), reason),
        DecisionKind::ModelFallback => Decision::model_fallback(string(FROM), string(TO), reason),
        DecisionKind::ToolRejected => Decision::tool_rejected(string(TOOL), reason),
        DecisionKind::RetryInjected => {
            Decision::retry_injected(number(ATTEMPT).try_into().unwrap_or(u32::MAX), reason)
        }
        DecisionKind::Custom => {
            let details = ours.iter().filter_map(|&(key, value)| {
                let key = String::from_utf8_lossy(key.strip_prefix(DETAILS.as_bytes())?);
                Some((key.into_owned(), text(value)?.into_owned()))
            });
            Decision::Custom {
                name: string(NAME).into_owned(),
                details: details.collect(),
            }
        }
    })
}
