//! An engine on the journal of another process's service.

use std::path::Path;
use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;

use crate::SetupError;
use crate::engine::{Engine, Parts, Patience};
use crate::journal::Service;
use crate::processor::{encode, own_scope};

pub(crate) fn start(
    mut parts: Parts,
    name: Option<&str>,
    has_destination: bool,
) -> Result<Arc<Engine>, SetupError> {
    let root = parts.settings.journal.dir.clone().ok_or_else(|| {
        SetupError::Journal("there is no state directory; set RUNTAIL_DIR".into())
    })?;
    let problem = |problem| SetupError::Journal(format!("{}: {problem}", root.display()));
    let service = choose(&root, name).map_err(problem)?;
    if !has_destination && parts.courier.describe() != service.destination {
        parts.embargo = Some(format!(
            "{} exports to {}; start it, or set OTEL_EXPORTER_OTLP_ENDPOINT to deliver from here",
            service.name(),
            service.destination
        ));
    }
    // A visitor judges only crashed runs, which teach nothing about what is normal.
    parts.settings.journal.history = false;
    let engine = Engine::start(parts)?;
    let resource = Resource::builder_empty()
        .with_attributes(
            service
                .identity
                .clone()
                .into_iter()
                .map(|(key, value)| KeyValue::new(key, value)),
        )
        .build();
    let origin = encode::with_scope(&encode::resource(&resource), &own_scope(&engine));
    engine.with_sampler(|sampler| sampler.own_origin = Arc::new(origin));
    if let Err(error) = engine.attach_journal(&root, &service) {
        let _ = engine.shutdown(Patience::WhileProgressing);
        return Err(problem(error.to_string()));
    }
    Ok(engine)
}

fn choose(root: &Path, name: Option<&str>) -> Result<Service, String> {
    let mut services = Service::all(root).map_err(|error| error.to_string())?;
    let names = services
        .iter()
        .map(|service| format!("{:?}", service.name()))
        .collect::<Vec<_>>()
        .join(", ");
    services.retain(|service| name.is_none_or(|name| name == service.name()));
    match (services.pop(), name) {
        _ if names.is_empty() => Err("no journal is here; set RUNTAIL_DIR to the service's".into()),
        (Some(service), _) if services.is_empty() => Ok(service),
        (_, Some(name)) => Err(format!(
            "no service {name:?} has a journal here, only {names}"
        )),
        (_, None) => Err(format!(
            "several services have a journal here; name one of {names}"
        )),
    }
}
