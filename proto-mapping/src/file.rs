//! The syntax of a mapping file. Values are checked as they are parsed, so that every error has a
//! place in the file.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::fact::Fact;
use crate::{FinishReason, Instrument, Measure, Role, SpanRole, Termination, ToolOutcome};

pub(crate) type Constants = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) extends: Option<Spanned<String>>,
    pub(crate) schema_url: Option<String>,
    pub(crate) spans: BTreeMap<SpanRole, SpanSpec>,
    pub(crate) write: BTreeMap<Fact, Spanned<Rules<WriteRule>>>,
    pub(crate) spell: BTreeMap<Fact, BTreeMap<String, Spanned<String>>>,
    pub(crate) metrics: BTreeMap<String, Spanned<MetricSpec>>,
    pub(crate) read: BTreeMap<Fact, Spanned<Rules<ReadRule>>>,
    pub(crate) roles: Vec<RoleRule>,
    pub(crate) values: Values,
    pub(crate) events: Events,
    pub(crate) content: ContentSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SpanSpec {
    pub(crate) name: Option<Template>,
    pub(crate) kind: Option<Kind>,
    pub(crate) attributes: Option<Constants>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Internal,
    Client,
    Server,
}

/// A span name: text around at most one `{fact}`.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Template {
    pub(crate) before: String,
    pub(crate) fact: Option<Fact>,
    pub(crate) after: String,
}

impl TryFrom<String> for Template {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str =
            "a span name may hold one of {agent}, {provider}, {request_model} and {tool_name}";
        let Some((before, rest)) = text.split_once('{') else {
            return Ok(Self {
                before: text,
                ..Self::default()
            });
        };
        let (name, after) = rest.split_once('}').ok_or(FORM)?;
        match Fact::deserialize(StrDeserializer::<de::value::Error>::new(name)) {
            Ok(fact @ (Fact::Agent | Fact::Provider | Fact::RequestModel | Fact::ToolName))
                if !after.contains('{') =>
            {
                Ok(Self {
                    before: before.into(),
                    fact: Some(fact),
                    after: after.into(),
                })
            }
            _ => Err(FORM),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteRule {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) on: Roles,
    pub(crate) codec: Option<Codec>,
    pub(crate) unit: Option<Unit>,
    /// Attributes that go with the key.
    #[serde(default)]
    pub(crate) with: Constants,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Codec {
    /// One value as a list of one.
    List,
    /// Arguments or a result as a JSON object, wrapped if they are anything else.
    Object,
    /// Messages or tools as OpenInference's indexed keys.
    Openinference,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    #[default]
    S,
    Ms,
    Us,
    Ns,
}

impl Unit {
    pub(crate) fn nanos(self) -> f64 {
        match self {
            Self::S => 1e9,
            Self::Ms => 1e6,
            Self::Us => 1e3,
            Self::Ns => 1.0,
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Path(pub(crate) Vec<String>);

impl TryFrom<String> for Path {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.split('.').any(str::is_empty) {
            return Err("a path is names and indexes joined by dots");
        }
        Ok(Self(text.split('.').map(String::from).collect()))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReadRule {
    pub(crate) key: String,
    pub(crate) event: Option<String>,
    #[serde(default)]
    pub(crate) on: Roles,
    /// Where the fact is in the JSON that the attribute holds.
    pub(crate) path: Option<Path>,
    /// What that JSON must hold for the rule to apply.
    pub(crate) has: Option<Path>,
    /// Another key that the span must have for the rule to apply.
    pub(crate) needs: Option<String>,
    pub(crate) unit: Option<Unit>,
    /// The count leaves out cached tokens (input) or reasoning (output).
    #[serde(default)]
    pub(crate) exclusive: bool,
    /// The attribute is one of several that make up the messages, and this is who it is from.
    pub(crate) from: Option<Role>,
}

/// A set of roles; all of them unless the file says otherwise.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(from = "Vec<SpanRole>")]
pub(crate) struct Roles(u8);

impl Roles {
    #[inline]
    pub(crate) fn contains(self, role: SpanRole) -> bool {
        self.0 & 1 << role as u8 != 0
    }
}

impl Default for Roles {
    fn default() -> Self {
        Self(u8::MAX)
    }
}

impl From<Vec<SpanRole>> for Roles {
    fn from(roles: Vec<SpanRole>) -> Self {
        Self(roles.iter().fold(0, |set, &role| set | 1 << role as u8))
    }
}

/// The values of one key that give a span each role. `*` is any value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RoleRule {
    pub(crate) key: String,
    pub(crate) values: BTreeMap<SpanRole, Vec<String>>,
}

/// Other spellings of our values.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Values {
    pub(crate) provider: BTreeMap<String, Vec<String>>,
    pub(crate) finish_reason: BTreeMap<FinishReason, Vec<String>>,
    pub(crate) tool_outcome: BTreeMap<ToolOutcome, Vec<String>>,
    /// The error types that imply each termination.
    pub(crate) termination: BTreeMap<Termination, Vec<String>>,
    /// Texts that stand in for a missing value.
    pub(crate) absent: Vec<String>,
    /// The same, for texts that mean something under other keys.
    pub(crate) absent_in: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Events {
    /// Events whose attributes are read as if they were the span's.
    pub(crate) attributes: Vec<String>,
    /// Events that mark the arrival of output.
    pub(crate) first_token: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ContentSpec {
    pub(crate) keys: Vec<String>,
    /// Everyday words, which are content only on a span that is an instrumentation's.
    pub(crate) common_keys: Vec<String>,
    /// Plainer words still, which are content only on a span that names a role or a provider.
    pub(crate) call_keys: Vec<String>,
    /// Keys that show a span to be an instrumentation's, besides those that give a role or hold content.
    pub(crate) marks: Vec<String>,
    /// Keys that a prefix would take for content.
    pub(crate) except: Vec<String>,
    pub(crate) events: Vec<String>,
}

/// A field left out is that of the same metric in the file extended.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MetricSpec {
    pub(crate) name: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) unit: Option<String>,
    pub(crate) instrument: Option<Instrument>,
    pub(crate) buckets: Option<Vec<f64>>,
    pub(crate) on: Option<SpanRole>,
    /// Each thing measured, with the attributes that tell it from the others.
    pub(crate) measures: Option<BTreeMap<Measure, Constants>>,
    pub(crate) attributes: Option<Vec<Fact>>,
    pub(crate) with: Option<Constants>,
}

/// A key, a table, or a list of either.
pub(crate) struct Rules<T>(pub(crate) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Rules<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(RulesVisitor(PhantomData))
            .map(Rules)
    }
}

struct RulesVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for RulesVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an attribute key, a table with `key`, or a list of them")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Vec<T>, E> {
        self.visit_map(de::value::MapDeserializer::new([("key", key)].into_iter()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(|rule| vec![rule])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(Rules(rules)) = list.next_element()? {
            all.extend(rules);
        }
        Ok(all)
    }
}

impl WriteRule {
    /// Why the rule cannot write `fact`, if it cannot.
    pub(crate) fn fault(&self, fact: Fact) -> Option<&'static str> {
        let codec_fits = match self.codec {
            None => true,
            Some(Codec::List) => fact == Fact::FinishReason,
            Some(Codec::Object) => matches!(fact, Fact::Arguments | Fact::Result),
            Some(Codec::Openinference) => matches!(fact, Fact::Input | Fact::Output | Fact::Tools),
        };
        if !fact.is_writable() {
            Some("this fact is only read, so it belongs under [read]")
        } else if self.key.is_empty() || self.key.contains('*') {
            Some("a key to write cannot be empty or hold `*`")
        } else if !codec_fits {
            Some("the codec does not fit this fact")
        } else if !self.with.is_empty() && !fact.is_content() {
            Some("only content takes `with`")
        } else {
            unit_fault(self.unit, fact)
        }
    }

    /// The rule that reads what this one writes.
    pub(crate) fn inverse(&self) -> ReadRule {
        let key = match self.codec {
            Some(Codec::Openinference) => format!("{}.*", self.key),
            _ => self.key.clone(),
        };
        ReadRule {
            key,
            on: self.on,
            unit: self.unit,
            ..ReadRule::default()
        }
    }
}

impl ReadRule {
    /// Why the rule cannot read `fact`, if it cannot.
    pub(crate) fn fault(&self, fact: Fact) -> Option<&'static str> {
        let stem = self.key.strip_suffix(".*").unwrap_or(&self.key);
        if stem.is_empty() || stem.contains('*') {
            Some("a key to read is a name, or a prefix that ends in `.*`")
        } else if self.exclusive && !matches!(fact, Fact::InputTokens | Fact::OutputTokens) {
            Some("only input_tokens and output_tokens can be `exclusive`")
        } else if self.from.is_some() && !matches!(fact, Fact::Input | Fact::Output) {
            Some("only input and output take `from`")
        } else {
            unit_fault(self.unit, fact)
        }
    }
}

/// Why `ours` is not a value of `fact` that a file can respell, if it is not.
pub(crate) fn spelling_fault(fact: Fact, ours: &str) -> Option<&'static str> {
    match fact {
        Fact::Provider => None,
        Fact::FinishReason => FinishReason::from_name(ours)
            .is_none()
            .then_some("expected stop, length, tool_call, refusal, filter, error or other"),
        Fact::ToolOutcome => ToolOutcome::from_name(ours)
            .is_none()
            .then_some("expected success, error or cancelled"),
        _ => Some("only provider, finish_reason and tool_outcome can be spelled another way"),
    }
}

fn unit_fault(unit: Option<Unit>, fact: Fact) -> Option<&'static str> {
    (unit.is_some() && fact != Fact::TimeToFirstToken).then_some("only a time has a unit")
}
