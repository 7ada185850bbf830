//! Replays the parcel agent against each case in tests/cases.

use runtail_examples::parcels;

fn main() -> std::process::ExitCode {
    runtail_replay::Suite::new("tests/cases").run(async |session| {
        parcels::answer(&session.agent(), &session.task(), parcels::is_fixed()).await
    })
}
