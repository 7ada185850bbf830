//! Adding to a run's summary: a call's usage, decisions, repeats, and the run's earlier part.

use opentelemetry::SpanId;
use runtail_mapping::{DecisionKind, Usage};

use super::RunSummary;

impl RunSummary {
    pub(super) fn add_usage(&mut self, usage: Usage, cost: Option<f64>) {
        self.input_tokens += usage.input.unwrap_or(0);
        self.output_tokens += usage.output.unwrap_or(0);
        self.cache_read_tokens += usage.cache_read.unwrap_or(0);
        self.cache_write_tokens += usage.cache_write.unwrap_or(0);
        self.reasoning_tokens += usage.reasoning.unwrap_or(0);
        self.known_cost_usd += cost.unwrap_or(0.0);
    }

    pub(super) fn count_decisions(&mut self, kind: DecisionKind, count: u64) {
        match self.decisions.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, total)) => *total += count,
            None => self.decisions.push((kind, count)),
        }
    }

    pub(super) fn note_repeats(&mut self) {
        self.repeated_calls = self
            .tools
            .iter()
            .filter(|call| call.repeat_of.is_some())
            .count() as u64;
        let looping = self.tools.windows(3).enumerate().find(|(position, calls)| {
            let first = Some(calls[0].repeat_of.unwrap_or(*position));
            calls[1..]
                .iter()
                .all(|call| call.repeat_of == first && call.same_result)
        });
        self.looping_tool = looping.map(|(_, calls)| calls[0].name().to_owned());
    }

    pub(super) fn add_earlier(&mut self, earlier: &Self) {
        if earlier.termination > self.termination {
            (self.termination, self.error_type) = (earlier.termination, earlier.error_type.clone());
        }
        if self.span_id == SpanId::INVALID {
            self.agent.clone_from(&earlier.agent);
        }
        self.conversation_id = self
            .conversation_id
            .take()
            .or_else(|| earlier.conversation_id.clone());
        self.looping_tool = self
            .looping_tool
            .take()
            .or_else(|| earlier.looping_tool.clone());
        self.tags = distinct([&self.tags[..], &earlier.tags].concat());
        self.flags = distinct([&self.flags[..], &earlier.flags].concat());
        self.resolved = self.resolved.into_iter().chain(earlier.resolved).min();
        self.start = if self.spans == 0 {
            earlier.start
        } else {
            self.start.min(earlier.start)
        };
        self.end = self.end.max(earlier.end);
        self.request_failed |= earlier.request_failed;
        self.truncated |= earlier.truncated;
        self.refused |= earlier.refused;
        self.filtered |= earlier.filtered;
        self.uncertain |= earlier.uncertain;
        self.spans += earlier.spans;
        self.model_calls += earlier.model_calls;
        self.tool_calls += earlier.tool_calls;
        self.tool_errors += earlier.tool_errors;
        self.repeated_calls += earlier.repeated_calls;
        self.input_tokens += earlier.input_tokens;
        self.output_tokens += earlier.output_tokens;
        self.cache_read_tokens += earlier.cache_read_tokens;
        self.cache_write_tokens += earlier.cache_write_tokens;
        self.reasoning_tokens += earlier.reasoning_tokens;
        self.known_cost_usd += earlier.known_cost_usd;
        self.cost_usd = self
            .cost_usd
            .zip(earlier.cost_usd)
            .map(|(own, earlier)| own + earlier);
        earlier
            .decisions
            .iter()
            .for_each(|&(kind, count)| self.count_decisions(kind, count));
    }
}

/// Sorted, each once, and no more than a reader could use.
pub(super) fn distinct(mut texts: Vec<String>) -> Vec<String> {
    const MOST: usize = 128;
    texts.sort_unstable();
    texts.dedup();
    texts.truncate(MOST);
    texts
}
