//! Small traces in conventions 1.41, as OTLP/JSON.

use serde_json::{Value, json};

/// 2026-01-01T00:00:00Z
const EPOCH: u64 = 1_767_225_600;

/// A run that is built a call at a time, each one second long.
pub(crate) struct Run {
    trace_id: String,
    start: u64,
    root: Value,
    calls: Vec<Value>,
}

impl Run {
    /// Run `number` starts that many hours into 2026.
    pub(crate) fn new(number: u64, agent: &str) -> Self {
        let mut run = Self {
            trace_id: trace_id(number),
            start: EPOCH + number * 3600,
            root: Value::Null,
            calls: vec![],
        };
        let attributes =
            json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent});
        run.root = run.span(1, &format!("invoke_agent {agent}"), attributes);
        run
    }

    pub(crate) fn chat(self, input_tokens: u64, finish_reason: &str) -> Self {
        self.call("chat gpt-4o-mini", json!({
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.input_tokens": input_tokens,
            "gen_ai.usage.output_tokens": 10,
            "gen_ai.response.finish_reasons": [finish_reason],
            "gen_ai.input.messages": r#"[{"role":"user","parts":[{"type":"text","content":"private words"}]}]"#,
        }))
    }

    pub(crate) fn tool(self, name: &str, arguments: &str) -> Self {
        self.call(
            &format!("execute_tool {name}"),
            json!({
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.arguments": arguments,
                "gen_ai.tool.call.result": "private result",
            }),
        )
    }

    pub(crate) fn call(mut self, name: &str, attributes: Value) -> Self {
        let mut span = self.span(self.calls.len() as u64 + 2, name, attributes);
        span["parentSpanId"] = self.root["spanId"].clone();
        self.root["endTimeUnixNano"] = span["endTimeUnixNano"].clone();
        self.calls.push(span);
        self
    }

    /// Fails the latest call, or the run if it has none yet.
    pub(crate) fn failing(mut self, message: &str) -> Self {
        self.calls.last_mut().unwrap_or(&mut self.root)["status"] =
            json!({"code": 2, "message": message});
        self
    }

    pub(crate) fn with(mut self, key: &str, value: Value) -> Self {
        let attributes = self.root["attributes"].as_array_mut().unwrap();
        attributes.push(json!({"key": key, "value": any_value(&value)}));
        self
    }

    /// The calls, then the root.
    pub(crate) fn spans(self) -> Vec<Value> {
        [self.calls, vec![self.root]].concat()
    }

    fn span(&self, number: u64, name: &str, attributes: Value) -> Value {
        let nanos = |second: u64| ((self.start + second) * 1_000_000_000).to_string();
        let second = number.saturating_sub(2);
        json!({
            "traceId": self.trace_id,
            "spanId": format!("{number:016x}"),
            "name": name,
            "kind": 1,
            "startTimeUnixNano": nanos(second),
            "endTimeUnixNano": nanos(second + 1),
            "attributes": key_values(attributes),
        })
    }
}

/// It starts with `number`, and its end, which sampling reads, is well mixed.
pub(crate) fn trace_id(number: u64) -> String {
    format!(
        "a{number:07x}00000000{:016x}",
        number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    )
}

pub(crate) fn key_values(attributes: Value) -> Value {
    let pairs = attributes.as_object().unwrap().iter();
    pairs
        .map(|(key, value)| json!({"key": key, "value": any_value(value)}))
        .collect()
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            json!({"arrayValue": {"values": items.iter().map(any_value).collect::<Value>()}})
        }
        Value::Number(number) => json!({"intValue": number.to_string()}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        text => json!({"stringValue": text}),
    }
}

pub(crate) fn request(spans: &[Value]) -> Value {
    json!({"resourceSpans": [{
        "resource": {"attributes": key_values(json!({"service.name": "shop"}))},
        "scopeSpans": [{"scope": {"name": "tests"}, "spans": spans}],
    }]})
}

/// A line for each run.
pub(crate) fn lines(runs: impl IntoIterator<Item = Run>) -> String {
    runs.into_iter()
        .map(|run| format!("{}\n", request(&run.spans())))
        .collect()
}

/// A healthy run, one that loops, and one that fails.
pub(crate) fn three_runs() -> [Run; 3] {
    let searches = |run: Run| {
        run.chat(1000, "tool_calls")
            .tool("search", r#"{"q":"private query"}"#)
    };
    [
        Run::new(1, "support")
            .with("runtail.tags", json!(["beta"]))
            .chat(5000, "stop"),
        searches(searches(searches(Run::new(2, "support")))).chat(1000, "length"),
        Run::new(3, "billing")
            .failing("gave up")
            .chat(100, "tool_calls")
            .tool("refund", "{}")
            .failing("card declined"),
    ]
}
