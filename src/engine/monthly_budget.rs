//! The most that each user may spend on models in a calendar month, over all nodes.

use super::agents::ServedAgent;
use crate::core::protocol::{ErrorCode, Owner, RequestError, Timestamp, Usd, UtcDay};
use crate::db::{DbConnection, DbError};

const SETTING: &str = "user_monthly_cost";

/// The value of `user_monthly_cost`.
#[derive(Clone, Copy)]
pub struct MonthlyBudget(pub Usd);

impl MonthlyBudget {
    /// Refuses an agent whose calls could not all be charged.
    pub fn check_prices(agent: &ServedAgent) -> Result<(), String> {
        agent.require_prices(SETTING)
    }

    /// Returns what the user has left this month, or the reason why nothing more may be spent.
    pub(super) async fn left(self, conn: &mut DbConnection<'_>, user: &str) -> Result<Result<Usd, String>, DbError> {
        let Self(limit) = self;
        let month = UtcDay::of(Timestamp::now()).month();
        let spent = conn.charged_cost(user, month.clone()).await?;
        if spent < limit {
            return Ok(Ok(limit.saturating_sub(spent)));
        }
        Ok(Err(format!(
            "the user has spent {spent} this month, and the limit is {limit}; wait until {} in UTC, or have the \
             operator raise {SETTING}",
            month.end.date()
        )))
    }

    /// Refuses a new execution that the budget does not allow.
    pub(super) async fn admit(
        self,
        conn: &mut DbConnection<'_>,
        owner: &Owner,
        agent: &ServedAgent,
    ) -> Result<(), RequestError> {
        Self::check_prices(agent).map_err(|why| RequestError::new(ErrorCode::ConfigurationError, why))?;
        self.left(conn, owner.as_str()).await?.map_err(|why| RequestError::new(ErrorCode::CostLimit, why))?;
        Ok(())
    }
}
