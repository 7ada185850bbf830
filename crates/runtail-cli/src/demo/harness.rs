//! An agent's loop as a team would write it, except that a script says what models and tools return.

use runtail::{
    Decision, Failure, FinishReason, Message, Part, Reply, Role, Run, Termination, ToolCall,
    ToolDefinition, Toolset, Usage,
};
use serde_json::{Map, Value, json};

use super::stage::Stage;

const BYTES_PER_TOKEN: usize = 4;
const MAX_OUTPUT_TOKENS: u64 = 4096;
/// The instructions and the task, which are never pruned.
const PINNED: usize = 2;
/// How many of the latest messages pruning leaves.
const RECENT: usize = 4;

/// A model, and the habits of its provider.
pub(super) struct Model {
    pub(super) name: &'static str,
    served_as: &'static str,
    provider: &'static str,
    id_prefix: &'static str,
    /// Its words for a stop, a tool call and the token limit.
    finish_words: [&'static str; 3],
    millis_per_token: u64,
    bills_cache_writes: bool,
    reasons: bool,
}

pub(super) const GPT_4O_MINI: Model = Model {
    name: "gpt-4o-mini",
    served_as: "gpt-4o-mini-2024-07-18",
    provider: "openai",
    id_prefix: "chatcmpl-",
    finish_words: ["stop", "tool_calls", "length"],
    millis_per_token: 14,
    bills_cache_writes: false,
    reasons: false,
};
pub(super) const GPT_41_MINI: Model = Model {
    name: "gpt-4.1-mini",
    served_as: "gpt-4.1-mini-2025-04-14",
    ..GPT_4O_MINI
};
pub(super) const SONNET: Model = Model {
    name: "claude-sonnet-4-5",
    served_as: "claude-sonnet-4-5-20250929",
    provider: "anthropic",
    id_prefix: "msg_",
    finish_words: ["end_turn", "tool_use", "max_tokens"],
    millis_per_token: 18,
    bills_cache_writes: true,
    reasons: false,
};
pub(super) const FLASH: Model = Model {
    name: "gemini-2.5-flash",
    served_as: "gemini-2.5-flash",
    provider: "gcp.gemini",
    id_prefix: "",
    finish_words: ["STOP", "STOP", "MAX_TOKENS"],
    millis_per_token: 5,
    bills_cache_writes: false,
    reasons: true,
};

/// What is the same in each of an agent's runs.
pub(super) struct Profile {
    pub(super) model: &'static Model,
    pub(super) instructions: &'static str,
    /// A name, a description and the names of the parameters.
    pub(super) tools: &'static [(&'static str, &'static str, &'static [&'static str])],
    pub(super) max_steps: u32,
    /// The context is pruned when it has more tokens than this.
    pub(super) context_budget: u64,
}

impl Profile {
    fn toolset(&self) -> Toolset {
        let define = |&(name, description, parameters): &(&str, &str, &[&str])| {
            let properties: Map<_, _> = parameters
                .iter()
                .map(|&name| (name.into(), json!({ "type": "string" })))
                .collect();
            ToolDefinition::new(name)
                .with_description(description)
                .with_parameters(
                    &json!({ "type": "object", "properties": properties, "required": parameters }),
                )
        };
        self.tools.iter().map(define).collect()
    }
}

/// A tool call that the model will ask for, and what will come of it.
pub(super) struct Use {
    call: ToolCall,
    millis: u64,
    result: Result<String, Failure>,
}

impl Use {
    pub(super) fn of(tool: &str, arguments: Value, millis: u64, result: impl ToString) -> Self {
        Self {
            call: ToolCall::new(tool, arguments.to_string()),
            millis,
            result: Ok(result.to_string()),
        }
    }

    /// Makes its result the text of an error.
    pub(super) fn failing(mut self, kind: &'static str) -> Self {
        self.result = self.result.and_then(|text| Err(Failure::new(kind, text)));
        self
    }
}

/// The state of one agent's loop.
pub(super) struct Harness<'a> {
    pub(super) run: Run,
    pub(super) stage: &'a Stage,
    profile: &'static Profile,
    model: &'static Model,
    tools: Toolset,
    history: Vec<Message>,
    /// How many tokens of the context the provider has in its cache.
    cached: u64,
    steps: u32,
}

impl<'a> Harness<'a> {
    pub(super) fn new(run: Run, stage: &'a Stage, profile: &'static Profile, task: &str) -> Self {
        Self {
            run,
            stage,
            profile,
            model: profile.model,
            tools: profile.toolset(),
            history: vec![Message::system(profile.instructions), Message::user(task)],
            cached: 0,
            steps: 0,
        }
    }

    /// The model answers in words.
    pub(super) fn say(&mut self, text: &str) -> Result<(), Failure> {
        self.step(text, &[], false).map(drop)
    }

    /// The model's answer is cut at the token limit.
    pub(super) fn say_too_much(&mut self, text: &str) -> Result<(), Failure> {
        let limit = MAX_OUTPUT_TOKENS as usize * BYTES_PER_TOKEN;
        let long: String = text.chars().cycle().take(limit).collect();
        self.step(&long, &[], true).map(drop)
    }

    /// The model asks for these tools, and they run side by side.
    pub(super) fn act<const N: usize>(
        &mut self,
        text: &str,
        uses: [Use; N],
    ) -> Result<(), Failure> {
        let calls = self.step(text, &uses.each_ref().map(|one| one.call.clone()), false)?;
        let start = self.stage.now();
        let mut end = start;
        for (call, Use { millis, result, .. }) in calls.iter().zip(uses) {
            self.stage.set_time(start);
            self.execute(call, |stage| {
                stage.pass(millis);
                result
            });
            end = end.max(self.stage.now());
        }
        self.stage.set_time(end);
        Ok(())
    }

    /// The model asks for a tool that is another agent, of the same name.
    pub(super) fn delegate(
        &mut self,
        name: &str,
        profile: &'static Profile,
        task: &str,
        script: impl FnOnce(&mut Harness<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let call = ToolCall::new(name, json!({ "question": task }).to_string());
        let subagent = self.run.subagent(name);
        let calls = self.step("", &[call], false)?;
        self.execute(&calls[0], |stage| {
            subagent.run_sync(|run| {
                let mut helper = Harness::new(run, stage, profile, task);
                script(&mut helper)?;
                Ok(helper
                    .history
                    .pop()
                    .map(|answer| answer.text().into())
                    .unwrap_or_default())
            })
        });
        Ok(())
    }

    /// The model asks for a tool, and the harness will not run it.
    pub(super) fn reject(&mut self, text: &str, call: ToolCall, why: &str) -> Result<(), Failure> {
        let calls = self.step(text, &[call], false)?;
        self.decide(Decision::tool_rejected(&calls[0].name, why));
        let refusal = Message::tool_result(&calls[0], format!("Not allowed: {why}."));
        self.history.push(refusal);
        Ok(())
    }

    /// The user takes a while, and says this.
    pub(super) fn hear(&mut self, text: &str) -> Result<(), Failure> {
        let said = self.run.user_turn().call_sync(|| {
            self.stage.pass(9000);
            Ok::<_, Failure>(Message::user(text))
        })?;
        self.history.push(said);
        Ok(())
    }

    /// A model call fails with an HTTP status.
    pub(super) fn fail_call(&mut self, status: &'static str, message: &str) -> Failure {
        let call = self.chat().start();
        self.stage.pass(350);
        call.fail(Failure::new(status, message), None)
    }

    pub(super) fn fall_back(&mut self, to: &'static Model, why: &str) {
        self.decide(Decision::model_fallback(self.model.name, to.name, why));
        (self.model, self.cached) = (to, 0);
    }

    pub(super) fn decide(&self, decision: Decision) {
        self.stage.pass(1);
        self.run.decision(decision);
        self.stage.pass(1);
    }

    fn chat(&self) -> runtail::Chat<'_> {
        self.stage.pass(1);
        self.run
            .chat(self.model.provider, self.model.name)
            .messages(&self.history)
            .tools(&self.tools)
    }

    /// One model call. Gives the tool calls of its reply, with their ids.
    fn step(
        &mut self,
        text: &str,
        calls: &[ToolCall],
        cut: bool,
    ) -> Result<Vec<ToolCall>, Failure> {
        if self.steps == self.profile.max_steps {
            self.run.set_termination(Termination::StepCap);
            let message = format!("no answer in {} steps", self.steps);
            return Err(Failure::new("step_cap", message));
        }
        self.steps += 1;
        self.prune();
        let with_id = |call: &ToolCall| call.clone().with_id(self.stage.id("call_"));
        let calls: Vec<_> = calls.iter().map(with_id).collect();
        let words = (!text.is_empty()).then(|| Part::text(text));
        let parts = words
            .into_iter()
            .chain(calls.iter().cloned().map(Part::ToolCall));
        let message = Message::new(Role::Assistant, parts.collect());
        let (usage, [stop, tool_call, length]) = (self.usage(&message), self.model.finish_words);
        let (reason, word) = match calls.is_empty() {
            _ if cut => (FinishReason::Length, length),
            true => (FinishReason::Stop, stop),
            false => (FinishReason::ToolCall, tool_call),
        };
        let reply = self.chat().call_sync(|| {
            let first_token = self.stage.pass(420);
            self.stage
                .pass(usage.output.unwrap_or(0) * self.model.millis_per_token);
            let reply = Reply::new(message)
                .with_finish_reason(reason, word)
                .with_model(self.model.served_as)
                .with_id(self.stage.id(self.model.id_prefix))
                .with_usage(usage)
                .with_time_to_first_token(first_token);
            Ok::<_, Failure>(reply)
        })?;
        self.cached = self.context_tokens();
        self.history.push(reply.message);
        Ok(calls)
    }

    fn usage(&self, reply: &Message) -> Usage {
        let input = self.context_tokens();
        let thoughts = self.model.reasons.then(|| self.stage.number(40, 260));
        let output = tokens(reply).min(MAX_OUTPUT_TOKENS) + thoughts.unwrap_or(0);
        Usage {
            reasoning: thoughts,
            cache_write: self.model.bills_cache_writes.then(|| input - self.cached),
            ..Usage::new(input, output).with_cache_read(self.cached)
        }
    }

    fn context_tokens(&self) -> u64 {
        const TOKENS_PER_TOOL: u64 = 180;
        let messages: u64 = self.history.iter().map(tokens).sum();
        messages + TOKENS_PER_TOOL * self.profile.tools.len() as u64
    }

    fn prune(&mut self) {
        let before = self.context_tokens();
        // A tool's result must not outlive its call.
        let first_kept = (PINNED + 1..=self.history.len().saturating_sub(RECENT))
            .rfind(|&index| self.history[index].role() == Role::Assistant);
        if let Some(end) = first_kept.filter(|_| before > self.profile.context_budget) {
            self.history.drain(PINNED..end);
            self.cached = 0;
            self.decide(Decision::context_pruned(
                PINNED..end,
                before,
                self.context_tokens(),
            ));
        }
    }

    fn execute(&mut self, call: &ToolCall, tool: impl FnOnce(&Stage) -> Result<String, Failure>) {
        let result = self.run.tool(call).call_sync(|| tool(self.stage));
        let text = result.unwrap_or_else(|failure| failure.message().into());
        self.history.push(Message::tool_result(call, text));
    }
}

fn tokens(message: &Message) -> u64 {
    const FRAMING: usize = 12;
    (FRAMING + message.text_len() / BYTES_PER_TOKEN) as u64
}
