//! The README's two diffs are of the examples that are compiled here, and add at most ten lines.

const PAGE: &str = include_str!("../../../../README.md");

#[test]
fn adding_runtail_takes_at_most_ten_lines() {
    let programs = [
        include_str!("../../src/bin/with-async-openai.rs"),
        include_str!("../../src/bin/with-rig.rs"),
    ];
    let diffs: Vec<_> = PAGE
        .split("```diff\n")
        .skip(1)
        .flat_map(|rest| rest.split("```").next())
        .collect();
    assert_eq!(diffs.len(), programs.len());
    for (diff, program) in diffs.into_iter().zip(programs) {
        let mut source = program.lines().map(str::trim);
        for line in diff.lines().filter(|line| line.starts_with([' ', '+'])) {
            let line = line[1..].trim();
            assert!(
                source.any(|it| it == line),
                "not in the example, or out of order: {line}"
            );
        }
        let added: Vec<_> = diff
            .lines()
            .filter_map(|line| line.strip_prefix('+'))
            .map(str::trim)
            .collect();
        assert!(added.len() <= 10, "{} lines: {added:#?}", added.len());

        let code = program
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with("//"));
        let words = ["runtail", "middleware", "Layer", "http"];
        for line in code.filter(|line| !line.contains("runtail_ecosystem")) {
            assert!(
                added.contains(&line) || !words.iter().any(|word| line.contains(word)),
                "not counted: {line}"
            );
        }
    }
}
