//! Running totals of an open run, at constant cost a span.

use foldhash::HashMap;
use opentelemetry::SpanId;
use runtail_mapping::SpanRole;

use super::merge::{Call, Details};
use super::packed::{ModelCall, ToolRun};
use super::tally::Tally;

/// What an open run has used so far. As in a summary, a call that several spans describe counts once.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub(crate) steps: u64,
    pub(crate) tokens: u64,
    pub(crate) cost_usd: f64,
    /// How many times in a row the latest tool call was made with the same result.
    pub(crate) streak: u32,
    last_model: Option<Call<ModelCall>>,
    last_tool: Option<Call<ToolRun>>,
    /// For each open span, the latest call that ended within it, which it may turn out to describe too.
    inner: HashMap<SpanId, Inner>,
}

#[derive(Clone, Copy, Debug)]
enum Inner {
    Model(ModelCall),
    Tool(ToolRun),
}

impl Progress {
    /// Takes in the span that was last added to `tally`.
    pub(crate) fn advance(&mut self, tally: &Tally) {
        let Some(node) = tally.nodes.last() else {
            return;
        };
        let inner = self.inner.remove(&node.id);
        let outer = match node.role {
            SpanRole::Model => {
                latest(tally).map(|call| Inner::Model(self.add_model(call, inner, tally)))
            }
            SpanRole::Tool => {
                latest(tally).map(|call| Inner::Tool(self.add_tool(call, inner, tally)))
            }
            SpanRole::Agent => None,
            _ => inner,
        };
        if let Some(outer) = outer {
            self.inner.insert(node.parent_id, outer);
        }
    }

    fn add_model(
        &mut self,
        mut call: Call<ModelCall>,
        inner: Option<Inner>,
        tally: &Tally,
    ) -> ModelCall {
        let counted = match inner {
            Some(Inner::Model(inner)) => Some(inner),
            _ => twin(self.last_model, &call, tally),
        };
        let tokens =
            |call: &ModelCall| call.usage().input.unwrap_or(0) + call.usage().output.unwrap_or(0);
        self.steps += u64::from(counted.is_none());
        let cost = |call: &ModelCall| call.cost.usd().unwrap_or(0.0);
        let lacks_input = counted.is_none_or(|counted| counted.usage().input.unwrap_or(0) == 0);
        if lacks_input {
            self.tokens += tokens(&call.details).saturating_sub(counted.as_ref().map_or(0, tokens));
        }
        if lacks_input || counted.is_some_and(|counted| counted.cost.usd().is_none()) {
            self.cost_usd += (cost(&call.details) - counted.as_ref().map_or(0.0, cost)).max(0.0);
        }
        if let Some(counted) = &counted {
            call.details.absorb(counted, true);
        }
        self.last_model = Some(call);
        call.details
    }

    fn add_tool(&mut self, call: Call<ToolRun>, inner: Option<Inner>, tally: &Tally) -> ToolRun {
        let wraps = matches!(inner, Some(Inner::Tool(inner)) if call.details.wraps(&inner, tally));
        if !wraps && twin(self.last_tool, &call, tally).is_none() {
            let before = self.last_tool.replace(call);
            let again =
                before.is_some_and(|before| before.details.identity == call.details.identity);
            self.streak = if again && call.details.same_result {
                self.streak.saturating_add(1)
            } else {
                1
            };
        }
        call.details
    }

    pub(crate) fn footprint(&self) -> usize {
        crate::table_footprint::<(SpanId, Inner)>(self.inner.capacity())
    }
}

fn latest<T: Details>(tally: &Tally) -> Option<Call<T>> {
    let node = tally.nodes.last()?;
    Some(Call {
        node: tally.nodes.len() - 1,
        failed: node.failed,
        details: *T::all(tally).get(node.call?.get())?,
    })
}

/// The call before, if another instrumentation wrote it about the same thing.
fn twin<T: Details>(before: Option<Call<T>>, call: &Call<T>, tally: &Tally) -> Option<T> {
    // A tally that was folded since has forgotten the span.
    let before = before.filter(|before| before.node < call.node)?;
    let (a, b) = (&tally.nodes[before.node], &tally.nodes[call.node]);
    let (first, second) = if a.start <= b.start {
        (&before, call)
    } else {
        (call, &before)
    };
    (before.details.instrumentation() != call.details.instrumentation()
        && a.overlaps(b)
        && T::is_twin(first, second, tally))
    .then_some(before.details)
}
