//! Taking secrets and personal data out of what is about to be written down.

use std::sync::Arc;

use foldhash::HashMap;
use runtail::{Failure, Message, ToolDefinition};
use runtail_core::content::{Redactor, RedactorError};

use crate::mask::Mask;
use crate::matching::{Bindings, replace_placeholders};
use crate::recording::{Event, Recording, map_message};

/// Replaces what the redactor finds with placeholders, numbered as they appear. The same run then gives
/// the same file, and no hash of a secret is committed. Use one for each case.
pub struct Scrubber {
    redactor: Redactor,
    mask: Mask,
    numbered: HashMap<String, String>,
    /// The highest number in use.
    last: u64,
    messages: HashMap<u128, Message>,
    tools: Option<[Arc<[ToolDefinition]>; 2]>,
}

impl Scrubber {
    /// The built-in rules, and these regular expressions.
    pub fn new(patterns: &[String]) -> Result<Self, RedactorError> {
        Ok(Self {
            redactor: Redactor::new([0; 32], patterns, None)?,
            mask: Mask::default(),
            numbered: HashMap::default(),
            last: 0,
            messages: HashMap::default(),
            tools: None,
        })
    }

    /// Goes on from a case's text, whose placeholders keep their numbers and the values bound to them.
    pub(crate) fn continuing(mut self, case: &str, bindings: &Bindings) -> Self {
        for range in Redactor::placeholders(case) {
            let placeholder = &case[range];
            let number = placeholder.trim_end_matches(']').rsplit(':').next();
            let number = number
                .filter(|digits| digits.starts_with("0000"))
                .and_then(|digits| digits.parse().ok());
            self.last = self.last.max(number.unwrap_or(0));
            self.numbered.insert(placeholder.into(), placeholder.into());
        }
        // For the values that the mask leaves to the redactor.
        for (placeholder, value) in bindings.iter() {
            let found = self.redactor.redact(value);
            (self.numbered).insert(found.trim_matches('"').into(), placeholder.into());
        }
        let mask = bindings.mask();
        Self { mask, ..self }
    }

    pub(crate) fn text(&mut self, text: &str) -> String {
        let masked = self.mask.apply(text);
        replace_placeholders(&self.redactor.redact(&masked), |found| {
            let numbered = self.numbered.entry(found.into()).or_insert_with(|| {
                self.last += 1;
                format!(
                    "{}:{:012}]",
                    found.split(':').next().unwrap_or_default(),
                    self.last
                )
            });
            numbered.clone()
        })
    }

    pub(crate) fn recording(&mut self, run: &mut Arc<Recording>) {
        for event in &mut Arc::make_mut(run).events {
            match event {
                Event::Model(step) => {
                    let step = Arc::make_mut(step);
                    step.messages
                        .iter_mut()
                        .for_each(|message| self.message(message));
                    step.tools = self.tools(&step.tools);
                    self.result(&mut step.result, |this, reply| {
                        this.message(&mut reply.message)
                    });
                }
                Event::Tool(tool) => {
                    let tool = Arc::make_mut(tool);
                    tool.call.arguments = self.text(&tool.call.arguments);
                    tool.subagents
                        .iter_mut()
                        .for_each(|run| self.recording(run));
                    self.result(&mut tool.result, |this, text| *text = this.text(text));
                }
                Event::User(turn) => self.result(&mut turn.said, Self::message),
                Event::Subagent(run) => self.recording(run),
            }
        }
    }

    fn result<T>(
        &mut self,
        result: &mut Result<T, Failure>,
        scrub: impl FnOnce(&mut Self, &mut T),
    ) {
        match result {
            Ok(value) => scrub(self, value),
            Err(failure) => {
                *failure = Failure::new(self.text(failure.kind()), self.text(failure.message()))
            }
        }
    }

    fn message(&mut self, message: &mut Message) {
        let digest = message.digest();
        if !self.messages.contains_key(&digest) {
            // No pattern can see into an image.
            let clean = map_message(message, &mut |text| self.text(text), false);
            self.messages.insert(digest, clean);
        }
        *message = self.messages[&digest].clone();
    }

    fn tools(&mut self, tools: &Arc<[ToolDefinition]>) -> Arc<[ToolDefinition]> {
        if let Some([_, clean]) = self.tools.as_ref().filter(|[latest, _]| latest == tools) {
            return Arc::clone(clean);
        }
        let mut clean = tools.to_vec();
        for text in clean
            .iter_mut()
            .flat_map(|tool| [&mut tool.description, &mut tool.parameters])
            .flatten()
        {
            *text = self.text(text);
        }
        Arc::clone(&self.tools.insert([Arc::clone(tools), clean.into()])[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_recording_keeps_the_placeholders_of_the_old_one() {
        let case = "[card:000000000001] for [redacted:000000000002]";
        let mut bindings = Bindings::default();
        assert!(bindings.text(case, "4111111111111111 for Project \"Falcon\""));
        let mut scrubber = Scrubber::new(&[]).unwrap().continuing(case, &bindings);
        assert_eq!(
            scrubber.text(r#"[4111111111111111,"Project \"Falcon\"","ada@example.com"]"#),
            r#"["[card:000000000001]","[redacted:000000000002]","[email:000000000003]"]"#
        );
    }
}
