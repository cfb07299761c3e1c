//! Every action that a button posts, with the stored function that does it. The API calls the same ones.

use serde_json::json;

use super::{
    action::Action,
    fields::{self, Fields},
    pages::lines::SWITCHES,
    show::Count,
};
use crate::error::{Error, Result};

pub fn named(name: &str, form: &Fields) -> Result<Action> {
    match name {
        "refill" => refill(form),
        "revert" => revert(form),
        "switch" => switch(form),
        "publish" => publish(form),
        "room-state" => room_state(form),
        "room-capacity" => room_capacity(form),
        "revoke" => revoke(form),
        "retry" => retry(form),
        "replay-letter" => replay_letter(form),
        "discard-letter" => discard_letter(form),
        "audit" => Ok(Action::new("Start an audit".into(), "weir.ask_audit()", json!({}))),
        "replay-deliveries" => replay_deliveries(form),
        "enable-webhook" => enable_webhook(form),
        _ => Err(Error::new(404, "unknown_action", "there is no such action")),
    }
}

fn refill(form: &Fields) -> Result<Action> {
    let kind = if form.has("family") { "family" } else { "line" };
    let (pool, amount) = (form.name(kind)?, fields::amount("the amount", form.text("amount"))?);
    let call = "weir.refill($1 ->> 'id', ($1 ->> 'amount')::numeric, $1 ->> 'line', $1 ->> 'family', $1 ->> 'expires')";
    let arguments = json!({"id": form.name("id")?, kind: pool, "amount": amount, "expires": form.optional("expires")});
    Ok(Action::new(format!("Refill {kind} “{pool}” with {}", Count(amount)), call, arguments).reporting(
        "format(CASE WHEN (result -> 'replayed')::boolean THEN 'It had been made already, as %s.' ELSE 'Its id is %s.' END,
            result ->> 'id')",
    ))
}

fn revert(form: &Fields) -> Result<Action> {
    let (id, amount) = (form.name("id")?, form.parsed("amount")?.map(Count));
    let refill = amount.map_or("it".into(), |amount| format!("its {amount}"));
    Ok(Action::new(format!("Revert refill “{id}”"), "weir.revert_refill($1 ->> 'id')", json!({"id": id}))
        .reporting("format(CASE WHEN (result -> 'replayed')::boolean THEN 'It had been reverted already, by %s.' ELSE '%s was taken back.' END,
            to_char((result -> 'reverted')::bigint, 'FM9,999,999,999,999,990'))")
        .warning(format!("Whatever is left of {refill} is taken back. What has been spent stays spent.")))
}

fn switch(form: &Fields) -> Result<Action> {
    let (name, enabled): (_, bool) = (form.name("switch")?, form.required("enabled")?);
    let Some((_, title, when_off)) = SWITCHES.iter().find(|switch| switch.0 == &*name) else {
        return Err(Error::invalid("there is no such switch"));
    };
    let (state, warning) = match enabled {
        true => {
            ("on", "The rule applies to every line again from the next request. Usage was counted meanwhile.".into())
        }
        false => ("off", format!("This affects every line from the next request. {when_off}")),
    };
    let call = "weir.set_switch($1 ->> 'name', ($1 -> 'enabled')::boolean)";
    Ok(Action::new(format!("Switch {state} “{title}”"), call, json!({"name": name, "enabled": enabled}))
        .warning(warning))
}

fn publish(form: &Fields) -> Result<Action> {
    let (board, period, force) = (form.name("board")?, form.name("period")?, form.has("force"));
    let call =
        "(SELECT to_jsonb(p) FROM weir.publish_ranking($1 ->> 'board', $1 ->> 'period', ($1 -> 'force')::boolean) p)";
    let summary = format!("Publish {period} of board “{board}”{}", if force { " by force" } else { "" });
    let report = "format(CASE result ->> 'status' WHEN 'published' THEN 'Version %s is served.'
        ELSE 'Nothing changed, so version %s stays.' END, result ->> 'version')";
    Ok(Action {
        warning: force.then(|| "If nothing ranks now, an empty ranking replaces the one that is served.".into()),
        long: Some("SELECT weir.fail_publish($1::jsonb ->> 'board', $1 ->> 'period', false, $2, $3, $4)"),
        ..Action::new(summary, call, json!({"board": board, "period": period, "force": force})).reporting(report)
    })
}

const PATCH_ROOM: &str = "weir.patch_room($1 ->> 'room', $1 - 'room')";

fn room_state(form: &Fields) -> Result<Action> {
    let (room, state) = (form.name("room")?, form.text("state"));
    let action = |verb| Action::new(format!("{verb} room “{room}”"), PATCH_ROOM, json!({"room": room, "state": state}));
    match state {
        "open" => Ok(action("Open")),
        "paused" => Ok(action("Pause")),
        "closed" => Ok(action("Close").warning(
            "Everyone who is waiting loses their place for good, and joins are refused. To keep the queue, pause the room instead.",
        )),
        _ => Err(Error::invalid("state must be open, paused or closed")),
    }
}

fn room_capacity(form: &Fields) -> Result<Action> {
    let (room, capacity) = (form.name("room")?, fields::amount("the capacity", form.text("capacity"))?);
    let summary = format!("Set the capacity of room “{room}” to {}", Count(capacity));
    Ok(Action::new(summary, PATCH_ROOM, json!({"room": room, "capacity": capacity})))
}

fn revoke(form: &Fields) -> Result<Action> {
    let (room, member) = (form.name("room")?, form.name("member")?);
    let call = "weir.revoke_ticket($1 ->> 'room', $1 ->> 'member')";
    Ok(Action::new(
        format!("Revoke the ticket of “{member}” in room “{room}”"),
        call,
        json!({"room": room, "member": member}),
    )
    .warning("The member loses their place or their admission at once. They may join again, at the end of the queue."))
}

fn retry(form: &Fields) -> Result<Action> {
    let id: i64 = form.required("id")?;
    Ok(Action::new(format!("Retry outbox row {id}"), "weir.retry_outbox(($1 -> 'id')::bigint)", json!({"id": id})))
}

fn replay_letter(form: &Fields) -> Result<Action> {
    let id: i64 = form.required("id")?;
    Ok(Action::new(
        format!("Replay dead letter {id}"),
        "weir.replay_dead_letter(($1 -> 'id')::bigint)",
        json!({"id": id}),
    )
    .reporting("'It leaves the list if it succeeds.'"))
}

fn discard_letter(form: &Fields) -> Result<Action> {
    let (id, call): (i64, _) = (form.required("id")?, "weir.discard_dead_letters(ARRAY[($1 -> 'id')::bigint])");
    Ok(Action::new(format!("Discard dead letter {id}"), call, json!({"id": id}))
        .warning("Its payload is deleted for good, and is never applied."))
}

fn replay_deliveries(form: &Fields) -> Result<Action> {
    let webhook = form.name("webhook")?;
    let call = "weir.replay_deliveries($1 ->> 'webhook', ($1 ->> 'id')::bigint, ($1 ->> 'since')::timestamptz)";
    let action = match form.parsed::<i64>("id")? {
        Some(id) => Action::new(
            format!("Replay delivery {id} to webhook “{webhook}”"),
            call,
            json!({"webhook": webhook, "id": id}),
        ),
        None => {
            let arguments = json!({"webhook": webhook, "since": "-infinity"});
            Action::new(format!("Replay all dead deliveries to webhook “{webhook}”"), call, arguments)
                .warning("The endpoint gets up to 20,000 of them again, however old, each with its first webhook-id.")
        }
    };
    Ok(action.reporting(
        "concat(to_char((result -> 'requeued')::bigint, 'FM99,990'), ' queued.',
            CASE WHEN (result -> 'more')::boolean THEN ' More remain, so replay again.' END)",
    ))
}

fn enable_webhook(form: &Fields) -> Result<Action> {
    let webhook = form.name("webhook")?;
    let call = "(SELECT weir.put_webhook(name, url, kinds) FROM weir.endpoints WHERE id = (SELECT weir.endpoint_id($1 ->> 'webhook')))";
    Ok(Action::new(format!("Enable webhook “{webhook}”"), call, json!({"webhook": webhook})))
}
