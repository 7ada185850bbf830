//! The four providers' requests and replies, whole and streamed.
#![no_main]

use runtail_providers::{Detail, Endpoint, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let detail = [Detail::Facts, Detail::Content][bytes.len() % 2];
    for format in [
        Format::OpenAiChat,
        Format::OpenAiResponses,
        Format::Anthropic,
        Format::Gemini,
    ] {
        let endpoint = Endpoint::from(format);
        let _ = endpoint.decode_request(bytes, detail);
        assert!(endpoint.decode_reply(429, bytes, detail).failure.is_some());

        let mut decoder = endpoint.reply_decoder(200, detail);
        bytes
            .chunks(1 + bytes.len() % 97)
            .for_each(|piece| decoder.push(piece));
        assert_eq!(
            decoder.finish(),
            endpoint.decode_reply(200, bytes, detail),
            "pieces make no difference"
        );
    }
    Endpoint::recognize(
        "POST",
        &String::from_utf8_lossy(&bytes[..bytes.len().min(100)]),
    );
});
