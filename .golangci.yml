version: "2"
linters:
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        # The root links no client, and nothing that the user plugs in.
        root:
          list-mode: strict
          files: ["${config-path}/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/weir/weir/broker$
            - github.com/weir/weir/fleet
            - github.com/weir/weir/lease$
            - github.com/weir/weir/internal/engine/batches
            - github.com/weir/weir/internal/member/canary
            - github.com/weir/weir/internal/engine/late
            - github.com/weir/weir/internal/base/logqueue
            - github.com/weir/weir/internal/base/mask
            - github.com/weir/weir/internal/base/pause
            - github.com/weir/weir/internal/base/plain
            - github.com/weir/weir/internal/sched
            - github.com/weir/weir/internal/base/timestamp
            - github.com/tidwall/gjson
            - golang.org/x/time
        # The scheduler has no I/O and no lock.
        scheduler:
          list-mode: strict
          files: ["${config-path}/internal/sched/*.go", "!$test"]
          allow:
            - cmp
            - hash/crc32
            - encoding/binary
            - errors
            - fmt
            - math/rand/v2
            - math
            - slices
            - time
            - github.com/weir/weir/broker$
        # Drivers and the fleet know only the contract.
        drivers:
          list-mode: lax
          files: ["${config-path}/broker/**", "${config-path}/fleet/**", "!${config-path}/broker/brokertest/**", "!${config-path}/broker/drivers/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/rocketmq/internal
            - github.com/weir/weir/internal/base/apportion
            - github.com/weir/weir/internal/base/brokerurl
            - github.com/weir/weir/broker/internal/commandlog
            - github.com/weir/weir/broker/internal/flat
            - github.com/weir/weir/broker/internal/tombstones
            - github.com/weir/weir/internal/base/pause
            - github.com/weir/weir/internal/base/plain
            - github.com/weir/weir/internal/progress
            - github.com/weir/weir/broker/internal/replayed
            - github.com/weir/weir/broker/internal/session
            - github.com/weir/weir/internal/base/suggest
        # Leases, fences and SQL know nothing of a Consumer.
        stores:
          list-mode: lax
          files: ["${config-path}/lease/**", "${config-path}/fence/**", "${config-path}/sqldb/**", "!${config-path}/lease/leasetest/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/internal/base/logqueue
            - github.com/weir/weir/broker$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/base/brokerurl
            - github.com/weir/weir/fence/internal/gate
            - github.com/weir/weir/internal/base/pause
            - github.com/weir/weir/internal/stores/refusal
            - github.com/weir/weir/lease/internal/failover
        # What stands on the root links no driver and no back end.
        above:
          list-mode: lax
          files: ["${config-path}/admin/**", "${config-path}/dashboard/**", "${config-path}/dedupe/**", "${config-path}/handler/**", "${config-path}/inbox/**", "${config-path}/tracing/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir$
            - github.com/weir/weir/broker$
            - github.com/weir/weir/dedupe$
            - github.com/weir/weir/fleet
            - github.com/weir/weir/lease$
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/engine/batches
            - github.com/weir/weir/internal/base/logqueue
            - github.com/weir/weir/internal/base/brokerurl
            - github.com/weir/weir/internal/base/child
            - github.com/weir/weir/internal/ops/dlq
            - github.com/weir/weir/internal/stores/ids
            - github.com/weir/weir/internal/engine/late
            - github.com/weir/weir/internal/base/mask
            - github.com/weir/weir/internal/base/pause
            - github.com/weir/weir/internal/base/plain
            - github.com/weir/weir/internal/stores/refusal
            - github.com/weir/weir/internal/ops/status
            - github.com/weir/weir/internal/base/suggest
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
formatters:
  enable:
    - gofmt
