# Run with `promtool test rules alerts.test.yml`. In each case the series are healthy for 20 minutes, when nothing may
# fire, and then go bad.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="weir",instance="a"}', values: 1x20 0x100}
      - {series: 'up{job="weir",instance="b"}', values: 0x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirDown",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="weir",instance="a"}', values: 1x20 0x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirProcessDown",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,job,instance) (ALERTS{alertname="WeirProcessDown",alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{severity="ticket",job="weir",instance="a"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_postgres_up{instance="a"}', values: 1x20 0x100}
      - {series: 'weir_postgres_up{instance="b"}', values: 1x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirPostgresDown",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirPostgresDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_redis_up{redis="main"}', values: 1x20 0x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirRedisDown",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,redis) (ALERTS{alertname="WeirRedisDown",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{severity="page",redis="main"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_redis_memory_used_bytes{redis="main"}', values: 80x20 95x100}
      - {series: 'weir_redis_memory_max_bytes{redis="main"}', values: 100x120}
      - {series: 'weir_redis_memory_used_bytes{redis="stream"}', values: 95x120}
      - {series: 'weir_redis_memory_max_bytes{redis="stream"}', values: 0x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirRedisFull",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,redis) (ALERTS{alertname="WeirRedisFull",alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{severity="page",redis="main"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_http_responses_total{status="503"}', values: 0+1x20 40+20x100}
      - {series: 'weir_http_responses_total{status="2xx"}', values: 0+100x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirUnavailable",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirUnavailable",alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_http_responses_total{status="500"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirInternalErrors",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirInternalErrors",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_task_panics_total', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirTaskPanicking",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirTaskPanicking",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_http_request_duration_seconds_bucket{route="POST /v1/usage",le="0.5"}', values: 0+100x20 2090+90x100}
      - {series: 'weir_http_request_duration_seconds_bucket{route="POST /v1/usage",le="1.0"}', values: 0+100x120}
      - {series: 'weir_http_request_duration_seconds_bucket{route="POST /v1/usage",le="+Inf"}', values: 0+100x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirSlow",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirSlow",alertstate="firing"})
        eval_time: 34m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_scrape_queries_failed{instance="a"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirGaugesMissing",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirGaugesMissing",alertstate="firing"})
        eval_time: 34m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_lane_resets_total{instance="a"}', values: 0 0 40x18 50+10x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirLanesResetting",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirLanesResetting",alertstate="firing"})
        eval_time: 39m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_outbox_oldest_seconds{instance="a"}', values: 1x20 300x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirOutboxStuck",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirOutboxStuck",alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_outbox_rows{status="dead"}', values: 0x20 1x100}
      - {series: 'weir_outbox_rows{status="pending"}', values: 50x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirOutboxDead",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirOutboxDead",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_audit_differences{instance="a"}', values: 0x20 2x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirDrift",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirDrift",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_stream_length{stream="usage"}', values: 4000x20 200000x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirStreamBacklog",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,stream) (ALERTS{alertname="WeirStreamBacklog",alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{severity="page",stream="usage"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_stream_trimmed_total{stream="usage"}', values: 0x20 7x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirStreamTrimmed",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,stream) (ALERTS{alertname="WeirStreamTrimmed",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="page",stream="usage"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_stream_failed_acks_total{stream="usage"}', values: 0 0 1x18 2+1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirStreamAcksFailing",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,stream) (ALERTS{alertname="WeirStreamAcksFailing",alertstate="firing"})
        eval_time: 34m
        exp_samples: [{labels: '{severity="ticket",stream="usage"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_stream_breaker_open{stream="usage"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirStreamBreakerOpen",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,stream) (ALERTS{alertname="WeirStreamBreakerOpen",alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{severity="page",stream="usage"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_dead_letters{instance="a"}', values: 0x20 3x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirDeadLetters",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirDeadLetters",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_room_sweep_postponed{room="shop"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirSweepPostponed",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,room) (ALERTS{alertname="WeirSweepPostponed",alertstate="firing"})
        eval_time: 34m
        exp_samples: [{labels: '{severity="page",room="shop"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_room_waiting{room="shop"}', values: 50x20 95x100}
      - {series: 'weir_room_max_waiting{room="shop"}', values: 100x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirRoomNearlyFull",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,room) (ALERTS{alertname="WeirRoomNearlyFull",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{severity="ticket",room="shop"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_ranking_publish_failures{board="top",kind="week"}', values: 4x20 5x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirRankingFailing",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,board) (ALERTS{alertname="WeirRankingFailing",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket",board="top"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_ranking_staleness_seconds{board="top",kind="week"}', values: 300x20 4000x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirRankingStale",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,board) (ALERTS{alertname="WeirRankingStale",alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{severity="page",board="top"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_ranking_live_lag_seconds{instance="a"}', values: 1x20 90x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirLiveRankingLagging",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirLiveRankingLagging",alertstate="firing"})
        eval_time: 29m
        exp_samples: [{labels: '{severity="ticket"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_notifications_unnumbered_seconds{instance="a"}', values: 0x20 90x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirNotificationsStuck",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity) (ALERTS{alertname="WeirNotificationsStuck",alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{severity="page"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_webhook_breaker_open{webhook="crm"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirWebhookFailing",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,webhook) (ALERTS{alertname="WeirWebhookFailing",alertstate="firing"})
        eval_time: 39m
        exp_samples: [{labels: '{severity="ticket",webhook="crm"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_webhook_overdue_seconds{webhook="crm"}', values: 5x20 900x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirWebhookBehind",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,webhook) (ALERTS{alertname="WeirWebhookBehind",alertstate="firing"})
        eval_time: 39m
        exp_samples: [{labels: '{severity="ticket",webhook="crm"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_webhook_deliveries{webhook="crm",status="dead"}', values: 0x20 2x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirWebhookDead",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,webhook) (ALERTS{alertname="WeirWebhookDead",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket",webhook="crm"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'weir_webhook_disabled{webhook="crm"}', values: 0x20 1x100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="WeirWebhookDisabled",alertstate="firing"}[20m])
        eval_time: 20m
      - expr: sum by (severity,webhook) (ALERTS{alertname="WeirWebhookDisabled",alertstate="firing"})
        eval_time: 24m
        exp_samples: [{labels: '{severity="ticket",webhook="crm"}', value: 1}]
