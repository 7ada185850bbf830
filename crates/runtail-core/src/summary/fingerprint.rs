//! Keyed hashes that tell whether two calls or two results are the same. They never leave the process.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use xxhash_rust::xxh3::xxh3_64_with_seed;

static KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

pub(super) fn of_text(text: &str) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), *KEY)
}

/// Equal for calls with the same name and the same arguments as JSON values. Arguments that are not
/// JSON are compared as text.
pub fn of_call(name: &str, arguments: &str) -> u64 {
    let key = of_text(name);
    let mut json = serde_json::Deserializer::from_str(arguments);
    match JsonHash(key).deserialize(&mut json) {
        Ok(hash) if json.end().is_ok() => hash,
        _ => xxh3_64_with_seed(arguments.as_bytes(), key),
    }
}

#[derive(Clone, Copy)]
struct JsonHash(u64);

enum Kind {
    Null = 1,
    Bool,
    Integer,
    Fraction,
    List,
    Member,
    Object,
}

impl JsonHash {
    fn mix(self, kind: Kind, bits: u128) -> u64 {
        xxh3_64_with_seed(&bits.to_le_bytes(), self.0.wrapping_add(kind as u64))
    }

    fn pair(self, kind: Kind, first: u64, second: u64) -> u64 {
        self.mix(kind, u128::from(first) << 64 | u128::from(second))
    }
}

impl<'de> DeserializeSeed<'de> for JsonHash {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<u64, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonHash {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(self.mix(Kind::Null, 0))
    }

    fn visit_bool<E>(self, value: bool) -> Result<u64, E> {
        Ok(self.mix(Kind::Bool, value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(self.mix(Kind::Integer, value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(self.mix(Kind::Integer, i128::from(value) as u128))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<u64, E> {
        const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
        if value.abs() > EXACT_INTEGERS {
            // Two long ids can round to one double, so only their text can tell them apart.
            Err(E::custom("inexact"))
        } else if value.fract() == 0.0 {
            self.visit_i64(value as i64)
        } else {
            Ok(self.mix(Kind::Fraction, value.to_bits().into()))
        }
    }

    fn visit_str<E>(self, value: &str) -> Result<u64, E> {
        Ok(xxh3_64_with_seed(value.as_bytes(), self.0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let mut hash = self.mix(Kind::List, 0);
        while let Some(item) = items.next_element_seed(self)? {
            hash = self.pair(Kind::List, hash, item);
        }
        Ok(hash)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<u64, A::Error> {
        // A sum, so that the order of keys does not matter.
        let mut sum = 0u64;
        while let Some((key, value)) = members.next_entry_seed(self, self)? {
            sum = sum.wrapping_add(self.pair(Kind::Member, key, value));
        }
        Ok(self.mix(Kind::Object, sum.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::of_call;

    #[test]
    fn calls_are_compared_as_json_values() {
        let same = |a, b| of_call("f", a) == of_call("f", b);
        assert!(same(
            r#"{"a":1,"b":[true,null]}"#,
            r#" { "b": [true, null], "a": 1.0 } "#
        ));
        assert!(same(r#""\u00e9""#, r#""é""#));
        assert!(same("not json", "not json"));
        assert!(!same(r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#));
        assert!(!same("[1,2]", "[2,1]"));
        assert!(!same("1", r#""1""#));
        assert!(!same("9007199254740993", "9007199254740992"));
        assert!(!same(
            "123456789012345678901234",
            "123456789012345678901235"
        ));
        assert!(!same("{} x", "{} y"));
        assert_ne!(of_call("f", "{}"), of_call("g", "{}"));
    }
}
