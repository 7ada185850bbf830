//! A shop's support agent.

use runtail::{Decision, Failure, Run, Termination};
use serde_json::json;

use super::harness::{GPT_4O_MINI, GPT_41_MINI, Harness, Profile, Use};
use super::stage::Stage;

const PROFILE: Profile = Profile {
    model: &GPT_4O_MINI,
    instructions: "You are the support agent of an outdoor equipment shop. Look the order up before \
        you say anything about it. Check the policy and ask the customer before a refund. Hand over \
        to a person if you cannot help. Keep answers short.",
    tools: &[
        (
            "look_up_order",
            "Gives an order's items and status.",
            &["order"],
        ),
        (
            "track_parcel",
            "Asks the carrier where a parcel is.",
            &["parcel"],
        ),
        ("search_policy", "Searches the shop's policies.", &["query"]),
        ("issue_refund", "Refunds an order in full.", &["order"]),
        (
            "hand_over",
            "Passes the conversation to a person.",
            &["summary"],
        ),
    ],
    max_steps: 10,
    context_budget: 8000,
};

const ITEMS: &[(&str, u64)] = &[
    ("rain jacket", 129),
    ("head torch", 35),
    ("sleeping bag", 189),
    ("camping stove", 64),
    ("daypack", 82),
];

/// How a run goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plot {
    Healthy,
    /// The carrier's answer never changes, and the model keeps asking.
    Loop,
    /// The payment service is down, and the run fails.
    Outage,
    /// The provider throttles a call, and the harness falls back to another model.
    Throttled,
    /// A tool times out once.
    Flaky,
    /// The customer leaves.
    Abandoned,
    /// The customer objects to the answer.
    Complaint,
}

struct Order {
    id: String,
    parcel: String,
    item: &'static str,
    price: u64,
}

pub(super) fn play(run: Run, stage: &Stage, plot: Plot) -> Result<(), Failure> {
    let &(item, price) = stage.pick(ITEMS);
    let order = Order {
        id: format!("A-{}", stage.number(10_000, 99_999)),
        parcel: format!("PX{}", stage.number(1_000_000, 9_999_999)),
        item,
        price,
    };
    run.set_conversation_id(&stage.id("chat-"));
    let wants_refund = match plot {
        Plot::Outage | Plot::Abandoned | Plot::Complaint => true,
        Plot::Loop | Plot::Flaky => false,
        Plot::Healthy | Plot::Throttled => stage.chance(40),
    };
    run.tag(if wants_refund { "refund" } else { "delivery" });
    let task = match wants_refund {
        true => format!(
            "The {item} in order {} arrived damaged. Can I have my money back?",
            order.id
        ),
        false => format!("Where is my {item}? The order number is {}.", order.id),
    };
    let mut agent = Harness::new(run, stage, &PROFILE, &task);
    if plot == Plot::Throttled {
        agent.fail_call("429", "Rate limit reached for tokens per minute");
        agent.fall_back(&GPT_41_MINI, "rate limited");
    }
    match wants_refund {
        true => refund(&mut agent, &order, plot),
        false => delivery(&mut agent, &order, plot),
    }
}

fn look_up(order: &Order, status: &str) -> Use {
    let found = json!({
        "order": order.id,
        "email": "customer@example.com",
        "items": [{ "name": order.item, "price_usd": order.price }],
        "status": status,
        "parcel": order.parcel,
    });
    Use::of("look_up_order", json!({ "order": order.id }), 80, found)
}

fn delivery(agent: &mut Harness<'_>, order: &Order, plot: Plot) -> Result<(), Failure> {
    let track = |millis, result: &str| {
        Use::of(
            "track_parcel",
            json!({ "parcel": order.parcel }),
            millis,
            result,
        )
    };
    agent.act("", [look_up(order, "shipped")])?;
    if plot == Plot::Loop {
        for _ in 0..agent.stage.number(4, 6) {
            let pending = r#"{"status":"pending","hint":"try again later"}"#;
            agent.act("Let me check with the carrier.", [track(400, pending)])?;
        }
        let summary = json!({ "summary": format!("No tracking for order {}.", order.id) });
        agent.act(
            "",
            [Use::of("hand_over", summary, 150, r#"{"queued":true}"#)],
        )?;
        agent.run.set_resolved(false);
        return agent.say("I can't reach the carrier, so a colleague will write to you today.");
    }
    if plot == Plot::Flaky {
        let timeout = track(5000, "the carrier did not answer in time").failing("timeout");
        agent.act("", [timeout])?;
    }
    let day = agent
        .stage
        .pick(&["Tuesday", "Wednesday", "Thursday", "Friday"]);
    let moving = json!({ "status": "in transit", "expected": day }).to_string();
    agent.act("", [track(400, &moving)])?;
    agent.run.set_resolved(true);
    agent.say(&format!(
        "Your {} is on its way, and should reach you on {day}.",
        order.item
    ))
}

fn refund(agent: &mut Harness<'_>, order: &Order, plot: Plot) -> Result<(), Failure> {
    let policy = Use::of(
        "search_policy",
        json!({ "query": "refund for damaged goods" }),
        220,
        "Goods that arrive damaged are refunded in full within 30 days of delivery. They need not be \
         sent back. Refunds go to the original payment method and take 3 to 5 working days.",
    );
    agent.act("", [look_up(order, "delivered"), policy])?;
    if plot == Plot::Complaint {
        agent.say("Please send it back at your own cost, and we will consider a refund.")?;
        agent.hear("That is not what your website says.")?;
        agent.run.flag("thumbs down");
    }
    agent.say(&format!(
        "I'm sorry about that. Shall I refund ${} to your card?",
        order.price
    ))?;
    if plot == Plot::Abandoned {
        let _unanswered = agent.run.user_turn().start();
        agent.stage.pass(60_000);
        agent.run.set_termination(Termination::Aborted);
        return Ok(());
    }
    agent.hear("Yes, please.")?;
    let pay = |result: &str| Use::of("issue_refund", json!({ "order": order.id }), 650, result);
    if plot == Plot::Outage {
        let down = || pay("payments: 503 Service Unavailable").failing("503");
        agent.act("", [down()])?;
        agent.decide(Decision::retry_injected(
            1,
            "the tool's error may be temporary",
        ));
        agent.act("I'll try that again.", [down()])?;
        return Err(Failure::new("refund_failed", "the payment service is down"));
    }
    let receipt = json!({ "refund": agent.stage.id("re_"), "amount_usd": order.price });
    agent.act("", [pay(&receipt.to_string())])?;
    agent.run.set_resolved(true);
    agent.say(&format!(
        "Done. The ${} will be back on your card in 3 to 5 working days.",
        order.price
    ))
}
