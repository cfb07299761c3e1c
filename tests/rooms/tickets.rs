//! Tickets, passes and the gate.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{ROOM, Scene, join, leave, path_of, poll, token_of};
use crate::support::{Client, Reply, assert_has};

/// A JWT's claims, if the key that it names in the set signed it. This follows RFC 7515, with no JWT library.
fn verified(pass: &str, jwks: &Value) -> Option<Value> {
    let bytes = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap();
    let (signed, signature) = pass.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    let header: Value = serde_json::from_slice(&bytes(header)).ok()?;
    let key = jwks["keys"].as_array()?.iter().find(|key| key["kid"] == header["kid"] && key["alg"] == header["alg"])?;
    assert_has(key, json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig"}));
    assert!(key.get("d").is_none());
    let point = [vec![4], bytes(key["x"].as_str()?), bytes(key["y"].as_str()?)].concat();
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).verify(signed.as_bytes(), &bytes(signature)).ok()?;
    serde_json::from_slice(&bytes(claims)).ok()
}

async fn gate(client: &Client, room: &str, header: &str, value: &str) -> Reply {
    Reply::of(client.with_key("").request("GET", &format!("{room}/gate?from=proxy")).header(header, value.as_bytes()))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_pass_verifies_against_any_process_keys_and_outlasts_neither_a_minute_nor_its_slot() {
    let mut scene = Scene::start(json!({"capacity": 2, "claim_seconds": 45})).await;
    let joined = join(&scene.first, "김 one").await;
    scene.second.restart().await;
    let jwks = scene.second.with_key("").get("/.well-known/jwks.json").await.ok();
    let claims = |status: &Value| verified(status["pass"].as_str().unwrap(), &jwks).unwrap();
    // A pass is dated 10 s before it is made.
    let life = |status: &Value| claims(status)["exp"].as_i64().unwrap() - claims(status)["iat"].as_i64().unwrap() - 10;

    let polled = poll(&scene.second, &joined).await;
    assert_has(&claims(&polled), json!({"sub": "김 one", "aud": "shop", "iss": "weir"}));
    assert_eq!((life(&joined), life(&polled), &polled["expires_at"]), (45, 60, &joined["expires_at"]));
    scene.change(json!({"session_seconds": 20})).await;
    let brief = join(&scene.first, "brief").await;
    assert_eq!(life(&brief), 20);

    let parts = |status: &Value| status["pass"].as_str().unwrap().split('.').map(String::from).collect::<Vec<_>>();
    let spliced = [&*parts(&polled)[0], &parts(&brief)[1], &parts(&polled)[2]].join(".");
    assert_eq!(verified(&spliced, &jwks), None);
}

#[tokio::test]
async fn a_forged_or_altered_ticket_is_refused_and_no_ticket_is_logged() {
    let mut scene = Scene::start(json!({"capacity": 1})).await;
    let joined = join(&scene.first, "one").await;
    let token = token_of(&joined);
    let elsewhere = join(&Scene::start(json!({"capacity": 1})).await.first, "one").await;
    let mut forged =
        vec![token_of(&elsewhere).to_owned(), token[1..].into(), format!("{token}A"), "1".into(), "%FF".into()];
    forged.extend(
        (0..token.len()).map(|at| {
            format!("{}{}{}", &token[..at], if &token[at..=at] == "A" { "B" } else { "A" }, &token[at + 1..])
        }),
    );
    for token in &forged {
        for method in ["GET", "DELETE"] {
            scene.second.send(method, &format!("/v1/tickets/{token}"), None).await.refused(
                404,
                "unknown_ticket",
                "ticket",
            );
        }
        assert_eq!(gate(&scene.second, ROOM, "weir-ticket", token).await.status, 401);
    }
    assert_has(&poll(&scene.second, &joined).await, json!({"state": "admitted"}));

    // As after a restore from a backup, the same serial now belongs to another ticket.
    scene.stack.sql("UPDATE weir.room_tickets SET salt = salt # 1").await;
    scene.second.delete(&path_of(&joined)).await.refused(404, "unknown_ticket", "ticket");
    assert_eq!(gate(&scene.second, ROOM, "weir-ticket", token).await.status, 401);

    scene.stack.postgres.stop();
    assert_eq!(scene.second.try_send("GET", &path_of(&joined), None).await.unwrap().status, 503);
    assert_eq!(gate(&scene.second, ROOM, "weir-ticket", token).await.status, 503);
    assert!(!scene.second.log().is_empty() && !(scene.first.log() + &scene.second.log()).contains(token));
}

#[tokio::test]
async fn the_gate_opens_only_for_a_live_admission_to_its_own_room_and_claims_it() {
    let scene = Scene::start(json!({"capacity": 1})).await;
    scene.first.put("/v1/rooms/other", json!({"capacity": 1})).await.ok();
    let (inside, waiter) = (join(&scene.first, "김 5%").await, join(&scene.first, "waiter").await);
    assert_eq!(scene.count("claimed_at IS NOT NULL").await, 0);

    let opened =
        gate(&scene.second, ROOM, "cookie", &format!("a=é; xweir_shop=no; weir_shop={}", token_of(&inside))).await;
    assert_eq!((opened.status, opened.header("weir-member")), (204, "%EA%B9%80%205%25"));
    assert_eq!(scene.count("claimed_at IS NOT NULL").await, 1);
    let asset = |_| gate(&scene.second, ROOM, "weir-ticket", token_of(&inside));
    assert!(join_all((0..150).map(asset)).await.iter().all(|reply| reply.status == 204));

    for (room, status) in [("/v1/rooms/other", &inside), ("/v1/rooms/none", &inside), (ROOM, &waiter)] {
        gate(&scene.second, room, "weir-ticket", token_of(status)).await.refused(401, "not_admitted", "admission");
    }
    leave(&scene.first, &inside).await;
    assert_eq!(gate(&scene.second, ROOM, "weir-ticket", token_of(&inside)).await.status, 401);
    assert_eq!(gate(&scene.second, ROOM, "weir-ticket", token_of(&waiter)).await.header("weir-member"), "waiter");
}

#[tokio::test]
async fn polls_are_open_to_any_origin_paced_by_position_and_limited_by_ticket() {
    let scene = Scene::start(json!({"capacity": 0})).await;
    let front = join(&scene.first, "front").await;
    scene.add_absentees("m", 5000).await;
    let back = join(&scene.first, "back").await;
    let wait = |status: &Value| status["poll_after_ms"].as_i64().unwrap();
    assert!((700..=1010).contains(&wait(&front)) && (15_000..=22_500).contains(&wait(&back)), "{front} {back}");

    let path = path_of(&front);
    let reply = scene.first.with_key("").get(&path).await;
    assert_eq!((reply.header("access-control-allow-origin"), reply.header("cache-control")), ("*", "no-store"));
    assert!(scene.first.send("OPTIONS", &path, None).await.header("access-control-allow-methods").contains("DELETE"));
    let flood = join_all((0..400).map(|_| scene.first.get(&path))).await;
    flood.iter().find(|reply| reply.status != 200).unwrap().refused(429, "rate_limited", "poll_after_ms");
    assert_has(&poll(&scene.first, &back).await, json!({"position": 5002}));
}
