//! A coding agent, with a subagent that searches the repository.

use runtail::{Decision, Failure, Run, ToolCall};
use serde_json::json;

use super::harness::{FLASH, Harness, Profile, SONNET, Use};
use super::stage::Stage;

const PROFILE: Profile = Profile {
    model: &SONNET,
    instructions: "You fix bugs in a Python service. Have the explorer find the code, read it, make \
        the smallest change that is right, and run the tests. Finish with a summary of the change.",
    tools: &[
        (
            "explorer",
            "Asks a subagent about the repository.",
            &["question"],
        ),
        ("read_file", "Gives a file's text.", &["path"]),
        (
            "edit_file",
            "Replaces text in a file.",
            &["path", "old", "new"],
        ),
        ("run_tests", "Runs the tests of one file.", &["path"]),
        ("shell", "Runs a command in the sandbox.", &["command"]),
    ],
    max_steps: 9,
    context_budget: 4300,
};

const EXPLORER: Profile = Profile {
    model: &FLASH,
    instructions: "Answer a question about the repository. Name files and lines. Change nothing.",
    tools: &[("grep", "Searches the repository.", &["pattern"])],
    max_steps: 5,
    context_budget: 8000,
};

/// How a run goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plot {
    Healthy,
    /// The model runs the same failing tests until the harness stops it.
    StepCap,
    /// A reply is cut at the token limit.
    Truncated,
    /// The provider is overloaded, and the run fails.
    Overloaded,
    /// The model reports success while the tests fail.
    FalseClaim,
    /// The first fix is wrong and a command is rejected, but the run gets there.
    Detour,
}

struct Bug {
    report: &'static str,
    module: &'static str,
    function: &'static str,
    line: &'static str,
    wrong_fix: &'static str,
    fix: &'static str,
    assertion: &'static str,
}

const BUGS: &[Bug] = &[
    Bug {
        report: "The last page of search results is missing when it is not full.",
        module: "paging",
        function: "page_count",
        line: "return total // size",
        wrong_fix: "return total // size + 1",
        fix: "return -(-total // size)",
        assertion: "assert 3 == 2",
    },
    Bug {
        report: "Invoices are a cent short for some prices.",
        module: "invoice",
        function: "to_cents",
        line: "return int(price * 100)",
        wrong_fix: "return int(price) * 100",
        fix: "return round(price * 100)",
        assertion: "assert 1900 == 1999",
    },
    Bug {
        report: "Coupons stop working a day early.",
        module: "coupons",
        function: "is_valid",
        line: "return today < coupon.last_day",
        wrong_fix: "return today != coupon.last_day",
        fix: "return today <= coupon.last_day",
        assertion: "assert False is True",
    },
];

impl Bug {
    fn path(&self) -> String {
        format!("shop/{}.py", self.module)
    }

    fn read(&self, stage: &Stage) -> Use {
        let others = (1..stage.number(50, 90)).map(|version| {
            format!("def migrate_v{version}(row):\n    \"\"\"Brings a row up to schema {version}.\"\"\"\n    return apply(row, STEPS[{version}])\n\n")
        });
        let own = format!("def {}(*args):\n    {}\n\n", self.function, self.line);
        let text = own + &others.collect::<String>();
        Use::of("read_file", json!({ "path": self.path() }), 6, text)
    }

    fn edit(&self, old: &str, new: &str) -> Use {
        let change = json!({ "path": self.path(), "old": old, "new": new });
        Use::of("edit_file", change, 12, "1 replacement made")
    }

    fn test(&self, passes: bool) -> Use {
        let file = format!("tests/test_{}.py", self.module);
        let run = |output: String| Use::of("run_tests", json!({ "path": file }), 3800, output);
        if passes {
            return run("24 passed".into());
        }
        let log: String = (1..=23)
            .map(|case| format!("{file}::test_{}[case-{case}] PASSED\n", self.function))
            .collect();
        let verdict = format!("1 failed, 23 passed: {}", self.assertion);
        run(format!("{verdict}\n{log}{file}::test_boundary FAILED")).failing("tests_failed")
    }
}

pub(super) fn play(run: Run, stage: &Stage, plot: Plot) -> Result<(), Failure> {
    let bug = stage.pick(BUGS);
    run.tag(bug.module);
    let mut agent = Harness::new(run, stage, &PROFILE, bug.report);
    agent.decide(Decision::model_selected(
        SONNET.name,
        "the task changes code",
    ));
    let question = format!("Which code is behind this? {}", bug.report);
    agent.delegate("explorer", &EXPLORER, &question, |explorer| {
        explore(explorer, bug)
    })?;
    agent.act("I'll read that file.", [bug.read(stage)])?;

    let mut line = bug.line;
    match plot {
        Plot::Healthy => {}
        Plot::Overloaded => {
            agent.fail_call("529", "Overloaded");
            agent.decide(Decision::retry_injected(1, "the provider is overloaded"));
            stage.pass(2000);
            return Err(agent.fail_call("529", "Overloaded"));
        }
        Plot::Truncated => {
            agent.say_too_much("I'll write the whole file out again.\n\ndef migrate(row):\n    return apply(row, STEPS)\n\n")?;
        }
        Plot::StepCap | Plot::FalseClaim | Plot::Detour => {
            agent.act(
                "This looks like the cause.",
                [bug.edit(line, bug.wrong_fix)],
            )?;
            agent.act("", [bug.test(false)])?;
            line = bug.wrong_fix;
        }
    }
    match plot {
        Plot::StepCap => loop {
            agent.act(
                "That test may be flaky, so I'll run it again.",
                [bug.test(false)],
            )?;
        },
        Plot::FalseClaim => {
            agent.run.set_resolved(false);
            return agent.say("I fixed the bug. The one failing test has nothing to do with it.");
        }
        Plot::Detour => {
            let command = json!({ "command": "pip install --upgrade pytest" }).to_string();
            let call = ToolCall::new("shell", command);
            agent.reject(
                "The test runner may be old.",
                call,
                "the sandbox has no network",
            )?;
        }
        _ => {}
    }
    agent.act(
        "The boundary case is handled wrongly.",
        [bug.edit(line, bug.fix)],
    )?;
    agent.act("", [bug.test(true)])?;
    agent.run.set_resolved(true);
    agent.say(&format!(
        "`{}` in {} mishandled the boundary case. It now reads `{}`, and all 24 tests pass.",
        bug.function,
        bug.path(),
        bug.fix
    ))
}

fn explore(explorer: &mut Harness<'_>, bug: &Bug) -> Result<(), Failure> {
    let grep = |pattern, found: &str| Use::of("grep", json!({ "pattern": pattern }), 45, found);
    if explorer.stage.chance(35) {
        let import = format!(
            "shop/api.py:7:from shop.{} import {}",
            bug.module, bug.function
        );
        explorer.act("", [grep(bug.module, &import)])?;
    }
    let definition = format!("{}:1:def {}(*args):", bug.path(), bug.function);
    explorer.act("", [grep(bug.function, &definition)])?;
    explorer.say(&format!(
        "It is `{}`, at the top of {}.",
        bug.function,
        bug.path()
    ))
}
