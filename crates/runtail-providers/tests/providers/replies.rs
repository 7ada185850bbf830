use runtail_mapping::{FinishReason, Message, Part, Reply, Role, ToolCall, Usage};
use runtail_providers::{DecodeError, Detail, Endpoint, Failure, Format, ProviderError};

use crate::{FORMATS, decode};

fn reply() -> Reply {
    let call = |id, arguments| Part::ToolCall(ToolCall::new("find", arguments).with_id(id));
    let thought = Part::Reasoning { text: "Hm.".into() };
    let parts = vec![
        thought,
        Part::text("Zoë said \"{hi\"\n😀"),
        call("a", r#"{"z": 1, "a": [2]}"#),
        call("b", "{}"),
    ];
    let usage = Usage::new(100, 20).with_cache_read(60).with_reasoning(5);
    Reply::new(Message::new(Role::Assistant, parts))
        .with_model("m")
        .with_id("r")
        .with_usage(usage)
}

fn events(data: &[&str]) -> String {
    data.iter()
        .map(|data| format!("data: {data}\n\n"))
        .collect()
}

#[test]
fn what_is_encoded_decodes_to_the_same_reply() {
    let array = Endpoint::recognize("POST", "/v1beta/models/m:streamGenerateContent").unwrap();
    let mut cut = reply();
    cut.finish_reason = FinishReason::Length;
    for endpoint in FORMATS.map(Endpoint::from).into_iter().chain([array]) {
        for expected in [reply(), cut.clone()] {
            let stream = endpoint.encode_stream(&expected).body();
            let saved = format!("\u{feff}{}", stream.trim_end().replace('\n', "\r\n"));
            for body in [endpoint.encode_reply(&expected).body(), stream, saved] {
                let mut reply = decode(endpoint.clone(), 200, &body)
                    .into_result()
                    .expect(&body);
                reply.raw_finish_reason = None;
                assert_eq!(reply, expected, "{body}");
            }
        }
    }
}

#[test]
fn a_refusal_is_told_from_a_stop() {
    let refusal =
        Reply::new(Message::assistant("No.")).with_finish_reason(FinishReason::Refusal, "x");
    for format in &FORMATS[..3] {
        let endpoint = Endpoint::from(*format);
        for encoded in [
            endpoint.encode_reply(&refusal),
            endpoint.encode_stream(&refusal),
        ] {
            let reply = decode(*format, 200, encoded.body()).reply;
            assert_eq!(
                (reply.finish_reason, &*reply.text()),
                (FinishReason::Refusal, "No.")
            );
        }
    }
    let blocked = decode(
        Format::Gemini,
        200,
        r#"{"promptFeedback":{"blockReason":"OTHER"}}"#,
    );
    assert_eq!(
        blocked.into_result().unwrap().finish_reason,
        FinishReason::Filter
    );
}

#[test]
fn a_body_cut_before_its_finish_reason_is_incomplete() {
    for endpoint in FORMATS.map(Endpoint::from) {
        for encoded in [
            endpoint.encode_reply(&reply()),
            endpoint.encode_stream(&reply()),
        ] {
            let body = encoded.body();
            for len in 0..body.len() {
                let cut = endpoint.decode_reply(200, &body.as_bytes()[..len], Detail::Content);
                match cut.failure {
                    None => assert_eq!(cut.reply.message, reply().message),
                    Some(failure) => assert_eq!(failure, Failure::Incomplete, "{len} of {body}"),
                }
            }
        }
    }
}

#[test]
fn a_stream_says_when_output_begins_and_keeps_what_came_before_an_error() {
    let endpoint = Endpoint::from(Format::Anthropic);
    let mut decoder = endpoint.reply_decoder(200, Detail::Content);
    for (index, chunk) in endpoint.encode_stream(&reply()).chunks[..6]
        .iter()
        .enumerate()
    {
        decoder.push(chunk.as_bytes());
        assert_eq!(
            (decoder.has_output(), decoder.has_ended()),
            (index >= 2, false)
        );
    }
    decoder.push(
        events(&[r#"{"type":"error","error":{"type":"overloaded_error","message":"Busy"}}"#])
            .as_bytes(),
    );
    let decoded = decoder.finish();
    assert!(
        matches!(decoded.failure, Some(Failure::Provider(error)) if error.kind == "overloaded_error")
    );
    assert_eq!(
        (decoded.reply.text(), decoded.reply.usage.input),
        (reply().text(), Some(100))
    );
    assert_eq!(decoded.reply.finish_reason, FinishReason::Error);
}

#[test]
fn errors_keep_their_kind_and_hide_their_message() {
    let error = ProviderError {
        status: 429,
        kind: "rate_limit".into(),
        message: "canary".into(),
    };
    for format in FORMATS {
        let encoded = Endpoint::from(format).encode_error(&error);
        let failure = decode(format, encoded.status, encoded.body())
            .failure
            .unwrap();
        assert!(!format!("{failure} {failure:?} {encoded:?}").contains("canary"));
        assert_eq!(failure, Failure::Provider(error.clone()));
    }
    let gateway = ProviderError {
        status: 502,
        kind: "502".into(),
        message: "<html>".into(),
    };
    assert_eq!(
        decode(Format::OpenAiChat, 502, "<html>").failure,
        Some(Failure::Provider(gateway))
    );
}

#[test]
fn other_bodies_are_undecodable() {
    for format in FORMATS {
        let bodies = [
            ("{}", DecodeError::WrongShape),
            ("{oops}", DecodeError::NotJson),
            ("<html>\n\n", DecodeError::NotJson),
        ];
        for (body, cause) in bodies {
            assert_eq!(
                decode(format, 200, body).failure,
                Some(Failure::Undecodable(cause))
            );
        }
    }
}

#[test]
fn endless_bodies_are_given_up() {
    for start in ["{", "[{", "data: "] {
        let mut decoder = Endpoint::from(Format::Gemini).reply_decoder(200, Detail::Facts);
        decoder.push(start.as_bytes());
        (0..33).for_each(|_| decoder.push(&vec![b'x'; 1 << 20]));
        assert_eq!(
            decoder.finish().failure,
            Some(Failure::Undecodable(DecodeError::TooLarge))
        );
    }
}

#[test]
fn compatible_servers_quirks_are_read() {
    let stream = events(&[
        r#"{"choices":[{"delta":{"content":"\ud83d","tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":{"x":1}}}]}}]}"#,
        r#"{"choices":[{"index":1,"delta":{"content":"another choice"}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"b","function":{"name":"g","arguments":"{"}}]}}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"id":"","function":{"name":"","arguments":"}"}}]},"finish_reason":"stop"}]}"#,
        r#"{"choices":null,"usage":{"prompt_tokens":10,"completion_tokens":2,"total_tokens":17,"cost":0.5,"completion_tokens_details":{"reasoning_tokens":5}}}"#,
    ]);
    let reply = decode(Format::OpenAiChat, 200, stream)
        .into_result()
        .unwrap();
    let calls: Vec<_> = reply
        .tool_calls()
        .map(|call| (&*call.name, &*call.arguments))
        .collect();
    assert_eq!(calls, [("f", r#"{"x":1}"#), ("g", "{}")]);
    assert!(!reply.text().contains("another"));
    assert_eq!(
        (reply.finish_reason, reply.usage.output, reply.cost_usd),
        (FinishReason::ToolCall, Some(7), Some(0.5))
    );
}
