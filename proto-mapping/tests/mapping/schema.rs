//! The part of JSON Schema that the conventions' files use.

use serde_json::Value;

pub(crate) struct Schema(pub(crate) Value);

impl Schema {
    /// The schemas let any part pass as a generic one, so each is also held to its own definition.
    pub(crate) fn accepts(&self, value: &Value) -> bool {
        let items = value.as_array().into_iter().flatten();
        let mut parts = items.flat_map(|item| {
            item["parts"]
                .as_array()
                .map_or(std::slice::from_ref(item), Vec::as_slice)
        });
        let definitions = || {
            self.0["$defs"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.values())
        };
        self.fits(&self.0, value)
            && parts.all(|part| {
                let mut own = definitions()
                    .filter(|it| it["properties"]["type"].get("const") == Some(&part["type"]));
                own.all(|definition| self.fits(definition, part))
            })
    }

    fn fits(&self, schema: &Value, value: &Value) -> bool {
        let Some(keywords) = schema.as_object() else {
            return schema == true;
        };
        keywords.iter().all(|(keyword, rule)| {
            let mut options = rule.as_array().into_iter().flatten();
            match keyword.as_str() {
                "$ref" => match rule.as_str().unwrap().strip_prefix('#') {
                    Some(pointer) => self.fits(self.0.pointer(pointer).unwrap(), value),
                    // The meta-schema: the value is itself a schema.
                    None => value.is_object() || value.is_boolean(),
                },
                "anyOf" => options.any(|option| self.fits(option, value)),
                "oneOf" => options.filter(|option| self.fits(option, value)).count() == 1,
                "enum" => options.any(|option| option == value),
                "const" => rule == value,
                "required" => {
                    !value.is_object()
                        || options.all(|name| value.get(name.as_str().unwrap()).is_some())
                }
                "items" => value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .all(|item| self.fits(rule, item)),
                "properties" | "additionalProperties" => value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(name, member)| {
                        let own = schema["properties"]
                            .get(name)
                            .or(schema.get("additionalProperties"));
                        own.is_none_or(|own| self.fits(own, member))
                    }),
                "type" => match rule.as_str().unwrap() {
                    "object" => value.is_object(),
                    "array" => value.is_array(),
                    "string" => value.is_string(),
                    "null" => value.is_null(),
                    other => panic!("type {other} is not checked"),
                },
                "$defs" | "title" | "description" | "default" | "format" => true,
                other => panic!("keyword {other} is not checked"),
            }
        })
    }
}
