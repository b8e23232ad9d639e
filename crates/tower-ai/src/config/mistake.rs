//! Says what is wrong with a file, in TOML's words and without quoting it: a line may hold a key.

/// The line, the setting if it is known, and the problem.
pub(super) fn describe(text: &str, error: &toml::de::Error, setting: Option<String>) -> String {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.unwrap_or_default().matches('\n').count() + 1;
    let message = in_toml_terms(without_value(error.message()));
    match setting.filter(|_| !message.starts_with("unknown field")) {
        Some(setting) => format!("line {line}: in `{setting}`: {message}"),
        None => format!("line {line}: {message}"),
    }
}

/// serde quotes a string that it did not expect.
fn without_value(message: &str) -> String {
    match (
        message.split_once(" string \""),
        message.rsplit_once("\", expected"),
    ) {
        (Some((before, _)), Some((_, after))) => format!("{before} string, expected{after}"),
        _ => message.to_owned(),
    }
}

/// serde names the Rust type that it expected.
fn in_toml_terms(message: String) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message;
    };
    let expected = match expected {
        "a duration" => "a duration such as \"30s\"",
        "u32" | "u64" | "usize" => "a whole number, not negative",
        "f64" => "a number",
        "a sequence" => "a list, or tables with a double heading such as [[provider]]",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    format!("{found}, expected {expected}")
}
