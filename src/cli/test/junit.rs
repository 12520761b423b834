//! Writes the reports as JUnit XML.

use super::report::{TestReport, TestVerdict, count_faults};

pub(super) fn to_xml(reports: &[TestReport]) -> String {
    let (failures, errors) = count_faults(reports);
    let seconds: f64 = reports.iter().map(|report| report.duration.as_secs_f64()).sum();
    let totals = format!(
        r#"name="holdfast" tests="{}" failures="{failures}" errors="{errors}" time="{seconds:.3}""#,
        reports.len()
    );
    let cases: String = reports.iter().map(test_case).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals}>\n{cases}</testsuite>\n</testsuites>\n"
    )
}

fn test_case(report: &TestReport) -> String {
    let fault = |element: &str, text: &str| {
        let message = escape(text.lines().next().unwrap_or_default());
        format!(r#"<{element} message="{message}">{}</{element}>"#, escape(text))
    };
    let mut body = match &report.verdict {
        TestVerdict::Passed | TestVerdict::Updated(_) => String::new(),
        TestVerdict::Failed(why) => fault("failure", why),
        TestVerdict::NotRun(why) => fault("error", why),
    };
    if !report.notes.is_empty() {
        body += &format!("<system-out>{}</system-out>", escape(&report.notes.join("\n")));
    }
    let name = escape(&report.name);
    format!(
        "<testcase classname=\"holdfast\" name=\"{name}\" time=\"{:.3}\">{body}</testcase>\n",
        report.duration.as_secs_f64()
    )
}

/// XML 1.0 cannot hold most control characters even as references, so those are spelled out.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        match letter {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\n' | '\t' => escaped.push(letter),
            '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => escaped.extend(letter.escape_default()),
            _ => escaped.push(letter),
        }
    }
    escaped
}
