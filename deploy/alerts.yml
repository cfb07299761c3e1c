# Prometheus alert rules for weir. severity is page (wake someone) or ticket (can wait for the morning).
# Every process reports the gauges that come from Postgres, so the rules take their max and not their sum.
groups:
  - name: weir-service
    rules:
      - alert: WeirDown
        expr: absent(up{job="weir"} == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No weir process answers scrapes"
          description: "Read the processes' logs, and check the scraper's key."
      - alert: WeirProcessDown
        expr: up{job="weir"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: "Read its log, or take it out of the targets."
      - alert: WeirPostgresDown
        expr: min(weir_postgres_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A process cannot reach Postgres"
          description: "Run `weir doctor`. Nothing is decided until Postgres is back."
      - alert: WeirRedisDown
        expr: min by (redis) (weir_redis_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A process cannot reach the {{ $labels.redis }} Redis"
          description: "Run `weir doctor`. An empty Redis will do as a replacement."
      - alert: WeirRedisFull
        expr: max by (redis, node) (weir_redis_memory_used_bytes / (weir_redis_memory_max_bytes > 0)) > 0.9
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.redis }} Redis is over 90% full"
          description: "Raise `maxmemory`, or look for a stream backlog."
      - alert: WeirUnavailable
        expr: sum(rate(weir_http_responses_total{status="503"}[5m])) / sum(rate(weir_http_responses_total[5m])) > 0.05
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Over 5% of requests get 503"
          description: "The log names the cause. For `overloaded`, add processes or lanes."
      - alert: WeirInternalErrors
        expr: sum(increase(weir_http_responses_total{status="500"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A request got 500"
          description: "The log has each one, with its request id."
      - alert: WeirTaskPanicking
        expr: sum(increase(weir_task_panics_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A background task panicked"
          description: "`/healthz` names it, and the log has the cause. It was started again."
      - alert: WeirSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(weir_http_request_duration_seconds_bucket{route=~"POST /v1/usage(/batch)?"}[5m]))) > 0.5
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "1% of decisions take over 500 ms"
          description: "Look at Postgres's commit time and CPU, and at `weir_redis_ping_seconds`."
      - alert: WeirGaugesMissing
        expr: max(weir_scrape_queries_failed) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Some gauges cannot be read, so their alerts cannot fire"
          description: "The log has the cause, under `reading gauges`."

  - name: weir-consistency
    rules:
      - alert: WeirLanesResetting
        expr: sum(increase(weir_lane_resets_total[5m])) > 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Redis keeps falling out of step"
          description: "Look for restarts, evictions, or two deployments with one `WEIR_REDIS_PREFIX`."
      - alert: WeirOutboxStuck
        expr: max(weir_outbox_oldest_seconds) > 120
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Changes are not reaching Redis"
          description: "Read `weir.outbox_health`, and check that Redis takes writes."
      - alert: WeirOutboxDead
        expr: max(weir_outbox_rows{status="dead"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Redis has rejected an outbox row ten times"
          description: "Read `weir.outbox_failures`, and call `weir.retry_outbox(id)`."
      - alert: WeirDrift
        expr: max(weir_audit_differences) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The latest audit had to repair Redis"
          description: "Read `weir.drift`, find what else writes weir's keys, and `CALL weir.audit()` again."

  - name: weir-streams
    rules:
      - alert: WeirStreamBacklog
        expr: max by (stream) (weir_stream_length) > 100000
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The {{ $labels.stream }} stream holds over 100,000 entries"
          description: "Add processes before producers trim it."
      - alert: WeirStreamTrimmed
        expr: sum by (stream) (increase(weir_stream_trimmed_total[15m])) > 0
        labels: {severity: page}
        annotations:
          summary: "Entries of the {{ $labels.stream }} stream were trimmed unread"
          description: "Have producers send them again with the same ids, and raise their `MAXLEN`."
      - alert: WeirStreamAcksFailing
        expr: sum by (stream) (increase(weir_stream_failed_acks_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Entries of the {{ $labels.stream }} stream cannot be acknowledged or deleted"
          description: "Run `weir doctor`. Nothing is counted twice."
      - alert: WeirStreamBreakerOpen
        expr: max by (stream) (weir_stream_breaker_open) == 1
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Failures of Postgres have stopped the {{ $labels.stream }} stream"
          description: "Check Postgres. Entries wait in Redis meanwhile."
      - alert: WeirDeadLetters
        expr: max(weir_dead_letters) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Some stream entries can never succeed"
          description: "Read `weir.dead_letters`, and replay or discard them."

  - name: weir-features
    rules:
      - alert: WeirSweepPostponed
        expr: max by (room) (weir_room_sweep_postponed) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Room {{ $labels.room }} is not sweeping absent visitors"
          description: "Heartbeats are being lost: check Redis."
      - alert: WeirRoomNearlyFull
        expr: max by (room) (weir_room_waiting / (weir_room_max_waiting > 0)) > 0.9
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "Room {{ $labels.room }} will soon refuse joins"
          description: "Raise its `max_waiting` or its `capacity`."
      - alert: WeirRankingFailing
        expr: max by (board) (delta(weir_ranking_publish_failures[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Publishing failed on board {{ $labels.board }}"
          description: "Read `weir.ranking_runs`. The last good version is still served."
      - alert: WeirRankingStale
        expr: max by (board) (weir_ranking_staleness_seconds) > 3600
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Board {{ $labels.board }} has changes unpublished for an hour"
          description: "Read `weir.ranking_health` and `weir.ranking_runs`."
      - alert: WeirLiveRankingLagging
        expr: max(weir_ranking_live_lag_seconds) > 60
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Live rankings are over a minute behind"
          description: "Check Redis, and Postgres's CPU."
      - alert: WeirNotificationsStuck
        expr: max(weir_notifications_unnumbered_seconds) > 60
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Notifications are not reaching inboxes"
          description: "Look for a long lock in `pg_stat_activity`."
      - alert: WeirWebhookFailing
        expr: max by (webhook) (weir_webhook_breaker_open) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Webhook {{ $labels.webhook }} keeps failing"
          description: "Read `weir.deliveries`, and check the endpoint."
      - alert: WeirWebhookBehind
        expr: max by (webhook) (weir_webhook_overdue_seconds) > 600
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Deliveries to webhook {{ $labels.webhook }} are over ten minutes late"
          description: "Check how quickly the endpoint answers."
      - alert: WeirWebhookDead
        expr: max by (webhook) (weir_webhook_deliveries{status="dead"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Deliveries to webhook {{ $labels.webhook }} have been given up"
          description: "Fix the endpoint, and `POST /v1/webhooks/{name}/replay`."
      - alert: WeirWebhookDisabled
        expr: max by (webhook) (weir_webhook_disabled) == 1
        labels: {severity: ticket}
        annotations:
          summary: "Webhook {{ $labels.webhook }} answered 410 and is disabled"
          description: "`PUT` it again to enable it, or delete it."
