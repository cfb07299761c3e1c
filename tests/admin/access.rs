//! Who gets in, for how long, and from where.

use serde_json::json;

use super::{Operator, create_all, create_key, operator::cookie_of, pages, press, signed_in, start};
use crate::{
    notifications::receiver::{Answer, Receiver},
    support::{Reply, eventually},
};

const ACTIONS: [&str; 13] = [
    "refill",
    "revert",
    "switch",
    "publish",
    "room-state",
    "room-capacity",
    "revoke",
    "retry",
    "replay-letter",
    "discard-letter",
    "audit",
    "replay-deliveries",
    "enable-webhook",
];

/// Enough for any action to run.
const FIELDS: [(&str, &str); 13] = [
    ("id", "1"),
    ("line", "a"),
    ("amount", "5"),
    ("switch", "blocked"),
    ("enabled", "false"),
    ("board", "a"),
    ("period", "this-week"),
    ("room", "a"),
    ("state", "closed"),
    ("capacity", "9"),
    ("member", "a"),
    ("webhook", "a"),
    ("confirmed", "yes"),
];

fn reads() -> Vec<String> {
    let exports = ["/admin/lines/a/usage.csv".to_owned(), "/admin/families/a/usage.csv".to_owned()];
    pages("a").into_iter().map(|(_, path)| path).chain(exports).collect()
}

fn writes() -> Vec<String> {
    let others = ["/admin/lines/a".to_owned(), "/admin/logout".to_owned()];
    ACTIONS.iter().map(|action| format!("/admin/actions/{action}")).chain(others).collect()
}

fn is_sent_to_sign_in(reply: &Reply) -> bool {
    reply.status == 303 && reply.header("location").starts_with("/admin/login") && reply.text.is_empty()
}

#[tokio::test]
async fn nothing_works_signed_out_with_a_forged_cookie_or_from_another_origin() {
    let (weir, stack) = start().await;
    let receiver = Receiver::start(Answer::Status(200)).await;
    create_all(&stack, "a", &receiver.url).await;
    let (operator, other) = (Operator::sign_in(&weir).await, Operator::sign_in(&weir).await);

    let swapped = format!("weir-admin={}", operator.token);
    for cookie in ["", "weir-admin=", &operator.cookie[..operator.cookie.len() - 4], &swapped] {
        // The key itself is sent too, as the API takes it.
        let stranger = Operator { client: weir.with_key(&weir.key), cookie: cookie.into(), ..operator.clone() };
        for path in reads() {
            assert!(is_sent_to_sign_in(&stranger.get(&path).await), "{path}");
        }
        for path in writes() {
            assert!(is_sent_to_sign_in(&stranger.post(&path, &FIELDS).await), "{path}");
        }
    }

    let foreign = [
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ];
    for path in writes() {
        for token in ["", &other.token] {
            assert_eq!(
                Operator { token: token.into(), ..operator.clone() }.post(&path, &FIELDS).await.status,
                403,
                "{path}"
            );
        }
        for (header, value) in foreign {
            assert_eq!(
                Reply::of(operator.form(&path, &FIELDS).header(header, value)).await.unwrap().status,
                403,
                "{path}"
            );
        }
        assert_ne!(operator.get(&format!("{path}?csrf={}&confirmed=yes", operator.token)).await.status, 303, "{path}");
    }
    for path in reads() {
        for (header, value) in foreign {
            assert_eq!(
                Reply::of(operator.request("GET", &path).header(header, value)).await.unwrap().status,
                403,
                "{path}"
            );
        }
        let own = operator.get(&path).await;
        let policy = own.header("content-security-policy");
        assert!(own.status == 200 && policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"), "{path}");
        assert_eq!((own.header("cache-control"), own.header("access-control-allow-origin")), ("no-store", ""));
    }
    assert_eq!(stack.rows("SELECT * FROM weir.admin_log WHERE action <> 'sign-in'").await, json!([]));

    // The same requests do get through from the dashboard itself.
    for path in writes() {
        let sent = Reply::of(operator.form(&path, &FIELDS).header("origin", &weir.url)).await.unwrap();
        assert!(![401, 403, 404, 500].contains(&sent.status), "{path}: {}", sent.text);
    }
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.admin_log WHERE action <> 'sign-in'").await, 14);
}

#[tokio::test]
async fn only_an_admin_key_signs_in_and_attempts_are_limited() {
    let (weir, stack) = start().await;
    let (visitor, weaker) = (Operator::arrive(&weir).await, create_key(&stack, "weaker", "usage,manage,read").await);
    let refused = visitor.post("/admin/login", &[("key", &weaker)]).await;
    assert!(refused.status == 403 && refused.text.contains("scope admin") && !refused.text.contains(&weaker));

    let elsewhere = Operator { cookie: Operator::arrive(&weir).await.cookie, ..visitor.clone() };
    assert_eq!(elsewhere.post("/admin/login", &[("key", &weir.key)]).await.status, 403);
    let foreign = visitor.form("/admin/login", &[("key", &weir.key)]).header("origin", "http://127.0.0.1:1");
    assert_eq!(Reply::of(foreign).await.unwrap().status, 403);

    for (next, landing) in [("/admin/rooms?range=1h", "/admin/rooms?range=1h"), ("//127.0.0.1:1/admin", "/admin")] {
        let form =
            visitor.form("/admin/login", &[("key", &weir.key), ("next", next)]).header("x-forwarded-proto", "https");
        let entered = Reply::of(form).await.unwrap();
        assert_eq!(entered.header("location"), landing);
        assert!(entered.header("set-cookie").ends_with("HttpOnly; SameSite=Lax; Secure"));
    }
    eventually("attempts are refused", async || {
        let guess = visitor.post("/admin/login", &[("key", "wrong")]).await;
        assert!([401, 429].contains(&guess.status) && !cookie_of(&guess).starts_with("weir-admin="));
        guess.status == 429 && !guess.header("retry-after").is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_session_works_in_every_process_until_it_is_signed_out_revoked_or_old() {
    let (weir, stack) = start().await;
    let second = stack.serve().await;
    let there = |operator: &Operator| Operator { client: second.with_key(""), ..operator.clone() };
    let named = weir.with_key(&create_key(&stack, "night-shift", "admin").await);
    let (leaving, revoked, ageing) =
        (Operator::sign_in(&weir).await, Operator::sign_in(&named).await, Operator::sign_in(&weir).await);

    there(&revoked).act("audit", &[]).await;
    let logged = stack.rows("SELECT key, address, succeeded FROM weir.admin_log WHERE action = 'audit'").await;
    assert_eq!(logged, json!([{"key": "night-shift", "address": "127.0.0.1", "succeeded": true}]));

    assert!(is_sent_to_sign_in(&leaving.post("/admin/logout", &[]).await));
    assert!(is_sent_to_sign_in(&there(&leaving).get("/admin").await));

    stack.run(&["key", "revoke", "night-shift"]).await.ok();
    eventually("the revoked key's session ends", async || is_sent_to_sign_in(&there(&revoked).get("/admin").await))
        .await;

    there(&ageing).page("/admin").await;
    stack.set_clock(&stack.value::<String>("SELECT (now() + interval '12 h')::text").await).await;
    assert!(is_sent_to_sign_in(&ageing.get("/admin").await));
}

#[tokio::test]
async fn a_link_signs_in_once_and_does_not_hold_the_key() {
    let (weir, stack) = start().await;
    let postgres =
        weir::store::Database::new(&stack.secrets.store_config().unwrap()).unwrap().class(weir::store::Class::Changes);
    let link = weir::admin::sign_in_link(&postgres, &weir.key).await.unwrap();
    assert!(!link.contains(&weir.key));

    let visitor = Operator::arrive(&weir).await;
    let as_cookie = Operator { cookie: link.replace("/admin/login?link", "weir-admin"), ..visitor.clone() };
    assert!(is_sent_to_sign_in(&as_cookie.get("/admin").await));
    Operator { cookie: cookie_of(&visitor.get(&link).await), ..visitor.clone() }.page("/admin").await;
    let again = visitor.get(&link).await;
    assert!(again.status == 401 && again.text.contains("has been used"));
}

#[tokio::test]
async fn a_form_on_another_origin_does_nothing_even_with_the_token() {
    let (weir, stack) = start().await;
    let (browser, other_origin) = (signed_in(&weir, true).await, stack.serve().await);
    let token = browser.evaluate("return document.querySelector('[name=csrf]').value").await;

    browser.visit(&format!("{}/healthz", other_origin.url)).await;
    let form = format!(
        "<form method=post action={}/admin/actions/audit><input name=csrf value={token}><button>Go</button></form>",
        weir.url
    );
    browser.evaluate(&format!("document.body.innerHTML = `{form}`")).await;
    press(&browser, "Go").await;
    browser.wait_for_text("answers only its own pages").await;
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.audits").await, 0);

    browser.visit(&format!("{}/admin/rooms", weir.url)).await;
    press(&browser, "Sign out").await;
    browser.wait_for_text("Admin key").await;
}

#[tokio::test]
async fn bad_input_is_explained_and_never_a_500() {
    let (weir, stack) = start().await;
    let receiver = Receiver::start(Answer::Status(200)).await;
    create_all(&stack, "a", &receiver.url).await;
    let operator = Operator::sign_in(&weir).await;
    let long = "x".repeat(300);
    for value in ["\0", "-1", "99999999999999999999", "9223372036854775807", "2027-13", "'%_\\", &long] {
        let names = [
            "q",
            "after",
            "before",
            "credits_before",
            "rows_before",
            "id",
            "month",
            "period",
            "page",
            "range",
            "status",
            "name",
        ];
        for field in names {
            let query = serde_urlencoded::to_string([(field, value)]).unwrap();
            for path in ["lines", "lines/a", "families/a", "rankings/a", "rooms/a", "outbox", "notifications/a"] {
                let reply = operator.get(&format!("/admin/{path}?{query}")).await;
                assert!(reply.status < 500 && reply.text.contains("<h1"), "{path}?{query}: {}", reply.text);
            }
        }
        for path in ACTIONS.map(|action| format!("/admin/actions/{action}")) {
            let reply = operator.post(&path, &FIELDS.map(|(name, _)| (name, value))).await;
            assert!(reply.status < 500, "{path} with {value}: {}", reply.text);
        }
    }
    for section in ["lines", "families", "rankings", "rooms", "notifications"] {
        let missing = operator.get(&format!("/admin/{section}/nobody")).await;
        assert!(missing.status == 404 && missing.text.contains("nobody"), "{section}: {}", missing.text);
    }
}

#[tokio::test]
async fn an_unknown_address_in_the_dashboard_is_answered_with_a_page() {
    let (weir, _stack) = start().await;
    let operator = Operator::sign_in(&weir).await;
    for path in ["/admin/nope", "/admin/linesman", "/admin/nope/deeper", "/admin/lines/one/more"] {
        let reply = operator.get(path).await;
        assert_eq!((reply.status, reply.header("content-type")), (404, "text/html; charset=utf-8"), "{path}");
        assert!(reply.text.contains("There is no such page."), "{path}: {}", reply.text);
        assert_eq!(operator.client.get(path).await.status, 303);
    }
    for path in ["/admin", "/admin/", "/admin/lines", "/admin/assets/admin.css"] {
        operator.page(path).await;
    }
}
