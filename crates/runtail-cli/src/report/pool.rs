//! The page's texts and messages, each stored once however many steps and runs hold it.

use foldhash::HashMap;
use runtail_mapping::{Message, Part, Role};
use serde::Serialize;

use crate::steps::describe_part;
use crate::units::count;

/// A longer text keeps half of this from each end.
const MAX_TEXT: usize = 32 << 10;

/// A part's kind, unless it is plain text, and the number of its text.
pub(super) type PooledPart = (Option<String>, usize);

#[derive(Default, Serialize)]
pub(super) struct Pool {
    texts: Vec<String>,
    messages: Vec<(Role, Vec<PooledPart>)>,
    #[serde(skip)]
    text_numbers: HashMap<String, usize>,
    #[serde(skip)]
    message_numbers: HashMap<u128, usize>,
    #[serde(skip)]
    bytes: usize,
    #[serde(skip)]
    cut: u64,
}

impl Pool {
    pub(super) fn text(&mut self, whole: &str) -> usize {
        let is_long = whole.len() > MAX_TEXT;
        let text = match is_long {
            true => &without_middle(whole),
            false => whole,
        };
        if let Some(&number) = self.text_numbers.get(text) {
            return number;
        }
        self.cut += u64::from(is_long);
        self.bytes += text.len();
        self.text_numbers.insert(text.into(), self.texts.len());
        self.texts.push(text.into());
        self.texts.len() - 1
    }

    pub(super) fn part(&mut self, part: &Part) -> PooledPart {
        let (kind, text) = describe_part(part);
        (kind, self.text(&text))
    }

    pub(super) fn message(&mut self, message: &Message) -> usize {
        if let Some(&number) = self.message_numbers.get(&message.digest()) {
            return number;
        }
        let parts = message.parts().iter().map(|it| self.part(it)).collect();
        self.bytes += 16 * (1 + message.parts().len());
        (self.message_numbers).insert(message.digest(), self.messages.len());
        self.messages.push((message.role(), parts));
        self.messages.len() - 1
    }

    /// About how much it adds to the page.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many texts lost their middle.
    pub(super) fn cut(&self) -> u64 {
        self.cut
    }
}

fn without_middle(text: &str) -> String {
    let head = text.floor_char_boundary(MAX_TEXT / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT / 2);
    let gap = count((tail - head) as u64);
    format!(
        "{}\n[… {gap} bytes left out …]\n{}",
        &text[..head],
        &text[tail..]
    )
}
