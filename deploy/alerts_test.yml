# promtool test rules alerts_test.yml
# Each case sees its alert quiet, and then firing.
rule_files: [alerts.yml]
tests:
  - name: a backlog that lasts, which each member reports
    interval: 1m
    input_series:
      - {series: 'weir_group_backlog_messages{group="billing",topic="orders",instance="a"}', values: 9000x20 20000x20}
      - {series: 'weir_group_backlog_messages{group="billing",topic="orders",instance="b"}', values: 9000x20 20000x20}
    alert_rule_test:
      - {alertname: WeirBacklogHigh, eval_time: 25m}
      - alertname: WeirBacklogHigh
        eval_time: 35m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "20k messages of orders wait for billing", runbook: "docs/guides/runbook.md#weirbackloghigh"}

  - name: messages turn slow
    interval: 1m
    input_series:
      - {series: 'weir_end_to_end_duration_seconds_bucket{group="billing",topic="orders",le="60"}', values: 0+100x20 2000+50x30}
      - {series: 'weir_end_to_end_duration_seconds_bucket{group="billing",topic="orders",le="300"}', values: 0+100x51}
      - {series: 'weir_end_to_end_duration_seconds_bucket{group="billing",topic="orders",le="+Inf"}', values: 0+100x51}
    alert_rule_test:
      - {alertname: WeirLatencyHigh, eval_time: 20m}
      - alertname: WeirLatencyHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "billing finishes 1 in 100 messages of orders more than a minute after they were sent", runbook: "docs/guides/runbook.md#weirlatencyhigh"}

  - name: one message grows old
    interval: 1m
    input_series:
      - {series: 'weir_oldest_unfinished_age_seconds{group="billing",topic="orders",partition="3"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: WeirMessageStuck, eval_time: 15m}
      - alertname: WeirMessageStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "A message of orders has been unfinished in billing for 25m 0s", runbook: "docs/guides/runbook.md#weirmessagestuck"}

  - name: a message is postponed for a moment, and then one for good
    interval: 1m
    input_series:
      - {series: 'weir_postponed_messages{group="billing",topic="orders",partition="3"}', values: 0 1 0 0 1x10}
    alert_rule_test:
      - {alertname: WeirMessagePostponed, eval_time: 3m}
      - alertname: WeirMessagePostponed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "A message of orders is postponed again and again in billing, while others succeed", runbook: "docs/guides/runbook.md#weirmessagepostponed"}

  - name: messages are held, until so many fail that it is an outage
    interval: 1m
    input_series:
      - {series: 'weir_held_messages{group="billing",topic="orders",partition="3"}', values: 0 1 0 0 2x20}
      - {series: 'weir_outage{group="billing",topic="orders"}', values: 0x12 1x12}
    alert_rule_test:
      - {alertname: WeirMessagesHeld, eval_time: 3m}
      - alertname: WeirMessagesHeld
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders have used their attempts in billing, and hold their keys", runbook: "docs/guides/runbook.md#weirmessagesheld"}
      - {alertname: WeirMessagesHeld, eval_time: 20m}

  - name: a blip, and then an outage
    interval: 1m
    input_series:
      - {series: 'weir_outage{group="billing",topic="orders"}', values: 0 1 0 0 1x10}
    alert_rule_test:
      - {alertname: WeirOutage, eval_time: 3m}
      - alertname: WeirOutage
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "The handler of billing fails everything on orders", runbook: "docs/guides/runbook.md#weiroutage"}

  - name: one claim stalls for a moment, and then for good, while another moves
    interval: 1m
    input_series:
      - {series: 'weir_stalled_seconds{group="billing",topic="orders",partition="0",instance="a"}', values: 0x30}
      - {series: 'weir_stalled_seconds{group="billing",topic="orders",partition="1",instance="a"}', values: 0 0 50 0x7 60+60x20}
      - {series: 'weir_attempts_total{group="billing",topic="orders",instance="a"}', values: 0+600x30}
    alert_rule_test:
      - {alertname: WeirStalled, eval_time: 6m}
      - alertname: WeirStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders wait for billing, and nothing runs or finishes", runbook: "docs/guides/runbook.md#weirstalled"}

  - name: one member of a shared queue gets nothing, and later neither does
    interval: 1m
    input_series:
      - {series: 'weir_stalled_seconds{group="billing",topic="orders",partition="0",instance="a"}', values: 0+60x40}
      - {series: 'weir_stalled_seconds{group="billing",topic="orders",partition="0",instance="b"}', values: 0x20 60+60x20}
    alert_rule_test:
      - {alertname: WeirStalled, eval_time: 20m}
      - alertname: WeirStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders wait for billing, and nothing runs or finishes", runbook: "docs/guides/runbook.md#weirstalled"}

  - name: a job of an hour, and then claims that come and go with no work
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 50x60 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale 50 stale}
      - {series: 'weir_running_handlers{group="billing",topic="orders",partition="0",instance="a"}', values: 1x60 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale}
      - {series: 'weir_attempts_total{group="billing",topic="orders",instance="a"}', values: 7x90}
    alert_rule_test:
      - {alertname: WeirStalled, eval_time: 60m}
      - alertname: WeirStalled
        eval_time: 85m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders wait for billing, and nothing runs or finishes", runbook: "docs/guides/runbook.md#weirstalled"}

  - name: a rate limit of one message in 10 minutes, a pause, and then no work
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 50x80}
      - {series: 'weir_attempts_total{group="billing",topic="orders",instance="a"}', values: 0x9 1x9 2x9 3x50}
      - {series: 'weir_paused{group="billing",instance="a"}', values: 0x30 1x29 0x20}
    alert_rule_test:
      - {alertname: WeirStalled, eval_time: 29m}
      - {alertname: WeirStalled, eval_time: 60m}
      - alertname: WeirStalled
        eval_time: 70m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders wait for billing, and nothing runs or finishes", runbook: "docs/guides/runbook.md#weirstalled"}

  - name: a start, work, a drain, and then all members stand by and report no backlog
    interval: 1m
    input_series:
      - {series: 'weir_shards{group="billing",topic="orders",instance="a"}', values: 0x60}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: _ _ 5x17 stale}
      - {series: 'weir_paused{group="billing",instance="a"}', values: 0x19 1x19 0x20}
    alert_rule_test:
      - {alertname: WeirUnclaimed, eval_time: 2m}
      - {alertname: WeirUnclaimed, eval_time: 19m}
      - {alertname: WeirUnclaimed, eval_time: 39m}
      - alertname: WeirUnclaimed
        eval_time: 50m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "No member of billing has a claim on orders, or on a part of it", runbook: "docs/guides/runbook.md#weirunclaimed"}

  - name: no member has ever had a claim
    interval: 1m
    input_series:
      - {series: 'weir_shards{group="billing",topic="orders",instance="a"}', values: 0x10}
    alert_rule_test:
      - {alertname: WeirUnclaimed, eval_time: 4m}
      - alertname: WeirUnclaimed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "No member of billing has a claim on orders, or on a part of it", runbook: "docs/guides/runbook.md#weirunclaimed"}

  - name: a partition changes hands, and then has no owner while the other moves
    interval: 1m
    input_series:
      - {series: 'weir_shards{group="billing",topic="orders",instance="a"}', values: 0x40}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 5x40}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="1",instance="a"}', values: 5x10 stale}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="1",instance="b"}', values: _x12 5x10 stale}
    alert_rule_test:
      - {alertname: WeirUnclaimed, eval_time: 20m}
      - alertname: WeirUnclaimed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "No member of billing has a claim on orders, or on a part of it", runbook: "docs/guides/runbook.md#weirunclaimed"}

  - name: the shards become fewer, and then there is one that nobody takes
    interval: 1m
    input_series:
      - {series: 'weir_shards{group="billing",topic="orders",instance="a"}', values: 2x10 1x19 3x10}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 5x41}
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="1",instance="a"}', values: 5x10 stale _x19 5x10}
    alert_rule_test:
      - {alertname: WeirUnclaimed, eval_time: 30m}
      - alertname: WeirUnclaimed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "No member of billing has a claim on orders, or on a part of it", runbook: "docs/guides/runbook.md#weirunclaimed"}

  - name: one member is drained, and then the whole group
    interval: 1m
    input_series:
      - {series: 'weir_paused{group="billing",instance="a"}', values: 1x80}
      - {series: 'weir_claims{group="billing",instance="a"}', values: 0x80}
      - {series: 'weir_paused{group="billing",instance="b"}', values: 0x40 1x40}
    alert_rule_test:
      - {alertname: WeirPaused, eval_time: 40m}
      - {alertname: WeirPaused, eval_time: 65m}
      - alertname: WeirPaused
        eval_time: 75m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "billing, or a member that has work, has been paused or drained for 30 minutes", runbook: "docs/guides/runbook.md#weirpaused"}

  - name: a member is paused, and keeps its claims
    interval: 1m
    input_series:
      - {series: 'weir_paused{group="billing",instance="a"}', values: 1x40}
      - {series: 'weir_claims{group="billing",instance="a"}', values: 2x40}
      - {series: 'weir_paused{group="billing",instance="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: WeirPaused, eval_time: 25m}
      - alertname: WeirPaused
        eval_time: 35m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "billing, or a member that has work, has been paused or drained for 30 minutes", runbook: "docs/guides/runbook.md#weirpaused"}

  - name: another program's consumers stand still
    interval: 1m
    input_series:
      - {series: 'weir_group_verdict{group="billing",verdict="healthy",cause=""}', values: 1x10 stale}
      - {series: 'weir_group_verdict{group="billing",verdict="unknown",cause="undecided"}', values: _x11 1 stale}
      - {series: 'weir_group_verdict{group="billing",verdict="stuck",cause="no-commits"}', values: _x12 1x10}
    alert_rule_test:
      - {alertname: WeirNotHealthy, eval_time: 13m}
      - alertname: WeirNotHealthy
        eval_time: 17m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "weir status finds billing stuck, failing, without members or out of sight", runbook: "docs/guides/runbook.md#weirnothealthy"}

  - name: a busy topic dries up, beside one that is always quiet
    interval: 1m
    input_series:
      - {series: 'weir_empty_polls_total{group="billing"}', values: 0x60 0+60x30}
      - {series: 'weir_attempts_total{group="billing",topic="orders"}', values: 0+600x60 36000x30}
      - {series: 'weir_empty_polls_total{group="quiet"}', values: 0+60x90}
      - {series: 'weir_attempts_total{group="quiet"}', values: 0x90}
    alert_rule_test:
      - {alertname: WeirEmptyPolls, eval_time: 70m}
      - alertname: WeirEmptyPolls
        eval_time: 80m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "billing was busy, and has found no message for 15 minutes", runbook: "docs/guides/runbook.md#weiremptypolls"}

  - name: one of four goes, and then another
    interval: 1m
    input_series:
      - {series: 'weir_ready{group="billing",instance="a"}', values: 1x40}
      - {series: 'weir_ready{group="billing",instance="b"}', values: 1x40}
      - {series: 'weir_ready{group="billing",instance="c"}', values: 1x20 stale}
      - {series: 'weir_ready{group="billing",instance="d"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: WeirMembersFalling, eval_time: 20m}
      - alertname: WeirMembersFalling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "billing is down to 2 members, under 70% of what it had", runbook: "docs/guides/runbook.md#weirmembersfalling"}

  - name: the last member takes its metrics with it
    interval: 1m
    input_series:
      - {series: 'weir_ready{group="billing"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: WeirNoMembers, eval_time: 10m}
      - alertname: WeirNoMembers
        eval_time: 60m
        exp_alerts:
          - exp_labels: {group: billing, severity: critical}
            exp_annotations: {summary: "No member of billing is ready", runbook: "docs/guides/runbook.md#weirnomembers"}

  - name: one restart, and then three
    interval: 1m
    input_series:
      - {series: 'weir_ready{group="billing",job="weir",instance="a"}', values: 1x40}
      - {series: 'process_start_time_seconds{job="weir",instance="a"}', values: 1x5 2x20 3 4 5x10}
    alert_rule_test:
      - {alertname: WeirRestartChurn, eval_time: 20m}
      - alertname: WeirRestartChurn
        eval_time: 31m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "A member of billing keeps restarting", runbook: "docs/guides/runbook.md#weirrestartchurn"}

  - name: the other members see the restarts
    interval: 1m
    input_series:
      - {series: 'weir_group_restarting{group="billing"}', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: WeirRestartChurn, eval_time: 4m}
      - alertname: WeirRestartChurn
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "A member of billing keeps restarting", runbook: "docs/guides/runbook.md#weirrestartchurn"}

  - name: 1.4 times, and then 1.6
    interval: 1m
    input_series:
      - {series: 'weir_group_arrival_ratio{group="billing",topic="orders"}', values: 1.4x10 1.6x10}
    alert_rule_test:
      - {alertname: WeirArrivalsOutpaceCompletions, eval_time: 10m}
      - alertname: WeirArrivalsOutpaceCompletions
        eval_time: 18m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "Messages of orders arrive over 1.5 times as fast as billing finishes them", runbook: "docs/guides/runbook.md#weirarrivalsoutpacecompletions"}

  - name: old ones, and then a new one
    interval: 1m
    input_series:
      - {series: 'weir_dead_letters_total{group="billing",topic="orders",reason="permanent"}', values: 7x20 8x5}
    alert_rule_test:
      - {alertname: WeirDeadLetters, eval_time: 20m}
      - alertname: WeirDeadLetters
        eval_time: 23m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "billing has made dead letters of orders", runbook: "docs/guides/runbook.md#weirdeadletters"}

  - name: one refusal, and then a run
    interval: 1m
    input_series:
      - {series: 'weir_dead_letter_failures_total{group="billing",topic="orders"}', values: 0x20 0+6x20}
    alert_rule_test:
      - {alertname: WeirDeadLettersRefused, eval_time: 20m}
      - alertname: WeirDeadLettersRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "billing cannot store its dead letters of orders", runbook: "docs/guides/runbook.md#weirdeadlettersrefused"}

  - name: retention passes the group
    interval: 1m
    input_series:
      - {series: 'weir_missed_messages_total{group="billing",topic="orders"}', values: 0x5 40x5}
    alert_rule_test:
      - {alertname: WeirMessagesMissed, eval_time: 5m}
      - alertname: WeirMessagesMissed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "The broker has deleted messages of orders before billing read them", runbook: "docs/guides/runbook.md#weirmessagesmissed"}

  - name: a member turns suspect
    interval: 1m
    input_series:
      - {series: 'weir_group_members{group="billing",verdict="alive"}', values: 3x10}
      - {series: 'weir_group_members{group="billing",verdict="suspect"}', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: WeirMissedHeartbeats, eval_time: 5m}
      - alertname: WeirMissedHeartbeats
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "A member of billing has missed its heartbeats", runbook: "docs/guides/runbook.md#weirmissedheartbeats"}

  - name: a ghost stays one
    interval: 1m
    input_series:
      - {series: 'weir_group_ghosts{group="billing"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: WeirGhost, eval_time: 8m}
      - alertname: WeirGhost
        eval_time: 13m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "A member of billing is up, and cannot do its work", runbook: "docs/guides/runbook.md#weirghost"}

  - name: both stand by
    interval: 1m
    input_series:
      - {series: 'weir_lease_leader{lease="job",instance="a"}', values: 1x5 0x5}
      - {series: 'weir_lease_leader{lease="job",instance="b"}', values: 0x11}
    alert_rule_test:
      - {alertname: WeirNoLeader, eval_time: 5m}
      - alertname: WeirNoLeader
        eval_time: 9m
        exp_alerts:
          - exp_labels: {lease: job, severity: critical}
            exp_annotations: {summary: "Nobody holds the lease job", runbook: "docs/guides/runbook.md#weirnoleader"}

  - name: the only candidate is gone
    interval: 1m
    input_series:
      - {series: 'weir_lease_leader{lease="job"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: WeirNoLeader, eval_time: 5m}
      - alertname: WeirNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {lease: job, severity: critical}
            exp_annotations: {summary: "Nobody holds the lease job", runbook: "docs/guides/runbook.md#weirnoleader"}

  - name: a handover, and then two for good
    interval: 1m
    input_series:
      - {series: 'weir_lease_leader{lease="job",instance="a"}', values: 1 1 0 0 1x5}
      - {series: 'weir_lease_leader{lease="job",instance="b"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: WeirTwoLeaders, eval_time: 1m}
      - alertname: WeirTwoLeaders
        eval_time: 7m
        exp_alerts:
          - exp_labels: {lease: job, severity: critical}
            exp_annotations: {summary: "2 candidates believe that they hold the lease job", runbook: "docs/guides/runbook.md#weirtwoleaders"}

  - name: one fails, and then many
    interval: 1m
    input_series:
      - {series: 'weir_lease_failed_renewals_total{lease="job"}', values: 0x5 1x10 1+3x5}
    alert_rule_test:
      - {alertname: WeirLeaseRenewalsFailing, eval_time: 8m}
      - alertname: WeirLeaseRenewalsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {lease: job, severity: warning}
            exp_annotations: {summary: "Renewals of the lease job are failing", runbook: "docs/guides/runbook.md#weirleaserenewalsfailing"}

  - name: an old leader writes
    interval: 1m
    input_series:
      - {series: 'weir_fence_refusals_total{fence="ledger"}', values: 0x5 1x5}
    alert_rule_test:
      - {alertname: WeirFenceRefusals, eval_time: 5m}
      - alertname: WeirFenceRefusals
        eval_time: 8m
        exp_alerts:
          - exp_labels: {fence: ledger, severity: warning}
            exp_annotations: {summary: "The fence ledger has refused an old leader's write", runbook: "docs/guides/runbook.md#weirfencerefusals"}

  - name: a service throttles for some minutes, and then for good
    interval: 1m
    input_series:
      - {series: 'weir_throttled{group="billing",topic="orders"}', values: 0 1x5 0x3 1x30}
    alert_rule_test:
      - {alertname: WeirThrottled, eval_time: 20m}
      - alertname: WeirThrottled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "The handler of billing answers every message of orders with 429", runbook: "docs/guides/runbook.md#weirthrottled"}

  - name: a key is parked for some minutes, and then for good
    interval: 1m
    input_series:
      - {series: 'weir_parked_waiting_messages{group="billing",topic="orders",partition="3"}', values: 0 7x5 0x3 7x30}
    alert_rule_test:
      - {alertname: WeirKeysParked, eval_time: 20m}
      - alertname: WeirKeysParked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "Keys of orders are parked in billing, and have waited for 15 minutes", runbook: "docs/guides/runbook.md#weirkeysparked"}

  - name: the parking log fails for a moment, and then for good
    interval: 1m
    input_series:
      - {series: 'weir_parking_failing{group="billing",topic="orders",partition="3"}', values: 0 1 0 0 1x10}
    alert_rule_test:
      - {alertname: WeirParkingFails, eval_time: 3m}
      - alertname: WeirParkingFails
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "billing cannot read or write a parking log of orders", runbook: "docs/guides/runbook.md#weirparkingfails"}

  - name: a parked message cannot be read
    interval: 1m
    input_series:
      - {series: 'weir_parked_damaged_keys{group="billing",topic="orders",partition="3"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: WeirParkedMessageDamaged, eval_time: 3m}
      - alertname: WeirParkedMessageDamaged
        eval_time: 8m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "A parked message of orders cannot be read in billing, and holds its key", runbook: "docs/guides/runbook.md#weirparkedmessagedamaged"}

  - name: the permission to park is taken away
    interval: 1m
    input_series:
      - {series: 'weir_parking_denied{group="billing",topic="orders"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: WeirParkingDenied, eval_time: 20m}
      - alertname: WeirParkingDenied
        eval_time: 30m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "billing lacks the permission to park messages of orders", runbook: "docs/guides/runbook.md#weirparkingdenied"}

  - name: only parked keys wait, and then other messages too
    interval: 1m
    input_series:
      - {series: 'weir_backlog_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 7x30 9x20}
      - {series: 'weir_parked_waiting_messages{group="billing",topic="orders",partition="0",instance="a"}', values: 7x50}
      - {series: 'weir_attempts_total{group="billing",topic="orders",instance="a"}', values: 1x50}
    alert_rule_test:
      - {alertname: WeirStalled, eval_time: 29m}
      - alertname: WeirStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: critical}
            exp_annotations: {summary: "Messages of orders wait for billing, and nothing runs or finishes", runbook: "docs/guides/runbook.md#weirstalled"}

  - name: a key of an outbox is held, and then the broker is away
    interval: 1m
    input_series:
      - {series: 'weir_outbox_held_keys{outbox="shop",instance="a"}', values: 0x4 2x30}
      - {series: 'weir_outbox_flowing_age_seconds{outbox="shop",instance="a"}', values: 0x19 60+60x15}
    alert_rule_test:
      - {alertname: WeirOutboxKeyHeld, eval_time: 8m}
      - {alertname: WeirOutboxLate, eval_time: 20m}
      - alertname: WeirOutboxKeyHeld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {outbox: shop, severity: warning}
            exp_annotations: {summary: "Refused events hold 2 keys of the outbox shop", runbook: "docs/guides/runbook.md#weiroutboxkeyheld"}
      - alertname: WeirOutboxLate
        eval_time: 24m
        exp_alerts:
          - exp_labels: {outbox: shop, severity: critical}
            exp_annotations: {summary: "An event of the outbox shop has waited for 5m 0s", runbook: "docs/guides/runbook.md#weiroutboxlate"}

  - name: one outbox loses its relay, and another all that reports on it
    interval: 1m
    input_series:
      - {series: 'weir_outbox_has_relay{outbox="shop",instance="a"}', values: 1x9 0x20}
      - {series: 'weir_outbox_has_relay{outbox="bank",instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: WeirOutboxNoRelay, eval_time: 9m}
      - alertname: WeirOutboxNoRelay
        eval_time: 20m
        exp_alerts:
          - exp_labels: {outbox: shop, severity: critical}
            exp_annotations: {summary: "No relay publishes the outbox shop", runbook: "docs/guides/runbook.md#weiroutboxnorelay"}
          - exp_labels: {outbox: bank, severity: critical}
            exp_annotations: {summary: "No relay publishes the outbox bank", runbook: "docs/guides/runbook.md#weiroutboxnorelay"}

  - name: a small new version fails a third of its calls beside a sound one, and is rolled back
    interval: 1m
    input_series:
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.4",outcome="done"}', values: 0+99900x50}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.4",outcome="failed"}', values: 0+100x50}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.4",outcome="postponed"}', values: 0+50000x50}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.5",outcome="done"}', values: _x10 0+69x20}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.5",outcome="failed"}', values: _x10 0+21x20}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.5",outcome="permanent"}', values: _x10 0+10x20}
    alert_rule_test:
      - {alertname: WeirFailureRate, eval_time: 9m}
      - {alertname: WeirFailureRate, eval_time: 14m}
      - alertname: WeirFailureRate
        eval_time: 25m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, app_version: "1.5", severity: warning}
            exp_annotations: {summary: "On orders, version 1.5 of billing fails 31% of its calls", runbook: "docs/guides/runbook.md#weirfailurerate"}
      - {alertname: WeirFailureRate, eval_time: 40m}

  - name: a group with no version fails, beside one bad message on a quiet topic and an outage on another
    interval: 1m
    input_series:
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",outcome="done"}', values: 0+90x30}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",outcome="failed"}', values: 0+10x30}
      - {series: 'weir_version_attempts_total{group="billing",topic="quiet",outcome="done"}', values: 0+1x30}
      - {series: 'weir_version_attempts_total{group="billing",topic="quiet",outcome="failed"}', values: 0+2x30}
      - {series: 'weir_version_attempts_total{group="billing",topic="down",outcome="done"}', values: 0x30}
      - {series: 'weir_version_attempts_total{group="billing",topic="down",outcome="failed"}', values: 0+60x30}
      - {series: 'weir_outage{group="billing",topic="down"}', values: 1x30}
    alert_rule_test:
      - alertname: WeirFailureRate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, severity: warning}
            exp_annotations: {summary: "On orders, billing fails 10% of its calls", runbook: "docs/guides/runbook.md#weirfailurerate"}

  - name: a new version makes dead letters, while the old makes few and a quiet topic one a minute
    interval: 1m
    input_series:
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.4",outcome="done"}', values: 0+10000x50}
      - {series: 'weir_version_dead_letters_total{group="billing",topic="orders",app_version="1.4"}', values: 0+10x50}
      - {series: 'weir_version_attempts_total{group="billing",topic="quiet",app_version="1.4",outcome="done"}', values: 0+1x50}
      - {series: 'weir_version_dead_letters_total{group="billing",topic="quiet",app_version="1.4"}', values: 0+1x50}
      - {series: 'weir_version_attempts_total{group="billing",topic="orders",app_version="1.5",outcome="done"}', values: _x10 0+70x20}
      - {series: 'weir_version_dead_letters_total{group="billing",topic="orders",app_version="1.5"}', values: _x10 0+30x20}
    alert_rule_test:
      - {alertname: WeirDeadLetterRate, eval_time: 9m}
      - {alertname: WeirDeadLetterRate, eval_time: 14m}
      - alertname: WeirDeadLetterRate
        eval_time: 25m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, app_version: "1.5", severity: critical}
            exp_annotations: {summary: "On orders, version 1.5 of billing makes dead letters of 30% of its messages", runbook: "docs/guides/runbook.md#weirdeadletterrate"}
      - {alertname: WeirDeadLetterRate, eval_time: 40m}

  - name: workers are recycled all the time, crash in one burst, and then keep crashing
    interval: 1m
    input_series:
      - {series: 'weir_worker_restarts_total{group="billing",handler="stable",instance="a",cause="max-messages"}', values: 0+10x50}
      - {series: 'weir_worker_restarts_total{group="billing",handler="stable",instance="a",cause="crash"}', values: 0x4 8x15 8+2x30}
    alert_rule_test:
      - {alertname: WeirWorkersRestarting, eval_time: 8m}
      - {alertname: WeirWorkersRestarting, eval_time: 15m}
      - {alertname: WeirWorkersRestarting, eval_time: 19m}
      - alertname: WeirWorkersRestarting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, handler: stable, instance: a, severity: warning}
            exp_annotations: {summary: "Workers of the handler stable of billing keep restarting on a", runbook: "docs/guides/runbook.md#weirworkersrestarting"}

  - name: a member misses a minute of heartbeats once, and then some in every minute
    interval: 1m
    input_series:
      - {series: 'weir_missed_heartbeats_total{group="billing",instance="a"}', values: 0x4 60x15 60+3x30}
    alert_rule_test:
      - {alertname: WeirHeartbeatGaps, eval_time: 8m}
      - {alertname: WeirHeartbeatGaps, eval_time: 15m}
      - {alertname: WeirHeartbeatGaps, eval_time: 19m}
      - alertname: WeirHeartbeatGaps
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, instance: a, severity: warning}
            exp_annotations: {summary: "A member of billing on a keeps missing heartbeats", runbook: "docs/guides/runbook.md#weirheartbeatgaps"}

  - name: a rolling deploy of ten minutes, and then rebalances without end
    interval: 1m
    input_series:
      - {series: 'weir_rebalances_total{group="billing",instance="a"}', values: 0+6x10 60x19 60+4x40}
    alert_rule_test:
      - {alertname: WeirRebalanceStorm, eval_time: 10m}
      - {alertname: WeirRebalanceStorm, eval_time: 14m}
      - {alertname: WeirRebalanceStorm, eval_time: 22m}
      - {alertname: WeirRebalanceStorm, eval_time: 29m}
      - alertname: WeirRebalanceStorm
        eval_time: 60m
        exp_alerts:
          - exp_labels: {group: billing, severity: warning}
            exp_annotations: {summary: "The claims of billing have kept moving for 20 minutes", runbook: "docs/guides/runbook.md#weirrebalancestorm"}

  - name: the broker restarts once, and then connections keep breaking
    interval: 1m
    input_series:
      - {series: 'weir_broken_connections_total{group="billing",instance="a"}', values: 0x4 12x15 12+1x30}
    alert_rule_test:
      - {alertname: WeirReconnectChurn, eval_time: 8m}
      - {alertname: WeirReconnectChurn, eval_time: 15m}
      - {alertname: WeirReconnectChurn, eval_time: 19m}
      - alertname: WeirReconnectChurn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, instance: a, severity: warning}
            exp_annotations: {summary: "The connections of billing on a keep breaking", runbook: "docs/guides/runbook.md#weirreconnectchurn"}

  - name: a member loses all its claims once, and then one in every minute
    interval: 1m
    input_series:
      - {series: 'weir_lost_claims_total{group="billing",topic="orders",instance="a"}', values: 0x4 12x15 12+1x30}
    alert_rule_test:
      - {alertname: WeirChannelChurn, eval_time: 8m}
      - {alertname: WeirChannelChurn, eval_time: 15m}
      - {alertname: WeirChannelChurn, eval_time: 19m}
      - alertname: WeirChannelChurn
        eval_time: 40m
        exp_alerts:
          - exp_labels: {group: billing, topic: orders, instance: a, severity: warning}
            exp_annotations: {summary: "A member of billing on a keeps losing its claims on orders", runbook: "docs/guides/runbook.md#weirchannelchurn"}

  - name: a clock falls behind, and in another group that of a member which is not scraped
    interval: 1m
    input_series:
      - {series: 'weir_clock_timestamp_seconds{group="billing",instance="a"}', values: 2+60x19 1170+60x20}
      - {series: 'weir_clock_timestamp_seconds{group="billing",instance="b"}', values: 0+60x40}
      - {series: 'weir_group_skewed_clocks{group="billing",instance="a"}', values: 0x19 1x20}
      - {series: 'weir_group_skewed_clocks{group="audit",instance="c"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: WeirClockSkew, eval_time: 19m}
      - {alertname: WeirClockSkew, eval_time: 25m}
      - alertname: WeirClockSkew
        eval_time: 35m
        exp_alerts:
          - exp_labels: {group: billing, instance: a, severity: warning}
            exp_annotations: {summary: "The clock of a member of billing on a is more than 5 s off", runbook: "docs/guides/runbook.md#weirclockskew"}
          - exp_labels: {group: audit, severity: warning}
            exp_annotations: {summary: "The clock of a member of audit is more than 5 s off", runbook: "docs/guides/runbook.md#weirclockskew"}

  - name: the program of a leader hangs
    interval: 1m
    input_series:
      - {series: 'weir_lead_unhealthy_total{lease="ledger"}', values: 0x5 1x25}
    alert_rule_test:
      - {alertname: WeirLeaderUnhealthy, eval_time: 5m}
      - alertname: WeirLeaderUnhealthy
        eval_time: 8m
        exp_alerts:
          - exp_labels: {lease: ledger, severity: warning}
            exp_annotations: {summary: "The program that held the lease ledger failed its health check, and was stopped", runbook: "docs/guides/runbook.md#weirleaderunhealthy"}
      - {alertname: WeirLeaderUnhealthy, eval_time: 25m}
