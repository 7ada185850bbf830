//! Real replies. What each should give is worked out from its JSON here, without the decoders.

use std::path::PathBuf;

use runtail_mapping::FinishReason;
use runtail_providers::{Detail, Endpoint, Failure, Format};
use serde_json::Value;

fn files(role: &str) -> Vec<(String, Format, String)> {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/responses");
    let files = std::fs::read_dir(folder).unwrap().filter_map(|entry| {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        let prefixes = ["openai-chat", "openai-responses", "anthropic", "gemini"];
        let format = crate::FORMATS[prefixes
            .iter()
            .position(|prefix| name.starts_with(prefix))?];
        name.contains(role)
            .then(|| (name, format, std::fs::read_to_string(entry.path()).unwrap()))
    });
    files.collect()
}

/// A body's JSON documents: itself, or its events.
struct Documents(Vec<Value>);

impl Documents {
    fn new(body: &str) -> Self {
        let events = body
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
        Self(serde_json::from_str(body).map_or_else(|_| events.collect(), |whole| vec![whole]))
    }

    /// Each value at any of the paths, in which `*` stands for every item of a list.
    fn all(&self, paths: &[&str]) -> Vec<&Value> {
        let found = self
            .0
            .iter()
            .flat_map(|document| paths.iter().map(move |path| (document, path)));
        let found = found.flat_map(|(document, path)| {
            path.split('/').fold(vec![document], |values, step| {
                let next = values.into_iter().flat_map(|value| match value.as_array() {
                    Some(items) if step == "*" => items.iter().collect(),
                    _ => vec![&value[step]],
                });
                next.collect()
            })
        });
        found.filter(|value| !value.is_null()).collect()
    }

    fn texts(&self, paths: &[&str]) -> Vec<&str> {
        self.all(paths)
            .into_iter()
            .filter_map(Value::as_str)
            .collect()
    }

    /// The last count under any of these names in a usage object.
    fn count(&self, names: &[&str]) -> Option<u64> {
        let usages = self.all(&["usage", "message/usage", "response/usage", "usageMetadata"]);
        usages
            .iter()
            .rev()
            .find_map(|usage| names.iter().find_map(|name| usage.pointer(name)?.as_u64()))
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_replies_decode_to_what_they_say() {
    let files = files(".response.");
    assert_eq!(files.len(), 24);
    for (name, format, body) in files {
        println!("{name}");
        let documents = Documents::new(&body);
        if name.contains("404") {
            let Some(Failure::Provider(error)) = crate::decode(format, 404, &body).failure else {
                panic!()
            };
            assert_eq!(
                [&*error.kind, &error.message],
                *documents.texts(&["error/code", "error/message"])
            );
            continue;
        }
        let reply = crate::decode(format, 200, &body).into_result().unwrap();
        let models = documents.texts(&["model", "message/model", "response/model", "modelVersion"]);
        assert_eq!(reply.model.as_deref(), Some(models[0]));

        let read = documents.count(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/cache_read_input_tokens",
            "/cachedContentTokenCount",
        ]);
        let written = documents.count(&[
            "/input_tokens_details/cache_write_tokens",
            "/cache_creation_input_tokens",
        ]);
        let input = documents.count(&["/prompt_tokens", "/input_tokens", "/promptTokenCount"]);
        let (input, output) = match documents.count(&["/total_tokens", "/totalTokenCount"]) {
            Some(total) => (input, Some(total - input.unwrap())),
            None => (
                input.map(|fresh| fresh + read.unwrap() + written.unwrap()),
                documents.count(&["/output_tokens"]),
            ),
        };
        let reasoning = documents.count(&[
            "/completion_tokens_details/reasoning_tokens",
            "/output_tokens_details/reasoning_tokens",
            "/thoughtsTokenCount",
        ]);
        let expected = runtail_mapping::Usage {
            input,
            output,
            cache_read: read,
            cache_write: written,
            reasoning,
        };
        assert_eq!(reply.usage, expected);

        let names = documents.texts(&[
            "choices/*/message/tool_calls/*/function/name",
            "choices/*/delta/tool_calls/*/function/name",
            "output/*/name",
            "response/output/*/name",
            "content/*/name",
            "content_block/name",
            "candidates/*/content/parts/*/functionCall/name",
        ]);
        assert_eq!(
            reply
                .tool_calls()
                .map(|call| &call.name)
                .collect::<Vec<_>>(),
            names
        );
        let arguments = documents.all(&[
            "choices/*/message/tool_calls/*/function/arguments",
            "choices/*/delta/tool_calls/*/function/arguments",
            "output/*/arguments",
            "response/output/*/arguments",
            "delta/partial_json",
            "candidates/*/content/parts/*/functionCall/args",
        ]);
        let arguments: String = arguments
            .iter()
            .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
            .collect();
        let ours: String = reply.tool_calls().map(|call| &*call.arguments).collect();
        match format {
            Format::Gemini => assert_eq!(ours.replace(": ", ":"), arguments),
            _ => assert_eq!(ours, arguments),
        }
        let text = documents.texts(&[
            "choices/*/message/content",
            "choices/*/message/refusal",
            "choices/*/delta/content",
            "choices/*/delta/refusal",
            "output/*/content/*/text",
            "content/*/text",
            "delta/text",
            "candidates/*/content/parts/*/text",
        ]);
        assert_eq!(reply.text(), text.concat());

        let named = [
            ("length", FinishReason::Length),
            ("refusal", FinishReason::Refusal),
            ("safety", FinishReason::Filter),
        ];
        let usual = if names.is_empty() {
            FinishReason::Stop
        } else {
            FinishReason::ToolCall
        };
        assert_eq!(
            reply.finish_reason,
            named
                .iter()
                .find(|(word, _)| name.contains(word))
                .map_or(usual, |named| named.1)
        );

        let again = crate::decode(
            format,
            200,
            Endpoint::from(format).encode_stream(&reply).body(),
        );
        assert_eq!(again.into_result().unwrap(), reply);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_requests_decode_to_what_they_say() {
    let files = files(".request.");
    assert_eq!(files.len(), 19);
    for (name, format, body) in files {
        let documents = Documents::new(&body);
        let request = Endpoint::from(format)
            .decode_request(body.as_bytes(), Detail::Content)
            .unwrap();
        assert_eq!(
            request.model.as_deref(),
            documents.texts(&["model"]).pop(),
            "{name}"
        );
        let tools = documents.texts(&[
            "tools/*/name",
            "tools/*/function/name",
            "tools/*/functionDeclarations/*/name",
        ]);
        assert_eq!(
            request
                .tools
                .iter()
                .map(|tool| &tool.name)
                .collect::<Vec<_>>(),
            tools,
            "{name}"
        );
        let text = documents.texts(&[
            "system/*/text",
            "systemInstruction/parts/*/text",
            "messages/*/content",
            "messages/*/content/*/text",
            "input/*/content",
            "input/*/content/*/text",
            "contents/*/parts/*/text",
        ]);
        assert_eq!(
            request
                .messages
                .iter()
                .map(|message| message.text())
                .collect::<String>(),
            text.concat(),
            "{name}"
        );
    }
}
