use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use regex::Regex;
use runtail_core::content::{CustomFinder, Redactor};
use serde_json::{Value, json};

fn redactor(patterns: &[&str], custom: Option<CustomFinder>) -> Redactor {
    let patterns: Vec<String> = patterns.iter().map(|&pattern| pattern.into()).collect();
    Redactor::new(Redactor::key_from("test"), &patterns, custom).unwrap()
}

/// The text with each placeholder reduced to its kind.
fn kinds(text: &str) -> String {
    let mut text = text.to_owned();
    for range in Redactor::placeholders(&text)
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
    {
        text.replace_range(range.end - 14..range.end - 1, "");
    }
    text
}

/// Stands in for the random part of a token, so that no scanner takes this file for a leak.
const RANDOM: &str = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";

fn found() -> Vec<(String, &'static str)> {
    let cases = [
        ("write to mia.li+x@mail.example.co.uk.", "write to [email]."),
        (
            "'o'brien@example.ie', josé@münchen.de",
            "'[email]', [email]",
        ),
        ("请写信给li@example.com谢谢", "请写信给[email]谢谢"),
        ("/find?who=mia%40example.com&n=1", "/find?who=[email]&n=1"),
        (
            "postgres://app:p@ss:w0rd@db.example.com/x",
            "postgres://app:[secret]@db.example.com/x",
        ),
        (
            "use sk-proj-RANDOM, sk-ant-api03-RANDOM.",
            "use [secret], [secret].",
        ),
        (
            "ghp_RANDOM hf_RANDOM AIzaRANDOM xoxb-1-RANDOM",
            "[secret] [secret] [secret] [secret]",
        ),
        ("id AKIAIOSFODNN7EXAMPLE", "id [secret]"),
        (
            "jwt eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.RANDOM.",
            "jwt [secret].",
        ),
        (
            "curl -H 'Authorization: Bearer RANDOM' x",
            "curl -H 'Authorization: Bearer [secret]' x",
        ),
        (
            "Authorization: Basic dXNlcjpwYXNz\nHost: x",
            "Authorization: Basic [secret]\nHost: x",
        ),
        ("Cookie: a=b; sid=c\nHost: x", "Cookie: [secret]\nHost: x"),
        (
            "a\n-----BEGIN RSA PRIVATE KEY-----\nRANDOM\n-----END RSA PRIVATE KEY-----\nb",
            "a\n[secret]\nb",
        ),
        ("-----BEGIN PRIVATE KEY-----\nRANDOM…", "[secret]…"),
        (
            "DB_PASSWORD=change&me\nUSER=x",
            "DB_PASSWORD=[secret]\nUSER=x",
        ),
        ("password: hunter\n", "password: [secret]\n"),
        ("my password is hunter2.", "my password is [secret]."),
        (
            "login --password s3cret now",
            "login --password [secret] now",
        ),
        (
            "connect(password='a \"b\" c', db=1)",
            "connect(password='[secret]', db=1)",
        ),
        ("env['API_KEY'] = \"abc\"", "env['API_KEY'] = \"[secret]\""),
        ("/v1?api_key=abc&x=1", "/v1?api_key=[secret]&x=1"),
        ("/v1/models?key=AIzaRANDOM", "/v1/models?key=[secret]"),
        (
            r#"{"clientSecret": "a\"b", "n": 1}"#,
            r#"{"clientSecret": "[secret]", "n": 1}"#,
        ),
        (
            r#"{"password":-12.5,"token":"RANDOM"}"#,
            r#"{"password":"[secret]","token":"[secret]"}"#,
        ),
        (
            "4111 1111 1111 1111 12/26, 3782-822463-10005",
            "[card] 12/26, [card]",
        ),
        (
            r#"{"card": 5555555555554444, "n": [4111111111111111]}"#,
            r#"{"card": "[card]", "n": ["[card]"]}"#,
        ),
        (
            "GB82 WEST 1234 5698 7654 32 or DE89370400440532013000",
            "[iban] or [iban]",
        ),
        (
            "(415) 555-0123, 1-800-555-0199, 415.555.0123",
            "[phone], [phone], [phone]",
        ),
        (
            "+1 (415) 555-0123, +33 6 12 34 56 78, +442079460958",
            "[phone], [phone], [phone]",
        ),
        (
            "Call me back at 4155550123. Tel. 07700900123",
            "Call me back at [phone]. Tel. [phone]",
        ),
        (
            "my phone number is 14155550123",
            "my phone number is [phone]",
        ),
        ("020 7946 0958 or 07700 900123", "[phone] or [phone]"),
        (
            r#"{"phone_number":"4155550123"}"#,
            r#"{"phone_number":"[phone]"}"#,
        ),
    ];
    cases
        .map(|(text, expected)| (text.replace("RANDOM", RANDOM), expected))
        .into()
}

#[test]
fn each_kind_is_found_at_any_depth_with_the_same_placeholder() {
    let redactor = redactor(&[], None);
    for (mut text, expected) in found() {
        let mut redacted = redactor.redact(&text).into_owned();
        assert_eq!(kinds(&redacted), expected);
        for _ in 0..3 {
            assert_eq!(redactor.redact(&redacted), redacted);
            (text, redacted) = (
                json!({"text": text}).to_string(),
                json!({"text": redacted}).to_string(),
            );
            assert_eq!(redactor.redact(&text), redacted);
        }
    }
}

#[test]
fn numbers_are_found_wherever_they_lie() {
    let redactor = redactor(&[], None);
    for pad in (0..140).map(|len| " ".repeat(len)) {
        for (number, kind) in [
            ("4111-1111-1111-1111", "[card]"),
            ("NL91ABNA0417164300", "[iban]"),
            ("415-555-0123", "[phone]"),
        ] {
            assert_eq!(
                kinds(&redactor.redact(&format!("{pad}{number}"))),
                format!("{pad}{kind}")
            );
        }
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in [
        "HAT136 on 2024-05-15T15:00:00+02:00 for $1,234.56, booking ZFA04Y, credit_card_4421486",
        "4111111111111112 0.4111111111111111 1767225600000000000 4155550123 DE89370400440532013001",
        "hotel 4155550123, iPhone order 4155550123, phone sold at 1767225600",
        r#"{"phone":null,"id":4155550123}"#,
        "550e8400-e29b-41d4-a716-446655440000 192.168.100.1000 @@ -1239,12 +1239,6 @@ x+1234567890",
        "+@pytest.mark.slow\nx = a@np.array(b); git@github.com:a/b icon@2x.png react@18.2.0",
        "task-management-framework-version-2 hf_hub_download_with_retries_and_more_v2",
        "password = forms.CharField(); login(password=password, key=lambda x: x); password: str",
        r#"{"max_tokens":4096,"password":null,"token":"the","next_page_token":"a1B2c3D4e5F6"}"#,
        r#"{"prompt":"Password:","password":{"type":"string"},"api_key":"${KEY}"}"#,
        "PWD=/home/app http://localhost:8080/a@b the password is wrong",
    ] {
        assert_eq!(redactor(&[], None).redact(text), text);
    }
}

#[test]
fn escapes_hide_nothing() {
    let redactor = redactor(&[], None);
    let redacted = redactor.redact(r#"["\\u005c",4111111111111111]"#);
    assert_eq!(kinds(&redacted), r#"["\\u005c","[card]"]"#);
    let placeholder = redactor.redact("mia@example.com");
    for (text, before) in [
        (r#""a\nmia\u0040example.com""#, r#""a\n"#),
        (r#""a\\tmia\\u0040ex\\u0061mple.com""#, r#""a\\t"#),
    ] {
        assert_eq!(redactor.redact(text), format!("{before}{placeholder}\""));
    }
    let redacted = redactor.redact(r#""{\u0022password\u0022:\u0022abc\u0022}""#);
    assert_eq!(
        kinds(&redacted),
        r#""{\u0022password\u0022:\u0022[secret]\u0022}""#
    );
}

#[test]
fn placeholders_depend_on_the_value_and_the_key() {
    let (ours, theirs) = (
        redactor(&[], None),
        Redactor::new([7; 32], &[], None).unwrap(),
    );
    assert_ne!(ours.redact("a@example.com"), ours.redact("b@example.com"));
    assert_ne!(ours.redact("a@example.com"), theirs.redact("a@example.com"));
}

#[test]
fn the_users_patterns_and_closure_are_applied() {
    let names: CustomFinder = Arc::new(|text| {
        text.match_indices("Zoë")
            .map(|(at, _)| at..at + 3)
            .collect()
    });
    let redactor = redactor(&[r"\b\d{5}\b", r"CORP\\\w+", "x*"], Some(names));
    let redacted = redactor.redact(r#"{"zip":94103,"note":"Zo\u00eb\n94103"}"#);
    assert_eq!(
        kinds(&redacted),
        r#"{"zip":"[redacted]","note":"[redacted]\n[redacted]"}"#
    );
    assert_eq!(
        kinds(&redactor.redact(r"CORP\nancy, CORP\sam")),
        "[redacted], [redacted]"
    );
}

#[test]
fn a_bad_pattern_is_refused_without_being_shown() {
    let error = Redactor::new([0; 32], &["ok".into(), "hunter2(".into()], None).unwrap_err();
    assert_eq!(
        error.to_string(),
        "redaction pattern 2 is not a valid regular expression: unclosed group"
    );
}

#[test]
fn a_failing_closure_redacts_everything() {
    let failing: [CustomFinder; 2] = [
        Arc::new(|_| panic!("a bug")),
        Arc::new(|text| vec![0..1, 1..text.len() + 1]),
    ];
    for custom in failing {
        let redactor = redactor(&[], Some(custom));
        assert_eq!(kinds(&redactor.redact("Mia Li")), "[redacted]");
        assert_eq!(
            kinds(&redactor.redact(r#"{"name":["Mia",7]}"#)),
            r#"{"[redacted]":["[redacted]","[redacted]"]}"#
        );
    }
}

#[test]
fn long_runs_of_near_misses_finish() {
    let redactor = redactor(&[], None);
    for unit in [
        "sk-",
        "a@",
        "@",
        "://a:",
        "token=",
        "token:",
        "token='",
        "key",
        "1234 ",
        "+1",
        "\\",
        "-BEGIN PRIVATE KEY\"",
        "eyJ ",
        "%40",
        "phone:",
        "password=f(",
        "\\ud83d",
    ] {
        let text = unit.repeat(100_000 / unit.len());
        let once = redactor.redact(&text);
        assert_eq!(redactor.redact(&once), once, "{unit}");
    }
}

/// Fragments that sit on the edges of every rule.
fn fragments() -> impl Strategy<Value = String> + Clone {
    let fragment = prop::sample::select(vec![
        "password",
        "token",
        "phone",
        "cookie",
        ":",
        "=",
        " ",
        "\"",
        "'",
        "\\",
        "\n",
        ",",
        "[",
        "]",
        "{",
        "}",
        "n",
        "u0022",
        "é",
        "😀",
        "a@example.com",
        "4111111111111111",
        "415-555-0123",
        "+",
        "-",
        ".",
        "sk-",
        RANDOM,
        "://",
        "@",
        "7",
        "Bearer ",
        "-----BEGIN PRIVATE KEY-----",
        "-----END PRIVATE KEY-----",
    ]);
    prop::collection::vec(fragment, 0..7).prop_map(|fragments| fragments.concat())
}

/// Checks that strings which held an array still do.
fn assert_same_nesting(before: &Value, after: &Value) {
    match (before, after) {
        (Value::String(before), Value::String(after)) => {
            if let Ok(before @ Value::Array(_)) = serde_json::from_str(before) {
                assert_same_nesting(&before, &serde_json::from_str(after).expect(after));
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            assert_eq!(before.len(), after.len());
            before
                .iter()
                .zip(after)
                .for_each(|(before, after)| assert_same_nesting(before, after));
        }
        _ => assert_eq!(before.is_object(), after.is_object()),
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn json_stays_valid_and_a_second_pass_changes_nothing(value in crate::json(fragments()), pretty: bool) {
        static REDACTORS: std::sync::LazyLock<[Redactor; 2]> =
            std::sync::LazyLock::new(|| [redactor(&[], None), redactor(&[r"(?s)7.{0,9}", "ul"], None)]);
        let value = json!([value]);
        let text = if pretty { format!("{value:#}") } else { value.to_string() };
        for redactor in &*REDACTORS {
            let once = redactor.redact(&text);
            assert_same_nesting(&value, &serde_json::from_str(&once).expect(&once));
            prop_assert_eq!(redactor.redact(&once), &*once);
        }
    }
}

/// What was replaced in each message of some runs, by kind.
fn replaced(file: &str, list: &str, mut check: impl FnMut(&str, &str)) -> BTreeMap<String, usize> {
    let (redactor, mut counts) = (redactor(&[], None), BTreeMap::new());
    for run in crate::trajectories(file) {
        for message in run[list].as_array().unwrap() {
            let text = message.to_string();
            let redacted = redactor.redact(&text);
            serde_json::from_str::<Value>(&redacted).unwrap();
            check(&text, &redacted);
            for range in Redactor::placeholders(&redacted) {
                *counts.entry(kinds(&redacted[range])).or_default() += 1;
            }
        }
    }
    counts
}

#[test]
#[ignore = "needs ../shared"]
fn the_airline_runs_lose_their_emails_and_nothing_else() {
    let email = Regex::new(r"[\w.]+@\w+\.\w+").unwrap();
    let counts = replaced("tau-airline-gpt-4o.jsonl", "traj", |text, redacted| {
        assert_eq!(kinds(redacted), email.replace_all(text, "[email]"));
    });
    println!("{counts:?}");
    assert!(counts["[email]"] > 100);
}
