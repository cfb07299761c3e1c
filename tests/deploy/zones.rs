//! Postgres's zone data is the only zone data.

use jiff::{Timestamp, civil::DateTime};
use serde_json::json;
use weir::store::{Class, Database, zones};

use crate::support::{Stack, stack::Ran};

#[tokio::test]
async fn every_zone_has_the_offsets_that_postgres_gives_it_on_both_sides_of_each_change() {
    let stack = Stack::start().await;
    let database = Database::new(&stack.secrets.store_config().unwrap()).unwrap();
    let connection = database.class(Class::Slow).connection().await.unwrap();
    let looks = "SELECT at, at AT TIME ZONE $1 FROM (
        SELECT to_timestamp(greatest(start - back, 0)) FROM weir.zone_offsets($1), generate_series(0, 1) back
        UNION ALL SELECT generate_series('1970-01-01', timestamptz '2045-01-01', '47 hours')) looks (at)";
    // Changes of half an hour, a day skipped, a week of summer time, an offset in seconds, and negative summer time.
    for name in
        ["UTC", "Australia/Lord_Howe", "Pacific/Apia", "America/Boa_Vista", "Africa/Monrovia", "Africa/Casablanca"]
    {
        let zone = zones::read(&connection, name).await.unwrap();
        for row in connection.query(looks, &[&name]).await.unwrap() {
            let (at, local): (Timestamp, DateTime) = (row.get(0), row.get(1));
            assert_eq!(zone.to_datetime(at), local, "{name} at {at}");
        }
    }
}

#[tokio::test]
async fn decisions_and_imports_ignore_the_hosts_zone_data() {
    let stack = Stack::start().await;
    stack.set_clock("2026-07-01T03:00:00Z").await;
    stack.sql("SELECT weir.configure(time_zone => 'America/Vancouver'); SELECT weir.put_line('one', 100)").await;
    // To this host, Vancouver is where Tokyo is.
    let host_zones = stack.path("zones");
    std::fs::create_dir_all(host_zones.join("America")).unwrap();
    std::fs::copy("/usr/share/zoneinfo/Asia/Tokyo", host_zones.join("America/Vancouver")).unwrap();

    let weir = stack.serve_with(&[("TZDIR", host_zones.to_str().unwrap())]).await;
    weir.post("/v1/usage", json!({"id": "a", "line": "one", "amount": 1})).await.ok();
    std::fs::write(stack.path("usage.csv"), "id,line,amount,occurred_at\nb,one,1,2026-06-30 19:00:00\n").unwrap();
    Ran::of(stack.weir().env("TZDIR", &host_zones).args(["import", "usage", "usage.csv"])).await.ok();
    assert_eq!(
        stack.rows("SELECT month, day, weir.rfc3339(occurred_at) AS at FROM weir.usage ORDER BY id").await,
        json!([
            {"month": "2026-06-01", "day": "2026-06-30", "at": "2026-07-01T03:00:00Z"},
            {"month": "2026-06-01", "day": "2026-06-30", "at": "2026-07-01T02:00:00Z"},
        ])
    );
}
