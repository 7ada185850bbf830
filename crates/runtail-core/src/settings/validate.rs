//! Values that parse but cannot work.

use std::time::Duration;

use super::{Settings, values};

/// A setting whose value cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct InvalidSetting {
    /// The setting's key, such as `keep.baseline`.
    pub key: String,
    /// What is wrong with its value.
    pub problem: String,
}

impl Settings {
    /// Checks what types cannot, for settings made or changed in code.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        const LEAST_BYTES: u64 = 1 << 20;
        let check = |holds: bool, key: &str, problem: &str| match holds {
            true => Ok(()),
            false => Err(InvalidSetting {
                key: key.into(),
                problem: problem.into(),
            }),
        };
        let agents = self
            .keep
            .agents
            .iter()
            .map(|(name, agent)| (format!("keep.agents.{name}"), self.keep.changed_by(agent)));
        for (table, keep) in [("keep".to_owned(), self.keep.clone())]
            .into_iter()
            .chain(agents)
        {
            check(
                values::is_share(keep.suspicious),
                &format!("{table}.suspicious"),
                values::SHARE,
            )?;
            check(
                values::is_share(keep.baseline),
                &format!("{table}.baseline"),
                values::SHARE,
            )?;
            check(
                keep.cost_usd_over.is_none_or(|usd| usd >= 0.0),
                &format!("{table}.cost_usd_over"),
                "cannot be negative",
            )?;
        }
        check(!self.mapping.is_empty(), "mapping", "names no mapping")?;
        check(
            self.limits.memory >= LEAST_BYTES,
            "limits.memory",
            "must be at least 1 MiB",
        )?;
        check(
            self.limits.disk >= LEAST_BYTES,
            "limits.disk",
            "must be at least 1 MiB",
        )?;
        check(
            self.limits.idle >= Duration::from_secs(1),
            "limits.idle",
            "must be at least 1s",
        )?;
        let retention = self.content.store.as_ref().map(|store| store.retention);
        check(
            retention != Some(Duration::ZERO),
            "content.store.retention",
            "cannot be zero",
        )
    }
}
