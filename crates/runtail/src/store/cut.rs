//! Finding the messages in another instrumentation's JSON, whatever its shape.

/// How many objects that wrap a history are looked into.
const MAX_WRAPPERS: u32 = 3;

/// A stretch of a text.
pub(super) enum Stretch<'a> {
    /// An object in a list, as a message is.
    Item(&'a str),
    Between(&'a str),
}

/// Cuts any text into stretches that, joined, are that text.
pub(super) fn cut(text: &str) -> Vec<Stretch<'_>> {
    let mut stretches = Vec::new();
    match text.trim_start().starts_with(['[', '{']) {
        true => cut_json(text, 0, &mut stretches),
        false => stretches.push(Stretch::Between(text)),
    }
    stretches
}

fn cut_json<'a>(text: &'a str, wrappers: u32, out: &mut Vec<Stretch<'a>>) {
    let mut open = Vec::new();
    // Where the item at hand began, and how many brackets were open then.
    let mut item = None;
    let mut done = 0;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, byte)) = bytes.next().filter(|&(_, byte)| byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'[' | b'{' => {
                if byte == b'{' && item.is_none() && open.last() == Some(&b'[') {
                    item = Some((at, open.len()));
                }
                open.push(byte);
            }
            b']' | b'}' => {
                open.pop();
                let Some((start, _)) = item.take_if(|(_, depth)| *depth == open.len()) else {
                    continue;
                };
                out.push(Stretch::Between(&text[done..start]));
                done = at + 1;
                match &text[start..done] {
                    wrapper if wrappers < MAX_WRAPPERS && wrapper.contains("\"messages\"") => {
                        cut_json(wrapper, wrappers + 1, out);
                    }
                    object => out.push(Stretch::Item(object)),
                }
            }
            _ => {}
        }
    }
    out.push(Stretch::Between(&text[done..]));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn stretches_join_into_the_text(text in r#"\[([\[\]{}",é\\]|"messages"){0,40}"#) {
            let texts = cut(&text).into_iter().map(|(Stretch::Item(it) | Stretch::Between(it))| it);
            prop_assert_eq!(texts.collect::<String>(), text);
        }
    }
}
