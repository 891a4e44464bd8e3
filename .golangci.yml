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
      # Imports point one way: cmd -> ops, config, handler -> root -> engine -> sched, member, lease -> broker.
      rules:
        # The root links no client, and nothing that the user plugs in.
        root:
          list-mode: strict
          files: ["${config-path}/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine
            - github.com/weir/weir/internal/member
            - github.com/weir/weir/internal/sched$
            - github.com/tidwall/gjson
        # The engine does not know the root, which hands it checked settings.
        engine:
          list-mode: lax
          files: ["${config-path}/internal/engine/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine/
            - github.com/weir/weir/internal/member
            - github.com/weir/weir/internal/merge$
            - github.com/weir/weir/internal/parking$
            - github.com/weir/weir/internal/sched$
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
            - maps
            - slices
            - strings
            - time
            - github.com/weir/weir/broker$
            - github.com/weir/weir/internal/parking$
        # The format of parked keys stands on the contract alone, so that drivers and tools can read it.
        parking:
          list-mode: lax
          files: ["${config-path}/internal/parking/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/internal/progress$
        # A member knows only the contract.
        member:
          list-mode: lax
          files: ["${config-path}/internal/member/**", "${config-path}/fleet/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/member/
        # So does a driver.
        drivers:
          list-mode: lax
          files: ["${config-path}/broker/**", "!${config-path}/broker/brokertest/**", "!${config-path}/broker/drivers/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/broker/internal/
            - github.com/weir/weir/broker/rocketmq/internal/
            - github.com/weir/weir/internal/parking$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/progress$
        # Leases, fences and SQL know nothing of a Consumer.
        stores:
          list-mode: lax
          files: ["${config-path}/lease/**", "${config-path}/fence/**", "${config-path}/sqldb/**", "!${config-path}/lease/leasetest/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/fence/internal/
            - github.com/weir/weir/lease$
            - github.com/weir/weir/lease/internal/
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/stores/refusal
        # The small helpers stand on nothing but the contract.
        base:
          list-mode: lax
          files: ["${config-path}/internal/base/**", "${config-path}/internal/progress/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/internal/base/
        # What stands on the root links no driver and no back end, and knows nothing of the operator's tools.
        above:
          list-mode: lax
          files: ["${config-path}/admin/**", "${config-path}/dedupe/**", "${config-path}/handler/**", "${config-path}/inbox/**", "${config-path}/outbox/**", "${config-path}/tracing/**", "${config-path}/weirtest/**", "${config-path}/internal/stores/**", "${config-path}/internal/lead/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir$
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/memory$
            - github.com/weir/weir/dedupe$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/lease/sqllease$
            - github.com/weir/weir/outbox$
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine/batches$
            - github.com/weir/weir/internal/engine/late$
            - github.com/weir/weir/internal/member$
            - github.com/weir/weir/internal/stores/
        # The operator's tools work through the contract, on any driver.
        ops:
          list-mode: lax
          files: ["${config-path}/internal/ops/**", "${config-path}/dashboard/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir$
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/handler$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/outbox$
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/member$
            - github.com/weir/weir/internal/ops/
            - github.com/weir/weir/internal/parking$
        # The configuration and the stores open drivers and back ends, and know no tool and no engine.
        config:
          list-mode: lax
          files: ["${config-path}/internal/config/**", "${config-path}/store/**", "!$test"]
          deny:
            - {pkg: github.com/weir/weir/internal/engine, desc: "see docs/architecture.md"}
            - {pkg: github.com/weir/weir/internal/ops, desc: "see docs/architecture.md"}
            - {pkg: github.com/weir/weir/internal/sched, desc: "see docs/architecture.md"}
            - {pkg: github.com/weir/weir/internal/verify, desc: "see docs/architecture.md"}
        # The command reaches the engine only through the root.
        cmd:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/weir/weir/internal/engine, desc: "see docs/architecture.md"}
            - {pkg: github.com/weir/weir/internal/sched, desc: "see docs/architecture.md"}
        # So do the drill, the demo and the test kits, which take no flags.
        verify:
          list-mode: lax
          files: ["${config-path}/internal/verify/**", "!$test"]
          deny:
            - {pkg: github.com/weir/weir/internal/config, desc: "see docs/architecture.md"}
            - {pkg: github.com/weir/weir/internal/engine, desc: "see docs/architecture.md"}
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
