//! The OpenAPI document: what the handlers say of themselves, and what holds for all of them.

use axum::Json;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::schema::{AnyOf, Object, Schema};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, Required, ResponseBuilder};
use utoipa::{OpenApi as _, PartialSchema as _, ToSchema as _};

use super::error::ApiError;

pub(super) const PATH: &str = "/openapi.json";

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "Bloomlight"), components(schemas(ApiError)), security(("token" = [])))]
struct Common;

/// Serves the document that has the `routes`.
pub(super) fn route<S: Clone + Send + Sync + 'static>(routes: OpenApi) -> MethodRouter<S> {
    let mut document = Common::openapi().merge_from(routes);
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", token);
    components.schemas.values_mut().for_each(allow_absent_parts);
    for (path, item) in &mut document.paths.paths {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.delete];
        operations.into_iter().flatten().for_each(|operation| complete(operation, path));
    }
    get(async move || Json(document))
}

/// Adds the failure that any operation may answer with, the variable in its path, and the
/// description that OpenAPI demands of each answer.
fn complete(operation: &mut Operation, path: &str) {
    let content = Content::new(Some(Ref::from_schema_name(ApiError::name())));
    let failure =
        ResponseBuilder::new().description("A failure").content("application/json", content);
    operation.responses.responses.insert("default".into(), failure.into());
    for (status, answer) in &mut operation.responses.responses {
        if let (RefOr::T(answer), Ok(status)) = (answer, status.parse::<StatusCode>())
            && answer.description.is_empty()
        {
            answer.description = status.to_string();
        }
    }
    if let Some((_, name)) = path.strip_suffix('}').and_then(|path| path.split_once('{')) {
        let variable = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
        let variable = variable.required(Required::True).schema(Some(String::schema()));
        operation.parameters.get_or_insert_default().push(variable.build().into());
    }
}

/// A flattened `Option` adds no fields when it is `None`, but is derived as being `null` then.
fn allow_absent_parts(schema: &mut RefOr<Schema>) {
    let RefOr::T(Schema::AllOf(whole)) = schema else { return };
    for part in &mut whole.items {
        if let RefOr::T(Schema::OneOf(option)) = part {
            let mut items = std::mem::take(&mut option.items);
            items.retain(|item| matches!(item, RefOr::Ref(_)));
            items.push(Object::new().into());
            *part = Schema::AnyOf(AnyOf { items, ..AnyOf::new() }).into();
        }
    }
}
