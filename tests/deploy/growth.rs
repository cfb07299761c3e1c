//! The fault run's workloads and checks, through the changes that a growing deployment makes.

use std::time::Duration;

use futures_util::future::join_all;
use redis::{FromRedisValue, ToRedisArgs};
use tokio::time::sleep;
use weir::{
    config::StoreConfig,
    dev::{PrivateRedis, free_port},
};

use super::{assert_mentions, run_with};
use crate::{
    admin::operator::Operator,
    chaos::withstand,
    support::{Client, Process, Stack, eventually},
};

/// Runs the workloads on two processes while `change` runs. `env` starts with `REDIS_URL`.
async fn under_load(stack: &Stack, env: &[(&str, &str)], change: impl AsyncFnOnce(&mut [Process])) {
    let (redis_url, env) = (env[0].1, [env, &[("WEIR_WEBHOOK_ALLOW", "127.0.0.1/32")]].concat());
    let mut processes = join_all((0..2).map(|_| stack.serve_with(&env))).await;
    let clients = processes.iter().map(|process| Client::clone(process)).collect();
    let stores = StoreConfig::new(stack.database_url(), redis_url.to_owned()).unwrap();
    withstand(1, 120, &stores, clients, async |_| {
        traffic_flows(stack).await;
        change(&mut processes).await;
        traffic_flows(stack).await;
    })
    .await;
    stack.assert_consistent().await;
    processes.iter_mut().for_each(Process::assert_unharmed);
}

async fn traffic_flows(stack: &Stack) {
    let answered: i64 = stack.value("SELECT count(*) FROM weir.usage").await;
    stack.until(&format!("(SELECT count(*) FROM weir.usage) > {answered} + 150")).await;
}

fn start_redis(stack: &Stack, settings: &[&str]) -> PrivateRedis {
    let port = free_port().unwrap();
    PrivateRedis::start(&stack.path(&format!("redis-{port}")), port, &stack.secrets.password, settings).unwrap()
}

fn ask<T: FromRedisValue>(stack: &Stack, port: u16, name: &str, args: impl ToRedisArgs) -> T {
    let mut connection = redis::Client::open(stack.redis_url_at(port)).unwrap().get_connection().unwrap();
    redis::cmd(name).arg(args).query(&mut connection).unwrap()
}

/// Empty if the connection is closed, as Sentinel does to the clients of a replica that it promotes.
fn replication_of(stack: &Stack, port: u16) -> String {
    let connection = redis::Client::open(stack.redis_url_at(port)).unwrap().get_connection();
    connection.and_then(|mut redis| redis::cmd("INFO").arg("replication").query(&mut redis)).unwrap_or_default()
}

#[tokio::test]
async fn a_rolling_restart_loses_no_answer() {
    let stack = Stack::start().await;
    under_load(&stack, &[("REDIS_URL", &stack.redis_url())], async |processes| {
        for next in [0, 1, 0, 1] {
            assert_eq!(processes[next].terminate().await.code(), Some(0));
            stack.run(&["migrate"]).await.ok();
            processes[next].restart().await;
            traffic_flows(&stack).await;
        }
    })
    .await;
}

fn start_node(stack: &Stack, bus: u16) -> PrivateRedis {
    let (bus, login) = (format!("cluster-port {bus}"), format!("masterauth {}", stack.secrets.password));
    start_redis(
        stack,
        &["cluster-enabled yes", &bus, &login, "cluster-node-timeout 3000", "repl-diskless-sync-delay 0"],
    )
}

async fn start_cluster(stack: &Stack) -> [PrivateRedis; 3] {
    let buses = [(); 3].map(|()| free_port().unwrap());
    let nodes = buses.map(|bus| start_node(stack, bus));
    let ports = nodes.each_ref().map(|node| node.port);
    for (place, slots) in [(0, 5460), (5461, 10922), (10923, 16383)].into_iter().enumerate() {
        ask::<()>(stack, ports[place], "CLUSTER", ("ADDSLOTSRANGE", slots));
        ask::<()>(stack, ports[place], "CLUSTER", ("SET-CONFIG-EPOCH", place + 1));
    }
    for place in 1..3 {
        ask::<()>(stack, ports[0], "CLUSTER", ("MEET", "127.0.0.1", ports[place], buses[place]));
    }
    let formed = |&port: &u16| ask::<String>(stack, port, "CLUSTER", "INFO").contains("cluster_state:ok");
    eventually("the cluster forms", async || ports.iter().all(formed)).await;
    nodes
}

#[tokio::test]
async fn the_dashboard_warns_of_a_clusters_fullest_node() {
    let stack = Stack::start().await;
    let nodes = start_cluster(&stack).await;
    let weir = stack.serve_with(&[("REDIS_URL", &stack.redis_url_at(nodes[0].port))]).await;
    let operator = Operator::sign_in(&weir).await;
    ask::<()>(&stack, nodes[0].port, "CONFIG", ("SET", "maxmemory", "1gb"));
    ask::<()>(&stack, nodes[1].port, "CONFIG", ("SET", "maxmemory", "1"));
    eventually("the dashboard warns", async || operator.page("/admin").await.contains("of its memory")).await;
}

#[tokio::test]
async fn resharding_a_cluster_and_adding_lanes_loses_no_answer() {
    let stack = Stack::start().await;
    let nodes = start_cluster(&stack).await;
    let ports = nodes.each_ref().map(|node| node.port);

    // Nothing listens at the first seed.
    let url = format!("{},127.0.0.1:{}", stack.redis_url_at(free_port().unwrap()), ports[1]);
    let doctor = run_with(&stack, "doctor", &[("REDIS_URL", &url)]).await.ok().stdout;
    ports.iter().for_each(|port| assert_mentions(&doctor, &[&format!("ok    Redis 127.0.0.1:{port}")]));
    under_load(&stack, &[("REDIS_URL", &url)], async |processes| {
        let holding = ports.iter().filter(|&&port| !ask::<Vec<String>>(&stack, port, "KEYS", "*:head").is_empty());
        assert!(holding.count() > 1, "lanes are not spread over the nodes");
        for from in 0..3 {
            let keys: Vec<String> = ask(&stack, ports[from], "KEYS", "*");
            let movable = keys.iter().filter(|key| key.ends_with(":head") || key.starts_with("weir:stream:"));
            for key in movable {
                move_slot(&stack, ask(&stack, ports[from], "CLUSTER", ("KEYSLOT", key)), ports, from).await;
            }
            stack.sql(&format!("SELECT weir.configure(lanes => {})", 5 + from)).await;
            traffic_flows(&stack).await;
        }
        let metrics = processes[0].get("/metrics").await.text;
        assert_eq!(metrics.matches("weir_redis_memory_used_bytes{node=").count(), 3, "{metrics}");
    })
    .await;
}

#[tokio::test]
async fn a_cluster_whose_only_seed_dies_is_found_again_through_its_replica() {
    let stack = Stack::start().await;
    let mut nodes = start_cluster(&stack).await;
    let bus = free_port().unwrap();
    let replica = start_node(&stack, bus);
    let seed_id: String = ask(&stack, nodes[0].port, "CLUSTER", "MYID");
    ask::<()>(&stack, nodes[0].port, "CLUSTER", ("MEET", "127.0.0.1", replica.port, bus));
    let view_of = |port| ask::<String>(&stack, port, "CLUSTER", "NODES");
    eventually("the replica knows the seed", async || view_of(replica.port).contains(&seed_id)).await;
    ask::<()>(&stack, replica.port, "CLUSTER", ("REPLICATE", &seed_id));
    let replication = || replication_of(&stack, replica.port);
    eventually("every node knows that it follows", async || {
        replication().contains("master_link_status:up") && nodes.iter().all(|node| view_of(node.port).contains("slave"))
    })
    .await;

    let url = stack.redis_url_at(nodes[0].port);
    let doctor = run_with(&stack, "doctor", &[("REDIS_URL", &url)]).await;
    under_load(&stack, &[("REDIS_URL", &url)], async |_| {
        nodes[0].kill();
        eventually("the replica is promoted", async || replication().contains("role:master")).await;
        let promoted_at = std::time::Instant::now();
        traffic_flows(&stack).await;
        println!("decisions flowed {:.1} s after the promotion", promoted_at.elapsed().as_secs_f64());
    })
    .await;
    assert_mentions(&doctor.stdout, &["one node of several"]);
}

/// Moves a slot to the next node as `redis-cli --cluster reshard` does, but slowly, so that turns find it half moved.
async fn move_slot(stack: &Stack, slot: u16, ports: [u16; 3], from: usize) {
    let [source, target, other] = [0, 1, 2].map(|step| ports[(from + step) % 3]);
    let [source_id, target_id] = [source, target].map(|port| ask::<String>(stack, port, "CLUSTER", "MYID"));
    ask::<()>(stack, target, "CLUSTER", ("SETSLOT", slot, "IMPORTING", &source_id));
    ask::<()>(stack, source, "CLUSTER", ("SETSLOT", slot, "MIGRATING", &target_id));
    for count in 1..=u32::MAX {
        let keys: Vec<Vec<u8>> = ask(stack, source, "CLUSTER", ("GETKEYSINSLOT", slot, count * count));
        if keys.is_empty() {
            break;
        }
        let login = ("AUTH", &stack.secrets.password);
        ask::<()>(stack, source, "MIGRATE", ("127.0.0.1", target, "", 0, 30_000, login, "KEYS", keys));
        sleep(Duration::from_millis(30)).await;
    }
    for port in [target, source, other] {
        ask::<()>(stack, port, "CLUSTER", ("SETSLOT", slot, "NODE", &target_id));
    }
}

#[tokio::test]
async fn a_sentinel_failover_to_a_lagging_replica_loses_no_answer() {
    let stack = Stack::start().await;
    let password = &stack.secrets.password;
    let mut primary = start_redis(&stack, &["repl-diskless-sync-delay 0"]);
    let replica =
        start_redis(&stack, &[&format!("replicaof 127.0.0.1 {}", primary.port), &format!("masterauth {password}")]);
    let replication = |port| replication_of(&stack, port);
    eventually("the replica follows", async || replication(replica.port).contains("master_link_status:up")).await;
    let (monitor, login) =
        (format!("sentinel monitor main 127.0.0.1 {} 1", primary.port), format!("sentinel auth-pass main {password}"));
    let sentinel = start_redis(
        &stack,
        &[&monitor, &login, "sentinel down-after-milliseconds main 3000", "sentinel failover-timeout main 10000"],
    );

    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", free_port().unwrap(), sentinel.port);
    let url = format!("redis+sentinel://:{password}@{hosts}/main?sentinel_password={password}");
    let mistaken = run_with(&stack, "doctor", &[("REDIS_URL", &stack.redis_url_at(sentinel.port))]).await;
    assert_mentions(&mistaken.stdout, &["FAIL  Redis", "redis+sentinel://"]);
    under_load(&stack, &[("REDIS_URL", &url)], async |_| {
        // The replica can't log in again, so it keeps an ever older state.
        ask::<()>(&stack, replica.port, "CONFIG", ("SET", "masterauth", "wrong"));
        ask::<()>(&stack, replica.port, "CLIENT", ("KILL", "TYPE", "master"));
        traffic_flows(&stack).await;
        let heads: Vec<String> = ask(&stack, replica.port, "KEYS", "*:head");
        let [stale, current] =
            [replica.port, primary.port].map(|port| ask::<Vec<String>>(&stack, port, "MGET", &heads));
        assert_ne!(stale, current);

        let resets: i64 = stack.value("SELECT sum(resets)::bigint FROM weir.lanes").await;
        primary.kill();
        eventually("the replica is promoted", async || replication(replica.port).contains("role:master")).await;
        stack.until(&format!("(SELECT sum(resets) FROM weir.lanes) > {resets}")).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later on the PATH, which Debian 12 lacks"]
async fn pgbouncer_in_transaction_mode_loses_no_answer() {
    let (stack, port) = (Stack::start().await, free_port().unwrap());
    let (target, password) = (stack.postgres.port, &stack.secrets.password);
    let user = if nix::unistd::Uid::effective().is_root() { "user = nobody" } else { "" };
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={target} user=postgres password={password}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{user}\n\
         pool_mode = transaction\nmax_prepared_statements = 200\ndefault_pool_size = 10\n"
    );
    std::fs::write(stack.path("pgbouncer.ini"), settings).unwrap();
    let mut pgbouncer = tokio::process::Command::new("pgbouncer");
    let _pgbouncer = pgbouncer.arg("--quiet").arg(stack.path("pgbouncer.ini")).kill_on_drop(true).spawn().unwrap();
    eventually("PgBouncer listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;

    let (redis_url, pooled, direct) = (stack.redis_url(), stack.database_url_at(port), stack.database_url());
    let env = [("REDIS_URL", &*redis_url), ("DATABASE_URL", &pooled), ("WEIR_DIRECT_DATABASE_URL", &direct)];
    assert_mentions(&run_with(&stack, "doctor", &env[..2]).await.stdout, &["FAIL  LISTEN"]);
    run_with(&stack, "doctor", &env).await.ok();
    under_load(&stack, &env, async |processes| {
        processes[0].restart().await;
        traffic_flows(&stack).await;
    })
    .await;
}
