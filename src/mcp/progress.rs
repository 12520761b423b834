//! Turns a call's progress notifications into lines of live output.

use rmcp::model::ProgressNotificationParam;

/// Limits live output, which is kept in memory until the call ends. Notifications past the limit still keep the call
/// alive.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// The live output of one call.
pub struct McpProgressOutput<'a> {
    on_output: &'a mut (dyn FnMut(&str) + Send),
    written_bytes: usize,
}

impl<'a> McpProgressOutput<'a> {
    pub fn new(on_output: &'a mut (dyn FnMut(&str) + Send)) -> Self {
        Self { on_output, written_bytes: 0 }
    }

    /// Writes one line for the notification. `redact` must turn the server's message into a single bounded line without
    /// secrets.
    pub fn show(&mut self, notification: &ProgressNotificationParam, redact: impl Fn(&str) -> String) {
        if self.written_bytes >= MAX_OUTPUT_BYTES {
            return;
        }
        let mut line = match notification.total {
            Some(total) => format!("[{}/{total}]", notification.progress),
            None => format!("[{}]", notification.progress),
        };
        if let Some(message) = &notification.message {
            line = format!("{line} {}", redact(message));
        }
        line.push('\n');
        self.written_bytes += line.len();
        if self.written_bytes >= MAX_OUTPUT_BYTES {
            line.push_str("[Further progress is not shown.]\n");
        }
        (self.on_output)(&line);
    }
}

#[cfg(test)]
mod tests {
    use rmcp::model::{NumberOrString, ProgressToken};

    use super::*;

    #[test]
    fn endless_progress_gives_bounded_output() {
        let mut shown = String::new();
        let mut on_output = |line: &str| shown.push_str(line);
        let mut output = McpProgressOutput::new(&mut on_output);
        for step in 0..100_000 {
            let token = ProgressToken(NumberOrString::Number(1));
            output.show(&ProgressNotificationParam::new(token, f64::from(step)), str::to_owned);
        }
        assert!(shown.starts_with("[0]\n[1]\n") && shown.ends_with("]\n[Further progress is not shown.]\n"));
        assert!(shown.len() < MAX_OUTPUT_BYTES + 100);
    }
}
