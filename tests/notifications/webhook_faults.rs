//! Endpoints that fail, hang or go away, and processes that die. The clock stands still until a test moves it.

use serde_json::json;

use super::{
    each, hook,
    receiver::{Answer, Receiver},
    send, send_many, serve_webhooks,
};
use crate::support::{Process, Stack, assert_has};

/// A process with one webhook, `shop`.
struct Scene {
    weir: Process,
    receiver: Receiver,
    stack: Stack,
}

impl Scene {
    async fn start(answer: Answer) -> Self {
        let (stack, receiver) = (Stack::start().await, Receiver::start(answer).await);
        stack.set_clock("2027-01-02T10:00:00Z").await;
        let weir = serve_webhooks(&stack).await;
        hook(&weir, "shop", &receiver.url).await;
        Self { weir, receiver, stack }
    }

    async fn pass(&self, seconds: f64) {
        self.stack.sql(&format!("UPDATE public.clock SET at = at + interval '{seconds} s'")).await;
    }

    /// Waits for the only delivery's nth attempt, and returns how many seconds away the next is.
    async fn wait_after(&self, attempts: usize) -> Option<f64> {
        self.stack.until(&format!("SELECT attempts = {attempts} FROM weir.deliveries")).await;
        self.stack.value("SELECT extract(epoch FROM next_attempt_at - weir.now())::float8 FROM weir.deliveries").await
    }

    async fn until_all_succeed(&self) {
        self.stack.until("SELECT bool_and(status = 'succeeded') FROM weir.deliveries").await;
    }

    /// Asserts that no process would make a call now.
    async fn assert_nothing_due(&self) {
        assert_eq!(self.stack.value::<Vec<i32>>("SELECT weir.due_endpoints()").await, [0; 0]);
        let claims =
            "SELECT count(*) FROM (SELECT weir.endpoint_id('shop')) e (id), weir.exchange_deliveries(e.id, '[]', 9)";
        assert_eq!(self.stack.value::<i64>(claims).await, 0);
    }
}

#[tokio::test]
async fn a_failing_delivery_follows_the_schedule_until_it_is_dead_and_can_be_replayed() {
    let scene = Scene::start(Answer::Status(500)).await;
    let Scene { weir, receiver, stack } = &scene;
    send(weir, "n", "ann").await;
    for (n, planned) in [5.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 36_000.0].into_iter().enumerate() {
        let wait = scene.wait_after(n + 1).await.unwrap();
        assert!((planned..=planned * 1.1).contains(&wait), "{wait} s in place of {planned} s");
        assert_eq!(stack.value::<String>("SELECT status FROM weir.deliveries").await, "failed");
        scene.pass(wait - 1.0).await;
        scene.assert_nothing_due().await;
        scene.pass(1.001).await;
    }
    assert_eq!(scene.wait_after(8).await, None);
    let dead = &weir.get("/v1/webhooks/shop/deliveries?status=dead").await.ok()["items"][0];
    assert_eq!(each(&dead["history"], "status"), json!(vec![500; 8]));
    assert_eq!(dead["history"][0]["error"], "500 Internal Server Error: not now\u{fffd}");

    receiver.answer(Answer::Status(200));
    scene.pass(10.0).await;
    let replay = async |body| weir.post("/v1/webhooks/shop/replay", body).await;
    replay(json!({})).await.refused(422, "invalid_value", "either");
    replay(json!({"id": 999})).await.refused(404, "unknown_delivery", "999");
    assert_eq!(replay(json!({"since": "2027-01-02T10:00:01Z"})).await.ok(), json!({"requeued": 0, "more": false}));
    assert_eq!(replay(json!({"id": dead["id"]})).await.ok()["requeued"], 1);
    scene.until_all_succeed().await;
    assert_eq!(replay(json!({"id": dead["id"]})).await.ok()["requeued"], 0);
    let calls = receiver.calls(9).await;
    assert_eq!(calls.len(), 9);
    assert!(calls.iter().all(|call| call.headers["webhook-id"] == dead["webhook_id"].as_str().unwrap()));
}

#[tokio::test]
async fn retry_after_is_obeyed_up_to_a_cap_and_a_redirect_is_a_failure() {
    let scene = Scene::start(Answer::With(429, "retry-after", "120")).await;
    send(&scene.weir, "n", "ann").await;
    assert_eq!(scene.wait_after(1).await, Some(120.0));
    scene.receiver.answer(Answer::With(503, "retry-after", "99999999999999999999"));
    scene.pass(120.0).await;
    assert_eq!(scene.wait_after(2).await, Some(36_000.0));

    scene.receiver.answer(Answer::With(307, "location", "/elsewhere"));
    scene.pass(36_000.0).await;
    scene.wait_after(3).await;
    assert_has(
        &scene.stack.rows("SELECT * FROM weir.deliveries").await,
        json!([{"status": "failed", "last_status": 307}]),
    );
    assert_eq!(scene.receiver.count(), 3);
}

#[tokio::test]
async fn gone_disables_an_endpoint_until_it_is_put_again() {
    let scene = Scene::start(Answer::Status(500)).await;
    let Scene { weir, receiver, stack } = &scene;
    send(weir, "waiting", "ann").await;
    scene.wait_after(1).await;
    receiver.answer(Answer::Status(410));
    send(weir, "gone", "ann").await;
    stack.until("SELECT disabled FROM weir.webhooks").await;
    send(weir, "unheard", "ann").await;
    scene.pass(60.0).await;
    scene.assert_nothing_due().await;
    assert_eq!(
        each(&stack.rows("SELECT status FROM weir.deliveries ORDER BY id").await, "status"),
        json!(["failed", "dead"])
    );
    assert!(weir.get("/metrics").await.text.contains("weir_webhook_overdue_seconds{webhook=\"shop\"} 0\n"));
    let since = json!({"since": "2027-01-02T10:00:00Z"});
    weir.post("/v1/webhooks/shop/replay", since.clone()).await.refused(409, "webhook_disabled", "PUT");

    receiver.answer(Answer::Status(200));
    hook(weir, "shop", &receiver.url).await;
    assert_eq!(weir.post("/v1/webhooks/shop/replay", since).await.ok()["requeued"], 1);
    scene.until_all_succeed().await;
    assert_eq!(receiver.count(), 4);
}

#[tokio::test]
async fn late_answers_from_a_former_url_neither_disable_a_webhook_nor_open_its_breaker() {
    let scene = Scene::start(Answer::Held).await;
    let Scene { weir, receiver: former, stack } = &scene;
    send_many(weir, "n", 6, "ann").await;
    former.calls(6).await;
    let current = Receiver::start(Answer::Status(200)).await;
    hook(weir, "shop", &current.url).await;
    former.answer(Answer::Status(410));
    stack.until("SELECT sum(attempts) = 6 FROM weir.deliveries").await;
    let webhooks = stack.rows("SELECT * FROM weir.webhooks").await;
    assert_has(&webhooks, json!([{"disabled": false, "breaker": "closed", "failed": 6}]));

    scene.pass(6.0).await;
    scene.until_all_succeed().await;
    assert_eq!(current.count(), 6);
}

#[tokio::test]
async fn an_open_breaker_holds_deliveries_back_in_every_process_until_one_probe_succeeds() {
    let scene = Scene::start(Answer::Status(503)).await;
    let Scene { weir, receiver, stack } = &scene;
    let second = serve_webhooks(stack).await;
    let attempts = async |total| stack.until(&format!("SELECT sum(attempts) = {total} FROM weir.deliveries")).await;
    let breaker = async || weir.get("/v1/webhooks/shop").await.ok()["breaker"].clone();
    send_many(weir, "a", 4, "ann").await;
    attempts(4).await;
    assert_eq!(breaker().await, "closed");
    send(&second, "fifth", "ann").await;
    attempts(5).await;
    assert_eq!(breaker().await, "open");

    send_many(&second, "b", 50, "ann").await;
    scene.pass(9.9).await;
    scene.assert_nothing_due().await;
    scene.pass(0.1).await;
    attempts(6).await;
    scene.assert_nothing_due().await;
    assert_eq!((breaker().await, receiver.count()), (json!("open"), 6));

    receiver.answer(Answer::Status(200));
    scene.pass(10.0).await;
    scene.until_all_succeed().await;
    assert_eq!((breaker().await, receiver.count()), (json!("closed"), 6 + 55));
}

#[tokio::test]
async fn hanging_and_slow_endpoints_open_their_own_breakers_and_delay_no_other() {
    let scene = Scene::start(Answer::After(3600)).await;
    let (weir, stack) = (&scene.weir, &scene.stack);
    let (healthy, slow) = (Receiver::start(Answer::Status(200)).await, Receiver::start(Answer::After(6)).await);
    hook(weir, "healthy", &healthy.url).await;
    hook(weir, "slow", &slow.url).await;
    send_many(weir, "n", 200, "ann").await;

    stack.until("SELECT count(*) = 200 FROM weir.deliveries WHERE webhook = 'healthy' AND status = 'succeeded'").await;
    let given_up = "SELECT sum(attempts) FROM weir.deliveries WHERE webhook = 'shop'";
    assert_eq!(stack.value::<i64>(given_up).await, 0, "the healthy endpoint waited for calls to time out");
    stack.until("SELECT count(*) = 2 FROM weir.webhooks WHERE breaker = 'open' AND pending > 100").await;
    let tried =
        "SELECT DISTINCT webhook, status, last_error FROM weir.deliveries WHERE attempts > 0 AND webhook <> 'healthy'";
    let expected = json!([
        {"webhook": "shop", "status": "failed", "last_error": "no answer within 15 s"},
        {"webhook": "slow", "status": "succeeded", "last_error": null},
    ]);
    assert_eq!(stack.rows(&format!("{tried} ORDER BY 1")).await, expected);
}

#[tokio::test]
async fn a_delivery_whose_process_was_killed_is_taken_up_again() {
    let mut scene = Scene::start(Answer::After(3600)).await;
    send(&scene.weir, "n", "ann").await;
    scene.receiver.calls(1).await;
    scene.weir.kill();
    scene.receiver.answer(Answer::Status(200));
    let _second = serve_webhooks(&scene.stack).await;
    scene.pass(19.0).await;
    scene.assert_nothing_due().await;
    scene.pass(1.0).await;
    scene.until_all_succeed().await;

    // The first claim's outcome, had it only been late, would change nothing.
    let late = r#"SELECT weir.exchange_deliveries(1, '[{"place": 1, "claim": 1, "status": 410}]', 0)"#;
    scene.stack.sql(late).await;
    let history = json!([{"status": null, "error": "interrupted before its outcome was recorded"}, {"status": 200}]);
    let deliveries = scene.stack.rows("SELECT * FROM weir.deliveries").await;
    assert_has(&deliveries, json!([{"id": 1, "status": "succeeded", "attempts": 1, "history": history}]));
    let calls = scene.receiver.calls(2).await;
    assert_eq!((&calls[0].headers["webhook-id"], &calls[0].body), (&calls[1].headers["webhook-id"], &calls[1].body));
}

#[tokio::test]
async fn a_breaker_with_nothing_to_hold_back_raises_no_alarm() {
    let scene = Scene::start(Answer::Status(503)).await;
    let Scene { weir, stack, .. } = &scene;
    let alarmed = async || weir.get("/metrics").await.text.contains("weir_webhook_breaker_open{webhook=\"shop\"} 1\n");
    send_many(weir, "n", 5, "ann").await;
    stack.until("SELECT breaker = 'open' FROM weir.webhooks").await;
    assert!(alarmed().await);

    stack.sql("UPDATE weir.endpoint_deliveries SET status = 'dead', due_at = NULL").await;
    scene.pass(3600.0).await;
    assert!(!alarmed().await);
}
