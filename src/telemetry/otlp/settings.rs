//! Reads the standard `OTEL_*` variables.

/// Returns the URL that takes spans, or `None` if no collector is configured or tracing is turned off.
pub(super) fn collector_url() -> Result<Option<reqwest::Url>, String> {
    let has_value = |name, expected: &str| env_value(name).is_some_and(|value| value.eq_ignore_ascii_case(expected));
    if has_value("OTEL_SDK_DISABLED", "true") || has_value("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let Some(OtlpSetting { variable, value: mut url }) = otlp_setting("ENDPOINT") else { return Ok(None) };
    if !variable.contains("_TRACES_") {
        url = format!("{}/v1/traces", url.trim_end_matches('/'));
    }
    let url = reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| format!("{variable}: expected a URL that begins with http:// or https://"))?;
    // The exporter would not send a user or a password, and its connection pool would log them.
    if !url.username().is_empty() || url.password().is_some() {
        return Err(format!("{variable}: a URL takes no user or password; put them in OTEL_EXPORTER_OTLP_HEADERS"));
    }
    Ok(Some(url))
}

/// Returns the value of an environment variable. A blank variable counts as unset.
fn env_value(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// One of the exporter's settings, with the environment variable that it came from.
pub(super) struct OtlpSetting {
    pub variable: String,
    pub value: String,
}

/// Reads a setting. The variable for traces takes precedence over the variable for all signals.
pub(super) fn otlp_setting(key: &str) -> Option<OtlpSetting> {
    let variables = [format!("OTEL_EXPORTER_OTLP_TRACES_{key}"), format!("OTEL_EXPORTER_OTLP_{key}")];
    variables.into_iter().find_map(|variable| env_value(&variable).map(|value| OtlpSetting { variable, value }))
}
