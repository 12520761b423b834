//! Has the `before_stop` hooks check an agent's answer.
//!
//! The answer is in the journal before this effect starts, so a crash repeats only the check, and not the model's reply.

use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::JournalFact;
use crate::core::protocol::{ExecutionError, new_id};
use crate::engine::driver::effect_output::EffectOutput;
use crate::extension::MiddlewareChain;
use crate::hooks::shorten_hook_output;
use crate::tools::TouchedFiles;

const FEEDBACK_OPENING: &str = "The work is not finished, because a check failed.";

impl EffectRunner {
    pub(super) async fn check_answer(
        &self,
        acting: &ActingAgent,
        output: &str,
    ) -> Result<EffectOutput, ExecutionError> {
        let environment = self.environment(&acting.path, acting.fork).await?;
        let scope = self.scope(&acting.path);
        // These hooks are not dropped at a cancel, because their commands must be gone before the files are captured.
        let mut result = MiddlewareChain::new(&environment.middleware.checks).before_stop(output, &scope).await;
        if result.is_ok() {
            let code = MiddlewareChain::new(&environment.agent.definition.code.middleware);
            result = self.cancel.run_until_cancelled(code.before_stop(output, &scope)).await.unwrap_or(Ok(()));
        }
        let fact = match result {
            _ if self.cancel.is_cancelled() => None,
            Ok(()) => Some(JournalFact::CheckPassed {}),
            Err(reason) => {
                let text = format!("{FEEDBACK_OPENING}\n{}", shorten_hook_output(&reason));
                Some(JournalFact::CheckFailed { message_id: new_id(), text })
            }
        };
        let ran_command = environment.agent.definition.hooks.has_check_command();
        let touched = Vec::from_iter(ran_command.then_some(TouchedFiles::Anything));
        Ok(EffectOutput { touched, ..self.output_of(acting.frame, fact) })
    }
}
