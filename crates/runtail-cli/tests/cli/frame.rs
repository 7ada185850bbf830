//! What all commands have in common.

use std::process::Stdio;

use crate::harness::{Outcome, Sandbox};
use crate::spans::{Run, lines, three_runs};

#[test]
fn every_command_has_help_with_examples_and_completions() {
    let sandbox = Sandbox::new();
    let (help, completions) = (sandbox.run("--help"), sandbox.run("completions bash"));
    let listed = help
        .text()
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let commands: Vec<_> = listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.contains(&"runs"));
    for command in commands {
        let help = sandbox.run(&format!("{command} --help"));
        let (_, examples) = help.text().split_once("Examples:").expect(command);
        assert!(
            examples.contains(&format!(" runtail {command}")),
            "{command}"
        );
        assert!(
            completions.text().contains(&format!("runtail,{command})")),
            "{command}"
        );
    }
}

#[test]
fn bad_usage_and_bad_settings_exit_with_2() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    sandbox.run("runs").refused_with("<FILE>");
    sandbox
        .run("runs traces --outcome fine")
        .refused_with("step_cap");
    sandbox
        .run("runs traces --config absent.toml")
        .refused_with("absent.toml");
    sandbox.write("typo.toml", "[keep]\nbaselin = 0.1\n");
    sandbox
        .run("--config typo.toml sample traces")
        .refused_with("baselin");
}

#[test]
fn colour_is_for_terminals_and_obeys_the_environment() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    let has_colour = |variables: &[&str]| {
        let mut command = sandbox.command("runs traces");
        Outcome::of(command.envs(variables.iter().map(|name| (name, "1"))))
            .text()
            .contains('\x1b')
    };
    assert!(!has_colour(&[]));
    assert!(has_colour(&["CLICOLOR_FORCE"]));
    assert!(!has_colour(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let sandbox = Sandbox::holding(lines(three_runs()));
    for line in [
        "runs traces",
        "runs traces --csv",
        "show a0000001 traces",
        "sample traces",
        "translate --to 1.36 traces",
        "completions zsh",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(sandbox.command(line).stdout(Stdio::from(writer)));
        assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""), "{line}");
    }
}

#[test]
fn text_from_traces_cannot_steer_the_terminal() {
    let text = "x\x1b]0;title\x07\r\u{9b}2J\u{202e}";
    let sandbox = Sandbox::holding(lines([Run::new(1, text).tool(text, "{}").failing(text)]));
    for command in [
        "runs",
        "runs --json",
        "runs --csv",
        "runs --spans",
        "show a",
        "sample",
        "translate --to 1.36",
    ] {
        let outcome = sandbox.run(&format!("{command} traces"));
        assert!(outcome.text().contains("0;title"), "{command}");
        assert!(
            !outcome
                .text()
                .contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']),
            "{command}"
        );
    }
}
