//! The requests that an instrumented Python or JavaScript agent would send.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use runtail_tests::foreign::{self, Shape, Span};
use serde_json::{Value, json};

/// The SDKs' default.
const BATCH: usize = 512;
const TOOLS: [&str; 4] = [
    "search_orders",
    "read_document",
    "check_policy",
    "update_ticket",
];

pub(crate) struct Load {
    pub(crate) requests: Vec<Request>,
    /// Their roots. One in a hundred fails.
    pub(crate) runs: Vec<Span>,
    pub(crate) spans_per_run: usize,
    pub(crate) has_content: bool,
}

impl Load {
    /// Runs of `steps` model calls and tool calls, `open` of them at a time. Content is a 6 kB opening,
    /// 0.5 kB replies and 2 kB results, and each model call has the whole history.
    pub(crate) fn new(runs: usize, steps: usize, open: usize, has_content: bool) -> Self {
        let root = |number: usize| {
            let root = foreign::agent("support")
                .with("gen_ai.conversation.id", format!("conversation-{number}"));
            root.failing_if(number % 100 == 99)
        };
        let (runs, spans_per_run): (Vec<_>, _) = ((0..runs).map(root).collect(), 2 * steps + 1);
        let mut spans = Vec::new();
        for roots in runs.chunks(open) {
            let mut each: Vec<_> = roots
                .iter()
                .map(|root| run(root, steps, has_content).into_iter())
                .collect();
            for _ in 0..spans_per_run {
                spans.extend(each.iter_mut().flat_map(Iterator::next));
            }
        }
        let requests = spans
            .chunks(BATCH)
            .map(|batch| foreign::request("support", batch.into()));
        Self {
            requests: requests.collect(),
            runs,
            spans_per_run,
            has_content,
        }
    }

    pub(crate) fn span_count(&self) -> usize {
        self.runs.len() * self.spans_per_run
    }
}

fn run(root: &Span, steps: usize, has_content: bool) -> Vec<Span> {
    let mut random = fastrand::Rng::with_seed(u64::from_be_bytes(
        root.span_id[..].try_into().expect("an id"),
    ));
    let mut prose = |len: usize| {
        const WORDS: [&str; 9] = [
            "order ",
            "the ",
            "refund ",
            "\"status\" ",
            "was ",
            "shipped\n",
            "to ",
            "customer ",
            "policy ",
        ];
        let mut text = String::new();
        while has_content && text.len() < len {
            text.push_str(WORDS[random.usize(..WORDS.len())]);
        }
        text
    };
    let message = |role: &str, parts: Value| json!({ "role": role, "parts": parts }).to_string();
    let mut history = [("system", 5500), ("user", 500)]
        .map(|(role, len)| message(role, json!([{ "type": "text", "content": prose(len) }])))
        .to_vec();
    let mut spans = Vec::new();
    for step in 0..steps {
        let (name, id) = (
            TOOLS[step % TOOLS.len()],
            format!("call_9pw1qnYScqvGrCH58HWCvF{step:02}"),
        );
        let mut chat = foreign::chat()
            .with("gen_ai.response.model", "gpt-4o-mini-2024-07-18")
            .with(
                "gen_ai.response.id",
                format!("chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJK{step:02}"),
            )
            .with_count("gen_ai.usage.cache_read.input_tokens", 64)
            .with_count("gen_ai.request.max_tokens", 1024)
            .with("server.address", "api.openai.com")
            .with_count("server.port", 443);
        let mut tool = foreign::tool(name)
            .with("gen_ai.tool.call.id", &id)
            .with("gen_ai.tool.type", "function");
        if has_content {
            let (arguments, result) = (json!({ "query": "late order", "page": step }), prose(2000));
            let call =
                json!({ "type": "tool_call", "id": id, "name": name, "arguments": arguments });
            let reply = message(
                "assistant",
                json!([{ "type": "text", "content": prose(400) }, call]),
            );
            chat = chat
                .with("gen_ai.input.messages", format!("[{}]", history.join(",")))
                .with("gen_ai.output.messages", format!("[{reply}]"));
            tool = tool
                .with("gen_ai.tool.call.arguments", arguments.to_string())
                .with("gen_ai.tool.call.result", &result);
            let response = json!([{ "type": "tool_call_response", "id": id, "response": result }]);
            history.extend([reply, message("tool", response)]);
        }
        spans.extend([chat.under(root), tool.under(root)]);
    }
    spans.push(root.clone());
    spans
}
