//! An engine on the journal of another process's service.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use runtail_core::settings::Settings;
use runtail_mapping::Mapping;

use crate::engine::{Engine, Parts, Patience};
use crate::journal::Service;
use crate::processor::{encode, own_scope};
use crate::{SetupError, log};

/// The journal to be visited.
pub(crate) struct Visit {
    root: PathBuf,
    service: Service,
}

impl Visit {
    /// Finds the service, and changes `settings` so that its runs leave as it would have sent them.
    pub(crate) fn prepare(settings: &mut Settings, name: Option<&str>) -> Result<Self, SetupError> {
        let root = settings.journal.dir.clone().ok_or_else(|| {
            SetupError::Journal("there is no state directory; set RUNTAIL_DIR".into())
        })?;
        let service = choose(&root, name).map_err(|cause| problem(&root, cause))?;
        (settings.content.messages, settings.content.tools) = (service.messages, service.tools);
        adopt_store(&service, settings).map_err(|cause| problem(&root, cause))?;
        adopt_mapping(&service, settings);
        // A visitor judges only crashed runs, which teach nothing about what is normal.
        settings.journal.history = false;
        Ok(Self { root, service })
    }

    pub(crate) fn start(
        self,
        mut parts: Parts,
        has_destination: bool,
    ) -> Result<Arc<Engine>, SetupError> {
        let Self { root, service } = self;
        if !has_destination && parts.courier.describe() != service.destination {
            parts.embargo = Some(format!(
                "{} exports to {}; start it, or set OTEL_EXPORTER_OTLP_ENDPOINT to deliver from here",
                service.name(),
                service.destination
            ));
        }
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
            return Err(problem(&root, error));
        }
        Ok(engine)
    }
}

fn problem(root: &Path, cause: impl std::fmt::Display) -> SetupError {
    SetupError::Journal(format!("{}: {cause}", root.display()))
}

/// Without its store, content that the service keeps from its back end would be sent there.
fn adopt_store(service: &Service, settings: &mut Settings) -> Result<(), String> {
    let Some(store) = &service.store else {
        return Ok(());
    };
    if settings.content.store.is_none() {
        let theirs = store.settings();
        if !theirs.dir.is_dir() {
            return Err(format!(
                "{} keeps content in {}, which is not here; set content.store to where it is",
                service.name(),
                theirs.dir.display()
            ));
        }
        settings.content.store = Some(theirs);
    }
    Ok(())
}

fn adopt_mapping(service: &Service, settings: &mut Settings) {
    if service.mapping.is_empty() || service.mapping == settings.mapping {
        return;
    }
    match Mapping::load(&service.mapping) {
        Ok(_) => settings.mapping.clone_from(&service.mapping),
        Err(error) => log::warn(format_args!(
            "content is written in the mapping {}, and not in the service's: {error}",
            settings.mapping.join(",")
        )),
    }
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
