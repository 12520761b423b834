//! What is to become of a reply: the tool door's verdict on each call or, where it has none, that on its answer.

use std::collections::BTreeMap;

use super::answer;
use super::equipment::Equipment;
use crate::core::journal::{Access, Answer, Plan};
use crate::core::machine::Frame;
use crate::core::protocol::{Args, Reply};
use crate::tools::{Kit, Reach, Verdict};
use crate::worker::blocking;

/// The fields of the same names in `Fact::ModelReplied`.
pub(super) struct Judgement {
    pub plans: Vec<Plan>,
    pub converted: BTreeMap<String, Args>,
    pub direct: bool,
    pub answer: Option<Answer>,
}

pub(super) async fn judge(equipment: &Equipment, kit: &Kit, frame: &Frame, reply: &Reply) -> Judgement {
    let mut plans = Vec::new();
    let mut converted = BTreeMap::new();
    let mut all_direct = true;
    let calls: Vec<_> = reply.calls().collect();
    let reviews = kit.review_reply(&calls, &frame.loaded, &equipment.sandbox).await;
    for (call, review) in calls.into_iter().zip(reviews) {
        converted.extend(review.converted.map(|args| (call.id.clone(), args)));
        plans.push(match review.verdict {
            Verdict::Refuse { error, message } => Plan::Refuse { error, message },
            Verdict::Client => {
                all_direct = false;
                Plan::Client {}
            }
            Verdict::Allow { reach, ask, question, direct } => {
                all_direct &= direct;
                let access = access_of(reach);
                ask.map_or(Plan::Run(access), |allowed| Plan::Ask { access, allowed, question })
            }
        });
    }
    let answer = match equipment.agent.response_format.clone().filter(|_| plans.is_empty()) {
        Some(schema) => {
            let text = reply.text();
            Some(blocking(move || answer::check(&text, &schema)).await)
        }
        None => None,
    };
    Judgement { direct: all_direct && !plans.is_empty(), plans, converted, answer }
}

fn access_of(reach: Reach) -> Access {
    match reach {
        Reach::Reads => Access::Reads,
        Reach::Files => Access::Writes,
        Reach::Outside => Access::Outside,
        Reach::Repeatable => Access::Repeatable,
        Reach::Delegates => Access::Delegates,
    }
}
