//! Every format, decoded and encoded.

mod recorded;
mod replies;
mod requests;

use runtail_providers::{Decoded, Detail, Endpoint, Format};

const FORMATS: [Format; 4] = [
    Format::OpenAiChat,
    Format::OpenAiResponses,
    Format::Anthropic,
    Format::Gemini,
];

/// Decodes a body, and checks that neither the way it is split nor the detail changes a fact.
fn decode(endpoint: impl Into<Endpoint>, status: u16, body: impl AsRef<[u8]>) -> Decoded {
    let (endpoint, body) = (endpoint.into(), body.as_ref());
    let whole = endpoint.decode_reply(status, body, Detail::Content);
    for size in [1, 2, 3, 7, 64, 1000] {
        let mut decoder = endpoint.reply_decoder(status, Detail::Content);
        body.chunks(size).for_each(|chunk| decoder.push(chunk));
        assert_eq!(decoder.finish(), whole, "in chunks of {size}");
    }
    let mut facts = endpoint.decode_reply(status, body, Detail::Facts);
    assert!(facts.reply.tool_calls().eq(whole.reply.tool_calls()));
    assert_eq!(
        facts.reply.message.parts().len(),
        facts.reply.tool_calls().count()
    );
    facts.reply.message = whole.reply.message.clone();
    assert_eq!(facts, whole);
    whole
}
