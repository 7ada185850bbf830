use runtail_mapping::{Media, Message, Part, Role, ToolCall, ToolDefinition};
use runtail_providers::{DecodeError, Detail, Endpoint, Format};
use serde_json::json;

#[test]
fn model_calls_are_told_from_other_requests() {
    for (path, format) in [
        ("/v1/chat/completions", Some(Format::OpenAiChat)),
        (
            "/openai/deployments/d/chat/completions?api-version=1",
            Some(Format::OpenAiChat),
        ),
        ("/v1/responses", Some(Format::OpenAiResponses)),
        ("/v1/messages?beta=true", Some(Format::Anthropic)),
        (
            "/v1/projects/p/publishers/anthropic/models/claude@1:streamRawPredict",
            Some(Format::Anthropic),
        ),
        (
            "/v1beta/models/gemini-2.5-pro:generateContent?key=canary",
            Some(Format::Gemini),
        ),
        ("/v1/completions", None),
        ("/v1/messages/count_tokens", None),
        ("/v1/threads/t/messages", None),
        ("/v1/surveys/7/responses", None),
        ("/v1beta/models/gemini-2.5-pro:countTokens", None),
    ] {
        let endpoint = Endpoint::recognize("POST", path);
        assert!(!format!("{endpoint:?}").contains("canary"));
        assert_eq!(endpoint.map(|endpoint| endpoint.format()), format, "{path}");
        assert_eq!(Endpoint::recognize("GET", path), None);
    }
    let chat = Endpoint::from(Format::OpenAiChat);
    assert_eq!(
        ["api.x.ai", "a.openai.azure.com", "localhost"].map(|host| chat.provider(host)),
        ["x_ai", "azure.ai.openai", "openai"]
    );
}

#[test]
fn one_conversation_reads_the_same_in_every_format() {
    let (schema, url) = (json!({"type": "object"}), "data:image/png;base64,AAAA");
    let bodies = [
        (
            "/v1/chat/completions",
            4,
            json!({"model": "m", "stream": true, "max_completion_tokens": 9,
            "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": schema}}],
            "messages": [
                {"role": "developer", "content": "s"},
                {"role": "user", "content": [{"type": "text", "text": "u"}, {"type": "image_url", "image_url": {"url": url}}]},
                {"role": "assistant", "content": "a", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
                {"role": "tool", "tool_call_id": "c", "content": "{}"}]}),
        ),
        (
            "/v1/responses",
            5,
            json!({"model": "m", "stream": true, "max_output_tokens": 9, "instructions": "s",
            "tools": [{"type": "function", "name": "f", "description": "d", "parameters": schema}],
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "u"}, {"type": "input_image", "image_url": url}]},
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
                {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "c", "output": "{}"}]}),
        ),
        (
            "/v1/messages",
            4,
            json!({"model": "m", "stream": true, "max_tokens": 9, "system": "s",
            "tools": [{"name": "f", "description": "d", "input_schema": schema}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "u"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}]},
                {"role": "assistant", "content": [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "{}"}]}]}]}),
        ),
        (
            "/v1beta/models/m:streamGenerateContent?alt=sse",
            4,
            json!({"generationConfig": {"maxOutputTokens": 9},
            "system_instruction": {"parts": {"text": "s"}},
            "tools": [{"functionDeclarations": [{"name": "f", "description": "d", "parameters": schema}]}],
            "contents": [
                {"parts": [{"text": "u"}, {"inline_data": {"mime_type": "image/png", "data": "AAAA"}}]},
                {"role": "model", "parts": [{"text": "a"}, {"functionCall": {"id": "c", "name": "f"}}]},
                {"role": "user", "parts": [{"functionResponse": {"id": "c", "name": "f", "response": {}}}]}]}),
        ),
    ];
    let call = ToolCall::new("f", "{}").with_id("c");
    let image = Media {
        modality: "image".into(),
        mime_type: Some("image/png".into()),
        source: "AAAA".into(),
    };
    let expected = [
        Message::system("s"),
        Message::new(Role::User, vec![Part::text("u"), Part::Blob(image)]),
        Message::new(
            Role::Assistant,
            vec![Part::text("a"), Part::ToolCall(call.clone())],
        ),
        Message::tool_result(&call, "{}"),
    ];
    for (path, count, body) in bodies {
        let endpoint = Endpoint::recognize("POST", path).unwrap();
        let decode = |detail| {
            endpoint
                .decode_request(body.to_string().as_bytes(), detail)
                .unwrap()
        };
        let mut request = decode(Detail::Content);
        assert_eq!(request.messages, expected, "{path}");
        assert_eq!(
            request.tools,
            [ToolDefinition::new("f")
                .with_description("d")
                .with_parameters(&schema)]
        );
        assert_eq!(
            (request.model.as_deref(), request.stream, request.max_tokens),
            (Some("m"), true, Some(9))
        );
        assert_eq!(request.message_count, count);
        (request.messages, request.tools) = (Vec::new(), vec![ToolDefinition::new("f")]);
        assert_eq!(decode(Detail::Facts), request);
    }
}

#[test]
fn other_bodies_are_refused() {
    let deep = format!(r#"{{"x":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for endpoint in crate::FORMATS.map(Endpoint::from) {
        assert_eq!(
            endpoint.decode_request(b"\xff", Detail::Content),
            Err(DecodeError::NotJson)
        );
        assert_eq!(
            endpoint.decode_request(deep.as_bytes(), Detail::Content),
            Err(DecodeError::WrongShape)
        );
    }
}

#[test]
fn both_details_measure_the_same_messages() {
    let endpoint = Endpoint::from(Format::OpenAiChat);
    for pad in 0..40 {
        let text = format!(r#"{}"}}]\"é{{ \\"#, "x".repeat(pad));
        let messages = json!([{"role": "user", "content": text}, {"role": "user", "content": [{"text": text}]}]);
        let body = json!({"a": {"messages": [{"b": 1}]}, "c": "messages", "d": text, "messages": messages, "model": "m"});
        for body in [body.to_string(), format!("{body:#}")] {
            let [facts, content] = [Detail::Facts, Detail::Content]
                .map(|detail| endpoint.decode_request(body.as_bytes(), detail).unwrap());
            assert_eq!(
                (facts.message_count, facts.context_bytes),
                (2, content.context_bytes)
            );
            assert_eq!(facts.model.as_deref(), Some("m"));
            assert!(
                endpoint
                    .decode_request(&body.as_bytes()[..body.len() - 20 - pad], Detail::Facts)
                    .is_err()
            );
        }
    }
}
