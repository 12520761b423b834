//! Works out what a step's requests to the model may still spend.

use super::environment::configuration_error;
use super::runner::EffectRunner;
use crate::core::machine::ExecutionState;
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, ModelCall, RequestError, Usd};
use crate::db::retry_until_available;
use crate::engine::MonthlyBudget;

/// What remains of the budgets. A field is `None` if there is no such limit.
#[derive(Clone, Copy)]
pub(super) struct SpendingAllowance {
    pub tokens: Option<u64>,
    cost: Option<Usd>,
}

impl SpendingAllowance {
    pub fn of(execution: &ExecutionState) -> Self {
        Self { tokens: execution.tokens_left(), cost: execution.cost_left() }
    }

    pub fn charge(&mut self, call: &ModelCall) {
        self.tokens = self.tokens.map(|left| left.saturating_sub(call.charged_tokens()));
        self.cost = self.cost.map(|left| left.saturating_sub(call.charged_cost()));
    }

    pub fn is_spent(self) -> bool {
        self.tokens == Some(0) || self.cost == Some(Usd::default())
    }
}

impl EffectRunner {
    /// Narrows the execution's allowance to what its user has left this month. The error ends the execution.
    pub(super) async fn check_money_budgets(
        &self,
        allowance: SpendingAllowance,
    ) -> Result<SpendingAllowance, ExecutionError> {
        // The agent's file may have lost a price since the execution was requested.
        if allowance.cost.is_some() {
            self.main_agent.require_prices("limits.max_cost").map_err(configuration_error)?;
        }
        let Some(budget) = self.driver_context.monthly_budget else { return Ok(allowance) };
        MonthlyBudget::check_prices(&self.main_agent).map_err(configuration_error)?;
        let db = &self.driver_context.db;
        let user = self.claim.owner.as_str();
        let read = retry_until_available(|| async move { budget.left(&mut db.read().await?.conn(), user).await });
        // After a cancel, no request is made.
        let Some(left) = self.cancel.run_until_cancelled(read).await else { return Ok(allowance) };
        let left = left
            .map_err(|error| {
                ExecutionError::permanent(ExecutionErrorCode::InternalError, RequestError::from(error).detail)
            })?
            .map_err(|why| ExecutionError::permanent(ExecutionErrorCode::CostLimit, why))?;
        Ok(SpendingAllowance { cost: Some(allowance.cost.map_or(left, |own| own.min(left))), ..allowance })
    }
}
