//! Checking JSON against the part of JSON Schema that our OpenAPI document uses.

use std::collections::BTreeSet;

use serde_json::Value;

/// The properties of an object that a schema accounts for.
type Described = BTreeSet<String>;

/// Checks `value` against `schema`, whose references point into `document`. Stricter than the
/// standard, it also refuses a property that is not described.
pub(crate) fn validate(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let described = check(document, schema, value)?;
    let mut names = value.as_object().into_iter().flat_map(|object| object.keys());
    names
        .find(|name| !described.contains(*name))
        .map_or(Ok(()), |it| Err(format!("{it} is not described")))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn type_of(value: &Value) -> &[&str] {
    match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["number", "integer"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    }
}

fn check(document: &Value, schema: &Value, value: &Value) -> Result<Described, String> {
    let (mut described, object) = (Described::new(), value.as_object());
    for (keyword, rule) in schema.as_object().expect("a schema") {
        let holds = match keyword.as_str() {
            "description" | "format" | "propertyNames" => true,
            "type" => list(rule).iter().any(|name| type_of(value).iter().any(|it| name == it)),
            "enum" => list(rule).contains(value),
            "minimum" => !value.is_number() || value.as_f64() >= rule.as_f64(),
            "required" => object.is_none_or(|object| {
                list(rule).iter().all(|name| object.contains_key(name.as_str().unwrap()))
            }),
            "$ref" => {
                let target = document.pointer(&rule.as_str().unwrap()[1..]);
                described.extend(check(document, target.expect("a whole document"), value)?);
                true
            }
            "items" => {
                let mut items = value.as_array().into_iter().flatten();
                items.try_for_each(|item| validate(document, rule, item)).map(|()| true)?
            }
            "properties" => {
                for (name, field) in object.into_iter().flatten() {
                    let Some(rule) = rule.get(name) else { continue };
                    validate(document, rule, field).map_err(|why| format!("{name}: {why}"))?;
                    described.insert(name.clone());
                }
                true
            }
            "additionalProperties" => {
                let names = object.into_iter().flat_map(|object| object.keys());
                described.extend(names.filter(|_| *rule != false).cloned());
                true
            }
            "allOf" => {
                for part in list(rule) {
                    described.extend(check(document, part, value)?);
                }
                true
            }
            "oneOf" | "anyOf" => {
                let fits = list(rule).iter().filter_map(|it| check(document, it, value).ok());
                let count = fits.map(|names| described.extend(names)).count();
                count == 1 || count > 1 && keyword == "anyOf"
            }
            _ => panic!("the keyword {keyword} is not known here"),
        };
        if !holds {
            return Err(format!("{value} breaks {keyword}: {rule}"));
        }
    }
    Ok(described)
}
