//! The hosted page, in a browser behind nginx with the shipped configuration.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use poem::{Request, Response, Server, endpoint::make_sync, listener::TcpAcceptor};
use serde_json::json;

use super::{ROOM, Scene, join, leave, page};
use crate::support::{Client, Reply, browser::Browser, eventually};

struct Nginx {
    child: Child,
    url: String,
}

impl Nginx {
    /// In front of a site that greets the member whom nginx names.
    async fn start(scene: &Scene) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (site, port) = (listener.local_addr().unwrap(), weir::dev::free_port().unwrap());
        let greet = make_sync(|request: Request| {
            let member = request.header("weir-member").unwrap_or("nobody");
            Response::builder().content_type("text/html").body(format!("<h1>The shop greets {member}</h1>"))
        });
        tokio::spawn(Server::new_with_acceptor(TcpAcceptor::from_tokio(listener).unwrap()).run(greet));

        let shipped = include_str!("../../deploy/nginx.conf")
            .replace("127.0.0.1:8080", &format!("127.0.0.1:{}", scene.second.port))
            .replace("127.0.0.1:3000;", &format!("{site};"))
            .replace("listen 8000", &format!("listen 127.0.0.1:{port}"));
        let dir = scene.stack.path("nginx");
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary}\n{shipped} }}"
        );
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("nginx.conf"), config).unwrap();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("nginx");
        command.env("PATH", path).args(["-c", "nginx.conf", "-e", "stderr", "-p"]).arg(dir).stdin(Stdio::null());
        let nginx = Self {
            child: command.spawn().expect("nginx is not installed; bin/test installs it"),
            url: format!("http://127.0.0.1:{port}"),
        };
        let client = Client::new(&nginx.url, "");
        eventually("nginx listens", async || client.try_send("GET", "/", None).await.is_some()).await;
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Checks what a screen reader is given, that the page fits the screen, and WCAG's contrast of 4.5 for all text.
async fn assert_accessible(browser: &Browser, control: &str) {
    let tree = browser.devtools("Accessibility.getFullAXTree", json!({})).await;
    let nodes = tree["nodes"].as_array().unwrap();
    for role in ["main", "heading", "status"] {
        assert!(nodes.iter().any(|node| node["role"]["value"] == role), "no {role}");
    }
    let focusable = |node: &serde_json::Value| {
        node["properties"].as_array().is_some_and(|all| all.iter().any(|p| p["name"] == "focusable"))
    };
    assert!(nodes.iter().any(|node| node["name"]["value"] == control && focusable(node)), "no control {control}");
    let faults = browser.evaluate(
        "const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
             .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
         const behind = (e) => { const c = getComputedStyle(e).backgroundColor; return c == 'rgba(0, 0, 0, 0)' ? behind(e.parentElement) : c; };
         const faint = [...document.querySelectorAll('h1, p, dt, dd, summary, button')]
             .filter((e) => Math.abs(Math.log(light(getComputedStyle(e).color) / light(behind(e)))) < Math.log(4.5));
         const root = document.documentElement;
         return [faint.map((e) => e.textContent), root.lang, root.scrollWidth > 360];",
    );
    assert_eq!(faults.await, json!([[], "en", false]));
}

async fn a_visitor_waits_and_reaches_the_site(javascript: bool) {
    let scene = Scene::start(json!({"capacity": 1, "public": true, "target_url": "/", "session_seconds": 300})).await;
    // However long the browser takes to start, those ahead are still there.
    scene.change(json!({"absent_seconds": 3600, "claim_seconds": 3600})).await;
    let ahead = scene.join_many("m", 3).await;
    let (nginx, browser) = tokio::join!(Nginx::start(&scene), Browser::start(javascript));
    let look = if javascript { "light" } else { "dark" };
    browser.emulate(360, 700, !javascript).await;

    browser.visit(&format!("{}/basket?item=1", nginx.url)).await;
    assert_eq!(browser.url().await, format!("{}/wait/shop", nginx.url));
    assert_accessible(&browser, "Join the queue").await;
    browser.screenshot(&format!("wait-welcome-{look}")).await;
    assert_eq!(scene.room().await["waiting"], 2);

    browser.click("button").await;
    browser.wait_for_text("Your place\n3\nExpected wait\nAbout 15 minutes").await;
    if javascript {
        assert_accessible(&browser, "Leave the queue").await;
        browser.screenshot("wait-waiting-phone").await;
        browser.emulate(1280, 800, true).await;
        browser.screenshot("wait-waiting-desktop").await;
        browser.evaluate("window.kept = true").await;
    }
    leave(&scene.first, &ahead[1]).await;
    browser.wait_for_text("Your place\n2").await;
    if javascript {
        assert_eq!(browser.evaluate("return [window.kept, document.cookie]").await, json!([true, ""]));
        assert_eq!(browser.errors().await, Vec::<String>::new());
    }

    leave(&scene.first, &ahead[0]).await;
    leave(&scene.first, &ahead[2]).await;
    let member: String = scene.stack.value("SELECT member FROM weir.tickets WHERE state = 'admitted'").await;
    browser.wait_for_text(&format!("The shop greets {member}")).await;
    assert_eq!(browser.url().await, format!("{}/", nginx.url));

    // The site is told the gate's member and not the visitor's claim, on a POST too.
    let cookie = browser.devtools("Network.getCookies", json!({})).await["cookies"][0]["value"].take();
    let order = Client::new(&nginx.url, "").request("POST", "/order").header("weir-member", "admin").body("item=1");
    let order = Reply::of(order.header("cookie", format!("weir_shop={}", cookie.as_str().unwrap()))).await.unwrap();
    assert!(order.text.contains(&member), "{order:?}");

    scene.first.delete(&format!("{ROOM}/members/{member}")).await.ok();
    join(&scene.first, "next").await;
    browser.visit(&nginx.url).await;
    browser.wait_for_text("Your place was withdrawn").await;
    if javascript {
        browser.click("button").await;
        browser.click("summary").await;
        browser.click("button[name=leave]").await;
        browser.wait_for_text("You have left the queue").await;
    }
}

#[tokio::test]
async fn behind_nginx_a_visitor_waits_and_reaches_the_site() {
    a_visitor_waits_and_reaches_the_site(true).await;
}

#[tokio::test]
async fn behind_nginx_a_visitor_without_javascript_does_too() {
    a_visitor_waits_and_reaches_the_site(false).await;
}

#[tokio::test]
async fn while_weir_is_down_nginx_shows_a_page_that_retries_and_lets_nobody_through() {
    let mut scene = Scene::start(json!({"capacity": 1, "public": true})).await;
    let nginx = Nginx::start(&scene).await;
    scene.second.kill();
    for (method, path) in [("GET", "/wait/shop"), ("POST", "/wait/shop"), ("GET", "/basket")] {
        let reply = page(&Client::new(&nginx.url, ""), method, path, &[]).await;
        assert_eq!((reply.status, reply.header("content-type")), (503, "text/html"));
        assert!(reply.text.contains(r#"http-equiv="refresh""#), "{reply:?}");
    }
}

#[tokio::test]
async fn only_the_form_of_a_public_room_joins_and_only_once() {
    let scene = Scene::start(json!({"capacity": 0})).await;
    for (method, path) in [("GET", "/wait/shop"), ("POST", "/wait/shop"), ("GET", "/wait/none")] {
        assert_eq!(page(&scene.first, method, path, &[]).await.status, 404);
    }
    scene.change(json!({"public": true})).await;
    assert_eq!(page(&scene.first, "GET", "/wait/shop?utm_source=mail", &[]).await.status, 200);
    assert_eq!(
        page(&scene.first, "POST", "/wait/shop", &[("sec-fetch-site", "cross-site")]).await.header("set-cookie"),
        ""
    );
    assert_eq!(scene.count("true").await, 0);

    let joined = page(&scene.first, "POST", "/wait/shop", &[("x-forwarded-proto", "https")]).await;
    let (cookie, attributes) = joined.header("set-cookie").split_once("; ").unwrap();
    assert_eq!((joined.status, attributes), (303, "Path=/; Max-Age=604800; HttpOnly; SameSite=Lax; Secure"));
    let held = [("cookie", cookie)];
    assert_eq!(page(&scene.second, "POST", "/wait/shop", &held).await.header("set-cookie"), "");
    assert_eq!(scene.count("true").await, 1);

    scene.change(json!({"absent_seconds": 2})).await;
    scene.stack.sql("UPDATE weir.room_watches SET listening_since = now()").await;
    scene.until_count("reason = 'absent'", 1).await;
    scene.change(json!({"absent_seconds": 120})).await;
    assert!(page(&scene.second, "GET", "/wait/shop", &held).await.text.contains("Your place has lapsed"));
    page(&scene.second, "POST", "/wait/shop", &held).await;
    assert_eq!(scene.count(r#"state = 'waiting' AND "returning""#).await, 1);

    scene.change(json!({"state": "closed"})).await;
    assert!(page(&scene.second, "GET", "/wait/shop", &[]).await.text.contains("The queue is closed"));
}

#[tokio::test]
async fn any_name_works_joins_are_limited_by_address_and_an_outage_shows_a_page_that_retries() {
    let mut scene = Scene::start(json!({"capacity": 0})).await;
    let strict = scene.stack.serve_with(&[("WEIR_PUBLIC_JOINS_PER_MINUTE", "1")]).await;
    let name = "%3Cb%3E%20%EA%B0%80%3B%3D";
    strict.put(&format!("/v1/rooms/{name}"), json!({"capacity": 5, "public": true})).await.ok();
    let path = format!("/wait/{name}");
    let joined = page(&strict, "POST", &path, &[]).await;
    assert_eq!(joined.header("location"), path);
    let held = [("cookie", joined.header("set-cookie").split(';').next().unwrap())];
    assert!(page(&strict, "GET", &path, &held).await.text.contains("It is your turn"));
    assert_eq!(page(&strict, "GET", &format!("/v1/rooms/{name}/gate"), &held).await.status, 204);
    assert_eq!(page(&strict, "POST", &path, &[]).await.status, 429);

    scene.stack.postgres.stop();
    let outage = page(&strict, "GET", &path, &held).await;
    assert!(outage.status == 503 && outage.text.contains(r#"http-equiv="refresh""#), "{outage:?}");
}

#[tokio::test]
async fn the_cookie_is_secure_if_the_browser_used_https_whatever_the_proxies_behind_did() {
    let scene = Scene::start(json!({"capacity": 0, "public": true})).await;
    for (header, secure) in [
        (("x-forwarded-proto", "https, http"), true),
        (("origin", "https://shop.example"), true),
        (("x-forwarded-proto", "http, https"), false),
    ] {
        let joined = page(&scene.second, "POST", "/wait/shop", &[header]).await;
        assert_eq!((joined.status, joined.header("set-cookie").ends_with("; Secure")), (303, secure), "{header:?}");
    }
}
