//! JSON-RPC: taking requests apart, and putting answers together.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Failure;

/// An id is kept for as long as its call is open.
const MAX_ID_BYTES: usize = 256;

pub(super) struct Request {
    /// Without one, the client wants no answer.
    pub(super) id: Option<Value>,
    pub(super) method: String,
    pub(super) parameters: Parameters,
}

impl Request {
    pub(super) fn new(request: Value) -> Option<Self> {
        let Value::Object(mut fields) = request else { return None };
        let Value::String(method) = fields.remove("method")? else { return None };
        let parameters = Parameters(fields.remove("params").unwrap_or_default());
        let id = fields.remove("id");
        let is_id = match &id {
            Some(Value::String(text)) => text.len() <= MAX_ID_BYTES,
            Some(other) => other.is_number() || other.is_null(),
            None => true,
        };
        is_id.then_some(Self { id, method, parameters })
    }
}

/// Given by position or by name. Those that a method does not know are ignored.
pub(super) struct Parameters(Value);

impl Parameters {
    /// A missing one reads as null, which an `Option` takes.
    pub(super) fn get<T: DeserializeOwned>(
        &self,
        index: usize,
        name: &'static str,
    ) -> Result<T, Failure> {
        let value = self.0.get(index).or(self.0.get(name)).unwrap_or(&Value::Null);
        T::deserialize(value).map_err(|_| Failure::Parameter(name))
    }
}

pub(super) fn response(id: &Value, outcome: Result<Value, Failure>) -> String {
    let (name, body) = match outcome {
        Ok(result) => ("result", result),
        Err(failure) => ("error", json!({"code": failure.code(), "message": failure.to_string()})),
    };
    let [id, body] = [id, &body].map(|value| serde_json::to_string(value).expect("it is JSON"));
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{name}":{body}}}"#)
}

pub(super) fn notification(method: &str, parameters: &[Value]) -> String {
    json!({"jsonrpc": "2.0", "method": method, "params": parameters}).to_string()
}
