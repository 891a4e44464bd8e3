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
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine
            - github.com/weir/weir/internal/member
            - github.com/weir/weir/internal/sched$
            - github.com/tidwall/gjson
            - golang.org/x/time
        # The engine does not know the root, which hands it checked settings.
        engine:
          list-mode: lax
          files: ["${config-path}/internal/engine/**", "!${config-path}/internal/engine/batches/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine/
            - github.com/weir/weir/internal/member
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
            - slices
            - time
            - github.com/weir/weir/broker$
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
          files: ["${config-path}/internal/base/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/internal/base/
        # What stands on the root links no driver and no back end.
        above:
          list-mode: lax
          files: ["${config-path}/admin/**", "${config-path}/dashboard/**", "${config-path}/dedupe/**", "${config-path}/handler/**", "${config-path}/inbox/**", "${config-path}/tracing/**", "${config-path}/internal/ops/**", "!$test"]
          deny: [{pkg: github.com/weir/weir, desc: "see docs/architecture.md"}]
          allow:
            - github.com/weir/weir$
            - github.com/weir/weir/broker$
            - github.com/weir/weir/broker/ops$
            - github.com/weir/weir/dedupe$
            - github.com/weir/weir/handler$
            - github.com/weir/weir/fleet$
            - github.com/weir/weir/lease$
            - github.com/weir/weir/sqldb$
            - github.com/weir/weir/internal/base/
            - github.com/weir/weir/internal/engine/batches$
            - github.com/weir/weir/internal/engine/late$
            - github.com/weir/weir/internal/member$
            - github.com/weir/weir/internal/ops/
            - github.com/weir/weir/internal/stores/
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
