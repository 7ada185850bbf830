//! What each version writes, against that version's own model files and JSON schemas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use opentelemetry::{Array, KeyValue, Value};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use runtail_mapping::*;
use serde_json::json;
use yaml_rust2::{Yaml, YamlLoader};

use crate::schema::Schema;
use crate::{attributes, load_text, read_shared, round_trip, shared};

const VERSIONS: [(&str, &str); 4] = [
    ("1.36", "v1.36.0"),
    ("1.37", "v1.37.0"),
    ("1.41", "v1.41.1"),
    ("latest", "genai-2026-08-15"),
];

struct Convention {
    folder: &'static str,
    /// Attributes, groups, spans and metrics, by name. The two file syntaxes differ in little else.
    definitions: BTreeMap<String, Yaml>,
    schemas: BTreeMap<String, Schema>,
    faults: BTreeSet<String>,
}

fn items(list: &Yaml) -> &[Yaml] {
    list.as_vec().map_or(&[], Vec::as_slice)
}

fn first<'a>(node: &'a Yaml, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|&key| node[key].as_str())
}

impl Convention {
    fn open(folder: &'static str) -> Self {
        let mut definitions = BTreeMap::new();
        for file in ["registry", "spans", "metrics"] {
            let text = String::from_utf8(read_shared(&format!(
                "semconv/{folder}/model/gen-ai/{file}.yaml"
            )))
            .unwrap();
            let root = YamlLoader::load_from_str(&text).unwrap().remove(0);
            let top = [
                "groups",
                "attributes",
                "attribute_groups",
                "spans",
                "metrics",
            ]
            .map(|key| items(&root[key]));
            for node in top
                .iter()
                .copied()
                .flatten()
                .flat_map(|node| items(&node["attributes"]).iter().chain([node]))
            {
                if let Some(name) = first(node, &["metric_name", "id", "key", "name", "type"]) {
                    definitions.insert(name.trim_start_matches("span.").to_owned(), node.clone());
                }
            }
        }
        let schemas = definitions.keys().filter_map(|key| {
            let file = |part| {
                shared(&format!(
                    "semconv/{folder}/{part}/gen-ai/{}.json",
                    key.replace(['.', '_'], "-")
                ))
            };
            let json = std::fs::read(file("docs"))
                .or_else(|_| std::fs::read(file("model")))
                .ok()?;
            Some((key.clone(), Schema(serde_json::from_slice(&json).unwrap())))
        });
        Self {
            folder,
            schemas: schemas.collect(),
            definitions,
            faults: BTreeSet::new(),
        }
    }

    /// The attributes of a span or metric, and whether each is required.
    fn listed(&self, node: &Yaml) -> BTreeMap<String, bool> {
        let mut all = BTreeMap::new();
        let groups = items(&node["attributes"]).iter().chain([node]);
        for group in groups.filter_map(|it| first(it, &["extends", "ref_group"])) {
            all.extend(self.listed(&self.definitions[group.trim_start_matches("span.")]));
        }
        for attribute in items(&node["attributes"]) {
            if let Some(key) = attribute["ref"].as_str() {
                let is_required = all.entry(key.into()).or_default();
                if !attribute["requirement_level"].is_badvalue() {
                    *is_required = attribute["requirement_level"].as_str() == Some("required");
                }
            }
        }
        all
    }

    fn check_attributes(&mut self, name: &str, written: &[KeyValue]) {
        let mut listed = self.listed(&self.definitions[name]);
        // 1.36 names the operation for tool spans, and forgets to list its key.
        listed.entry("gen_ai.operation.name".into()).or_default();
        for (key, _) in listed.iter().filter(|(_, required)| **required) {
            if !written.iter().any(|pair| pair.key.as_str() == key) {
                self.faults.insert(format!("{name} lacks {key}"));
            }
        }
        for KeyValue { key, value, .. } in written
            .iter()
            .filter(|it| !it.key.as_str().starts_with("runtail."))
        {
            if !listed.contains_key(key.as_str()) {
                self.faults.insert(format!("{name} has no {key}"));
            } else if !self.has_right_value(key.as_str(), value) {
                self.faults.insert(format!("wrong value of {key}"));
            }
        }
    }

    fn has_right_value(&self, key: &str, value: &Value) -> bool {
        if key == "error.type" {
            return matches!(value, Value::String(_));
        }
        let kind = &self.definitions[key]["type"];
        match (kind.as_str(), value) {
            (None, Value::String(text)) => items(&kind["members"]).iter().any(|member| {
                member["value"].as_str() == Some(text.as_str())
                    && member["deprecated"].is_badvalue()
            }),
            (Some("any"), Value::String(text)) => self.schemas.get(key).is_none_or(|schema| {
                // One tricky sample holds a number that is legal JSON and beyond serde_json.
                let json = serde_json::from_str(&text.as_str().replace("1e400", "1"));
                json.is_ok_and(|json| schema.accepts(&json))
            }),
            (Some("string"), Value::String(_))
            | (Some("int"), Value::I64(_))
            | (Some("double"), Value::F64(_))
            | (Some("string[]"), Value::Array(Array::String(_))) => true,
            _ => false,
        }
    }

    fn check(mut self, mapping: &Mapping) -> BTreeSet<String> {
        let mut runner = TestRunner::deterministic();
        let providers = [
            "openai",
            "anthropic",
            "x_ai",
            "mistral_ai",
            "gcp.gemini",
            "aws.bedrock",
            "azure.ai.openai",
        ];
        let spans = [
            (SpanRole::Agent, "invoke_agent", "invoke_agent support"),
            (SpanRole::Model, "inference", "chat gpt-4o"),
            (SpanRole::Tool, "execute_tool", "execute_tool search"),
        ];
        for ((role, definition, name), provider) in spans
            .into_iter()
            .cycle()
            .zip(providers.into_iter().cycle())
            .take(210)
        {
            let facts = everything(role, provider);
            let kind = format!("{:?}", mapping.span_kind(role)).to_lowercase();
            let definition = format!("gen_ai.{definition}.{kind}");
            if self
                .definitions
                .get(&definition)
                .and_then(|it| first(it, &["span_kind", "kind"]))
                != Some(&kind)
            {
                self.faults
                    .insert(format!("no {definition} in {}", self.folder));
                continue;
            }
            if mapping.span_name(&facts) != name {
                self.faults.insert(format!("not named {name}"));
            }
            let content = round_trip::content()
                .new_tree(&mut runner)
                .unwrap()
                .current();
            self.check_attributes(&definition, &attributes(mapping, &facts, &content));
        }
        for metric in mapping.metrics() {
            let definition = self.definitions.get(metric.name);
            let stated = definition.map(|it| (it["unit"].as_str(), it["instrument"].as_str()));
            if stated
                != Some((
                    Some(metric.unit),
                    Some(&format!("{:?}", metric.instrument).to_lowercase()),
                ))
            {
                self.faults
                    .insert(format!("no metric {} in {}", metric.name, metric.unit));
                continue;
            }
            let mut written = Vec::new();
            metric.write_attributes(&everything(metric.role, "x_ai"), &mut written);
            self.check_attributes(metric.name, &written);
        }
        self.faults
    }
}

fn everything(role: SpanRole, provider: &'static str) -> Facts<'static> {
    Facts {
        role,
        agent: Some("support".into()),
        conversation_id: Some("c1".into()),
        error_type: Some("timeout".into()),
        step: Some(1),
        provider: Some(provider.into()),
        request_model: Some("gpt-4o".into()),
        response_model: Some("gpt-4o-2024".into()),
        response_id: Some("r1".into()),
        usage: Usage::new(100, 20)
            .with_cache_read(30)
            .with_cache_write(10)
            .with_reasoning(5),
        cost_usd: Some(0.1),
        finish_reason: Some(FinishReason::ToolCall),
        time_to_first_token: Some(Duration::from_secs(1)),
        tool: CalledTool {
            name: "search".into(),
            ..CalledTool::default()
        },
        tool_call_id: Some("t1".into()),
        ..Facts::default()
    }
}

#[test]
#[ignore = "needs ../shared"]
fn each_version_conforms() {
    for (name, folder) in VERSIONS {
        let convention = Convention::open(folder);
        assert_eq!(
            convention.schemas.contains_key("gen_ai.input.messages"),
            name != "1.36"
        );
        assert_eq!(
            convention.check(&Mapping::load(&[name]).unwrap()),
            BTreeSet::new(),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_wrong_file_does_not() {
    for (line, fault) in [
        (
            r#"write.input_tokens = "gen_ai.usage.prompt_tokens""#,
            "has no gen_ai.usage.prompt_tokens",
        ),
        ("write.provider = []", "lacks gen_ai.provider.name"),
        (
            r#"write.finish_reason = "gen_ai.response.finish_reasons""#,
            "wrong value of gen_ai.response.finish_reasons",
        ),
        (
            r#"spell.provider.x_ai = "xai""#,
            "wrong value of gen_ai.provider.name",
        ),
        (
            r#"spans.tool.kind = "client""#,
            "no gen_ai.execute_tool.client",
        ),
        (r#"spans.model.name = "chat""#, "not named chat gpt-4o"),
        (
            r#"write = { input = "gen_ai.output.messages", output = [] }"#,
            "wrong value of gen_ai.output.messages",
        ),
        (
            r#"write.result = { key = "gen_ai.tool.call.result", on = ["tool"] }"#,
            "wrong value of gen_ai.tool.call.result",
        ),
        (
            r#"metrics.token_usage.unit = "1""#,
            "no metric gen_ai.client.token.usage",
        ),
    ] {
        let mapping = load_text(&format!("extends = \"latest\"\n{line}")).unwrap();
        let faults = Convention::open(VERSIONS[3].1).check(&mapping);
        assert!(
            faults.iter().any(|found| found.contains(fault)),
            "{line}: {faults:?}"
        );
    }
    assert!(
        !Convention::open("v1.36.0")
            .check(&Mapping::default())
            .is_empty()
    );

    let messages = &Convention::open("v1.41.1").schemas["gen_ai.input.messages"];
    assert!(
        messages.accepts(&json!([{"role": "user", "parts": [{"type": "text", "content": "x"}]}]))
    );
    assert!(
        !messages.accepts(&json!([{"role": "user", "parts": [{"type": "text", "text": "x"}]}]))
    );
}
