//! A folder of cases as tests.

use std::env;
use std::error::Error;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};

use crate::replay::strays;
use crate::{Answer, Case, FindingKind, Replay, Report, Session, Tracing};

const LIVE: &str = "RUNTAIL_REPLAY_LIVE";
const ACCEPT: &str = "RUNTAIL_REPLAY_ACCEPT";
const TRACES: &str = "RUNTAIL_REPLAY_TRACES";

type Configure = Box<dyn Fn(Replay) -> Replay + Send + Sync>;

/// A test for each case in a folder, named after its file. Call it from `main` of a test target that has
/// `harness = false`; it takes the usual arguments of `cargo test`.
///
/// | Variable | Effect |
/// |---|---|
/// | `RUNTAIL_REPLAY_LIVE=N` | calls the real model from step N on |
/// | `RUNTAIL_REPLAY_ACCEPT=1` | makes each replay that meets its expectations the case's recording; refused if `CI` is set |
/// | `RUNTAIL_REPLAY_TRACES=FILE` | appends the replays' traces to a file |
#[must_use = "nothing is tested until `run` or `run_sync`"]
pub struct Suite {
    folder: PathBuf,
    configure: Configure,
}

/// What the environment asks for.
struct Mode {
    live_from: Option<u32>,
    accepts: bool,
    tracing: Tracing,
    patterns: Vec<String>,
}

impl Suite {
    /// The cases in `folder` and below it. Cargo runs tests in their package's directory.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            configure: Box::new(|replay| replay),
        }
    }

    /// Changes how each case is replayed.
    pub fn configure(self, change: impl Fn(Replay) -> Replay + Send + Sync + 'static) -> Self {
        let earlier = self.configure;
        Self {
            folder: self.folder,
            configure: Box::new(move |replay| change(earlier(replay))),
        }
    }

    /// Runs `agent` for each case, in a Tokio runtime of its own. Return the result from `main`.
    #[must_use = "return it from `main`, or failures will pass"]
    pub fn run<T: Answer, E: Display>(
        self,
        agent: impl AsyncFn(Session) -> Result<T, E> + Send + Sync + 'static,
    ) -> ExitCode {
        self.run_trials(move |replay| {
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(2)
                .enable_all()
                .build()?;
            Ok(runtime.block_on(replay.run(&agent)))
        })
    }

    /// As [`run`](Self::run), for blocking code.
    #[must_use = "return it from `main`, or failures will pass"]
    pub fn run_sync<T: Answer, E: Display>(
        self,
        agent: impl Fn(Session) -> Result<T, E> + Send + Sync + 'static,
    ) -> ExitCode {
        self.run_trials(move |replay| Ok(replay.run_sync(&agent)))
    }

    fn run_trials(
        self,
        play: impl Fn(&Replay) -> Result<Report, Failed> + Send + Sync + 'static,
    ) -> ExitCode {
        strays::expect_only_replays();
        let arguments = Arguments::from_args();
        let setup = Mode::from_env().and_then(|mode| Ok((mode, Case::find(&self.folder)?)));
        let trials = match setup {
            Err(error) => {
                let error = error.to_string();
                eprintln!("error: {error}");
                return ExitCode::FAILURE;
            }
            Ok((mode, paths)) => {
                let shared = Arc::new((self, mode, play));
                Vec::from_iter(paths.into_iter().map(|path| {
                    let (name, shared) = (shared.0.name_of(&path), Arc::clone(&shared));
                    Trial::test(name.clone(), move || {
                        let (suite, mode, play) = &*shared;
                        let mut replay = (suite.configure)(
                            Replay::new(&Case::load(&path)?).traced(&mode.tracing),
                        );
                        replay.live_from = mode.live_from.or(replay.live_from);
                        let report = play(&replay)?;
                        mode.tracing.flush()?;
                        mode.conclude(&name, &replay, &report)
                    })
                }))
            }
        };
        libtest_mimic::run(&arguments, trials).exit_code()
    }

    /// `refunds/late.toml` is `refunds::late`.
    fn name_of(&self, path: &Path) -> String {
        let relative = path
            .strip_prefix(&self.folder)
            .ok()
            .filter(|rest| !rest.as_os_str().is_empty());
        let stem = relative.unwrap_or(path).with_extension("");
        Vec::from_iter(stem.iter().map(|piece| piece.to_string_lossy())).join("::")
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Suite").field(&self.folder).finish()
    }
}

impl Mode {
    fn from_env() -> Result<Self, Box<dyn Error>> {
        let var = |name| {
            env::var_os(name).filter(|value| !value.is_empty() && value != "0" && value != "false")
        };
        let step = |text: std::ffi::OsString| text.to_str()?.trim().parse().ok();
        let live_from = var(LIVE).map(|text| {
            step(text).ok_or(format!(
                "{LIVE} must be the number of the first live step, such as 1"
            ))
        });
        let accepts = match var(ACCEPT) {
            None => false,
            Some(_) if var("CI").is_some() => return Err(format!("{ACCEPT} is refused where CI is set: accept on your own machine, and commit the case").into()),
            Some(value) if value == "1" || value == "true" => true,
            Some(_) => return Err(format!("{ACCEPT} must be 1 or 0").into()),
        };
        let settings = runtail::load_settings(None)?;
        Ok(Self {
            live_from: live_from.transpose()?,
            accepts,
            patterns: settings.content.redact.clone(),
            tracing: Tracing::new(settings, var(TRACES).as_deref().map(Path::new))?,
        })
    }

    fn conclude(&self, name: &str, replay: &Replay, report: &Report) -> Result<(), Failed> {
        let path = replay.case.path().display();
        let is_new = replay.live_from.is_some() || !report.is_as_recorded || !report.passed();
        if self.accepts && is_new && report.is_acceptable() {
            report.accept(&self.patterns)?;
            eprintln!("accepted the new recording in {path}");
            return Ok(());
        } else if report.passed() {
            report
                .findings
                .iter()
                .for_each(|finding| eprintln!("{name}: {finding}"));
            return Ok(());
        }
        let command = command_for(name);
        let mut next = format!("The case is {path}. ");
        let first = report
            .failures()
            .next()
            .filter(|it| matches!(it.kind, FindingKind::Differs | FindingKind::NoRecording));
        if report.is_acceptable() {
            next += &format!("If the change is meant, accept it:\n  {ACCEPT}=1 {command}");
        } else {
            next += &format!("Fix the agent or edit [expect], and run it again:\n  {command}");
        }
        if replay.live_from.is_none() {
            let step = first
                .filter(|it| it.subagent.is_none())
                .and_then(|it| it.step)
                .unwrap_or(1);
            next += &format!(
                "\nTo ask the real model from step {step} on, with recorded tools:\n  {LIVE}={step} {command}"
            );
        }
        Err(format!("{report}\n{next}").into())
    }
}

/// The command that runs one test of this program.
fn command_for(name: &str) -> String {
    let program = env::current_exe().ok();
    let target = program
        .as_ref()
        .and_then(|path| path.file_stem()?.to_str()?.rsplit_once('-'));
    let package = env::var("CARGO_PKG_NAME").map_or(String::new(), |name| format!(" -p {name}"));
    let target = target.map_or(String::new(), |(target, _hash)| format!(" --test {target}"));
    let name = match name
        .chars()
        .all(|c| c.is_alphanumeric() || "_-:.".contains(c))
    {
        true => name.into(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    };
    format!("cargo test{package}{target} -- --exact {name}")
}
