# Prometheus alert rules for weir. docs/guides/runbook.md has an entry for each, under its name.
# The thresholds are a start: set those of the first three to what your service promises.
groups:
  - name: weir
    rules:
      - alert: WeirBacklogHigh
        expr: max by (group, topic) (weir_group_backlog_messages) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} messages of {{ $labels.topic }} wait for {{ $labels.group }}"
          runbook: docs/guides/runbook.md#weirbackloghigh

      - alert: WeirLatencyHigh
        expr: histogram_quantile(0.99, sum by (group, topic, le) (rate(weir_end_to_end_duration_seconds_bucket[5m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} finishes 1 in 100 messages of {{ $labels.topic }} more than a minute after they were sent"
          runbook: docs/guides/runbook.md#weirlatencyhigh

      - alert: WeirMessageStuck
        expr: max by (group, topic) (weir_oldest_unfinished_age_seconds) > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A message of {{ $labels.topic }} has been unfinished in {{ $labels.group }} for {{ $value | humanizeDuration }}"
          runbook: docs/guides/runbook.md#weirmessagestuck

      - alert: WeirMessagePostponed
        expr: sum by (group, topic) (weir_postponed_messages) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A message of {{ $labels.topic }} is postponed again and again in {{ $labels.group }}, while others succeed"
          runbook: docs/guides/runbook.md#weirmessagepostponed

      # On a quiet topic this is how an outage shows, since too few messages fail for WeirOutage.
      - alert: WeirMessagesHeld
        expr: sum by (group, topic) (weir_held_messages) > 0 unless max by (group, topic) (weir_outage) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Messages of {{ $labels.topic }} have used their attempts in {{ $labels.group }}, and hold their keys"
          runbook: docs/guides/runbook.md#weirmessagesheld

      - alert: WeirOutage
        expr: max by (group, topic) (weir_outage) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The handler of {{ $labels.group }} fails everything on {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weiroutage

      - alert: WeirThrottled
        expr: max by (group, topic) (weir_throttled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The handler of {{ $labels.group }} answers every message of {{ $labels.topic }} with 429"
          runbook: docs/guides/runbook.md#weirthrottled

      - alert: WeirKeysParked
        expr: sum by (group, topic) (weir_parked_waiting_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of {{ $labels.topic }} are parked in {{ $labels.group }}, and have waited for 15 minutes"
          runbook: docs/guides/runbook.md#weirkeysparked

      - alert: WeirParkingFails
        expr: max by (group, topic) (weir_parking_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} cannot read or write a parking log of {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weirparkingfails

      - alert: WeirParkedMessageDamaged
        expr: sum by (group, topic) (weir_parked_damaged_keys) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A parked message of {{ $labels.topic }} cannot be read in {{ $labels.group }}, and holds its key"
          runbook: docs/guides/runbook.md#weirparkedmessagedamaged

      - alert: WeirParkingDenied
        expr: max by (group, topic) (weir_parking_denied) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} lacks the permission to park messages of {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weirparkingdenied

      # The first part is one claim that stands still. Members that share a queue have each a claim on it, hence min.
      # The second is a topic whose claims never last long enough to tell. Parked keys that wait count for neither.
      - alert: WeirStalled
        expr: |
          max by (group, topic) (min by (group, topic, partition) (weir_stalled_seconds)) > 120
          or (
            max by (group, topic) (
              max_over_time(weir_backlog_messages[2m]) > 0
              unless max_over_time(weir_backlog_messages[2m]) <= max_over_time(weir_parked_waiting_messages[2m])
            )
            unless max by (group, topic) (increase(weir_attempts_total[15m])) > 0
            unless on (group) max by (group) (max_over_time(weir_running_handlers[15m])) > 0
            unless on (group) max by (group) (weir_paused) == 1
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Messages of {{ $labels.topic }} wait for {{ $labels.group }}, and nothing runs or finishes"
          runbook: docs/guides/runbook.md#weirstalled

      # A member reports a backlog for each of its claims and for nothing else, so these look for series that are missing:
      # all of a topic's, some of its shards', or that of a partition which had one.
      - alert: WeirUnclaimed
        expr: |
          (
            (max by (group, topic) (weir_shards) unless count by (group, topic) (weir_backlog_messages))
            or count by (group, topic) (weir_backlog_messages) < max by (group, topic) (weir_shards)
            or (
              count by (group, topic) (
                count by (group, topic, partition) (last_over_time(weir_backlog_messages[6h]))
                unless count by (group, topic, partition) (weir_backlog_messages)
              )
              and max by (group, topic) (weir_shards) == 0
            )
          )
          unless on (group) min by (group) (weir_paused) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.group }} has a claim on {{ $labels.topic }}, or on a part of it"
          runbook: docs/guides/runbook.md#weirunclaimed

      - alert: WeirPaused
        expr: |
          min by (group) (weir_paused) == 1
          or max by (group) (weir_paused == 1 and weir_claims > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}, or a member that has work, has been paused or drained for 30 minutes"
          runbook: docs/guides/runbook.md#weirpaused

      # This needs "weir dashboard" among the targets. It is the one rule that sees consumers which are not weir's.
      - alert: WeirNotHealthy
        expr: max by (group) (weir_group_verdict{verdict=~"stuck|outage|no members|unknown"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "weir status finds {{ $labels.group }} stuck, failing, without members or out of sight"
          runbook: docs/guides/runbook.md#weirnothealthy

      - alert: WeirEmptyPolls
        expr: |
          sum by (group) (rate(weir_empty_polls_total[15m])) > 0
          and sum by (group) (rate(weir_attempts_total[15m])) == 0
          and sum by (group) (rate(weir_attempts_total[1h] offset 15m)) > 0.1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} was busy, and has found no message for 15 minutes"
          runbook: docs/guides/runbook.md#weiremptypolls

      - alert: WeirMembersFalling
        expr: |
          count by (group) (weir_ready == 1)
          < 0.7 * max_over_time(count by (group) (weir_ready == 1)[30m:1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is down to {{ $value }} members, under 70% of what it had"
          runbook: docs/guides/runbook.md#weirmembersfalling

      - alert: WeirNoMembers
        expr: count by (group) (last_over_time(weir_ready[6h])) unless count by (group) (weir_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.group }} is ready"
          runbook: docs/guides/runbook.md#weirnomembers

      - alert: WeirRestartChurn
        expr: |
          max by (group) (weir_group_restarting) > 0
          or max by (group) (max by (group, job, instance) (last_over_time(weir_ready[15m]) * 0)
            + on (job, instance) group_left changes(process_start_time_seconds[15m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.group }} keeps restarting"
          runbook: docs/guides/runbook.md#weirrestartchurn

      # One burst leaves the window after 5 minutes, so only restarts that go on fire this. Planned ones do not count.
      - alert: WeirWorkersRestarting
        expr: sum by (group, handler, instance) (increase(weir_worker_restarts_total{cause=~"crash|failed-start|bad-reply|timeout"}[5m])) >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Workers of the handler {{ $labels.handler }} of {{ $labels.group }} keep restarting on {{ $labels.instance }}"
          runbook: docs/guides/runbook.md#weirworkersrestarting

      - alert: WeirArrivalsOutpaceCompletions
        expr: max by (group, topic) (weir_group_arrival_ratio) > 1.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.topic }} arrive over 1.5 times as fast as {{ $labels.group }} finishes them"
          runbook: docs/guides/runbook.md#weirarrivalsoutpacecompletions

      # Each --app-version is judged by itself, so a bad one shows while it is still a small part of the group.
      # The least number keeps the retries of one bad message on a quiet topic out. An outage has its own alert.
      - alert: WeirFailureRate
        expr: |
          (sum by (group, topic, app_version) (increase(weir_version_attempts_total{outcome=~"failed|permanent|crashed"}[5m])) >= 20)
          / sum by (group, topic, app_version) (increase(weir_version_attempts_total{outcome=~"done|failed|permanent|crashed"}[5m])) > 0.05
          unless on (group, topic) min by (group, topic) (max_over_time(weir_outage[5m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.topic }}, {{ with $labels.app_version }}version {{ . }} of {{ end }}{{ $labels.group }} fails {{ $value | humanizePercentage }} of its calls"
          runbook: docs/guides/runbook.md#weirfailurerate

      - alert: WeirDeadLetterRate
        expr: |
          (sum by (group, topic, app_version) (increase(weir_version_dead_letters_total[5m])) >= 10)
          / (
            sum by (group, topic, app_version) (increase(weir_version_dead_letters_total[5m]))
            + sum by (group, topic, app_version) (increase(weir_version_attempts_total{outcome="done"}[5m]))
          ) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "On {{ $labels.topic }}, {{ with $labels.app_version }}version {{ . }} of {{ end }}{{ $labels.group }} makes dead letters of {{ $value | humanizePercentage }} of its messages"
          runbook: docs/guides/runbook.md#weirdeadletterrate

      - alert: WeirDeadLetters
        expr: sum by (group, topic) (increase(weir_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has made dead letters of {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weirdeadletters

      - alert: WeirDeadLettersRefused
        expr: sum by (group, topic) (increase(weir_dead_letter_failures_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} cannot store its dead letters of {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weirdeadlettersrefused

      - alert: WeirMessagesMissed
        expr: sum by (group, topic) (increase(weir_missed_messages_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker has deleted messages of {{ $labels.topic }} before {{ $labels.group }} read them"
          runbook: docs/guides/runbook.md#weirmessagesmissed

      - alert: WeirMissedHeartbeats
        expr: max by (group) (weir_group_members{verdict="suspect"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.group }} has missed its heartbeats"
          runbook: docs/guides/runbook.md#weirmissedheartbeats

      # This and the next three hold for longer than their windows, so one deploy or one restart of the broker fires none.
      - alert: WeirHeartbeatGaps
        expr: sum by (group, instance) (increase(weir_missed_heartbeats_total[5m])) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.group }} on {{ $labels.instance }} keeps missing heartbeats"
          runbook: docs/guides/runbook.md#weirheartbeatgaps

      - alert: WeirRebalanceStorm
        expr: max by (group) (increase(weir_rebalances_total[5m])) >= 5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The claims of {{ $labels.group }} have kept moving for 20 minutes"
          runbook: docs/guides/runbook.md#weirrebalancestorm

      - alert: WeirReconnectChurn
        expr: max by (group, instance) (increase(weir_broken_connections_total[5m])) >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The connections of {{ $labels.group }} on {{ $labels.instance }} keep breaking"
          runbook: docs/guides/runbook.md#weirreconnectchurn

      - alert: WeirChannelChurn
        expr: sum by (group, topic, instance) (increase(weir_lost_claims_total[5m])) >= 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.group }} on {{ $labels.instance }} keeps losing its claims on {{ $labels.topic }}"
          runbook: docs/guides/runbook.md#weirchannelchurn

      # The first part goes by Prometheus's clock. The second goes by the members' own, and so covers those that are not scraped.
      - alert: WeirClockSkew
        expr: |
          max by (group, instance) (abs(weir_clock_timestamp_seconds - timestamp(weir_clock_timestamp_seconds))) > 5
          or on (group) max by (group) (weir_group_skewed_clocks) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of a member of {{ $labels.group }}{{ with $labels.instance }} on {{ . }}{{ end }} is more than 5 s off"
          runbook: docs/guides/runbook.md#weirclockskew

      - alert: WeirGhost
        expr: max by (group) (max_over_time(weir_group_ghosts[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.group }} is up, and cannot do its work"
          runbook: docs/guides/runbook.md#weirghost

      - alert: WeirNoLeader
        expr: |
          sum by (lease) (weir_lease_leader) == 0
          or (count by (lease) (last_over_time(weir_lease_leader[6h])) unless count by (lease) (weir_lease_leader))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nobody holds the lease {{ $labels.lease }}"
          runbook: docs/guides/runbook.md#weirnoleader

      # Two scrapes on either side of a handover can show two leaders, so it has to last.
      - alert: WeirTwoLeaders
        expr: sum by (lease) (weir_lease_leader) > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} candidates believe that they hold the lease {{ $labels.lease }}"
          runbook: docs/guides/runbook.md#weirtwoleaders

      - alert: WeirLeaseRenewalsFailing
        expr: sum by (lease) (increase(weir_lease_failed_renewals_total[5m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Renewals of the lease {{ $labels.lease }} are failing"
          runbook: docs/guides/runbook.md#weirleaserenewalsfailing

      - alert: WeirLeaderUnhealthy
        expr: sum by (lease) (increase(weir_lead_unhealthy_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The program that held the lease {{ $labels.lease }} failed its health check, and was stopped"
          runbook: docs/guides/runbook.md#weirleaderunhealthy

      - alert: WeirFenceRefusals
        expr: sum by (fence) (increase(weir_fence_refusals_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The fence {{ $labels.fence }} has refused an old leader's write"
          runbook: docs/guides/runbook.md#weirfencerefusals

      - alert: WeirOutboxLate
        expr: max by (outbox) (weir_outbox_flowing_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An event of the outbox {{ $labels.outbox }} has waited for {{ $value | humanizeDuration }}"
          runbook: docs/guides/runbook.md#weiroutboxlate

      - alert: WeirOutboxKeyHeld
        expr: max by (outbox) (weir_outbox_held_keys) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Refused events hold {{ $value }} keys of the outbox {{ $labels.outbox }}"
          runbook: docs/guides/runbook.md#weiroutboxkeyheld

      # It also fires when nothing reports on the outbox any more, or nothing can read it.
      - alert: WeirOutboxNoRelay
        expr: count by (outbox) (last_over_time(weir_outbox_has_relay[6h])) unless count by (outbox) (weir_outbox_has_relay == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No relay publishes the outbox {{ $labels.outbox }}"
          runbook: docs/guides/runbook.md#weiroutboxnorelay
