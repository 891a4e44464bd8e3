GOLANGCI_LINT_VERSION := 2.12.2
TOOLS := $(or $(RIG_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir)/bin
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint
KUBERNETES_VALIDATE_VERSION := 1.37.0
KUBERNETES_VALIDATE := $(TOOLS)/kubernetes-validate-$(KUBERNETES_VALIDATE_VERSION)
FASTAPI := fastapi==0.170.9 uvicorn==0.58.0 gunicorn==27.0.1
EXPRESS := express@5.3.0
PSYCOPG_VERSION := 3.3.11
PG_VERSION := 8.23.1
POSTGRES_CLIENTS := $(TOOLS)/psycopg-$(PSYCOPG_VERSION)-pg-$(PG_VERSION)
CONFLUENT_KAFKA_VERSION := 2.16.1
SERIALIZERS := fastavro==1.16.0 protobuf==7.37.1 jsonschema==4.26.0
CONFLUENT_KAFKA := $(TOOLS)/confluent-kafka-$(CONFLUENT_KAFKA_VERSION)-$(subst $() ,-,$(subst =,,$(SERIALIZERS)))
SERVICES := $(TOOLS)/services-$(subst $() ,-,$(subst =,,$(FASTAPI) $(EXPRESS)))
REAL := go test -C rig -count=1 -parallel=8 -timeout=$(if $(RIG_FULL),2h,30m)

NATIVE := rocketmq pulsar activemq artemis
PARKING := kafka rabbitmq $(NATIVE)
CLUSTERS := rabbitmq kafka
OLDER := rabbitmq-3.13 rocketmq-4.9 kafka-3.6 kafka-2.8
STORES := consul postgres pgbouncer mysql mariadb etcd zookeeper sqlite redis

SEED := 0
SEEDS := 100000
SOAK := 30m

.PHONY: test lint sim fuzz race servers test-real test-small build-weir test-kafka test-rabbitmq test-native $(NATIVE:%=test-%) test-stores build-stores test-deploy test-services test-payments $(STORES:%=test-%) test-install test-manual test-oncall test-clusters $(CLUSTERS:%=test-%-cluster) $(OLDER:%=test-%) test-older test-pairs test-parking $(PARKING:%=test-parking-%) modules test-full soak build-bench bench bench-more dist

test: ## The tests that need only Go
	go test ./...

lint: $(GOLANGCI_LINT)
	test -z "$$(gofmt -l .)" || { gofmt -l .; exit 1; }
	go vet ./... && go vet -C rig ./...
	$(GOLANGCI_LINT) run ./...
	cd rig && $(GOLANGCI_LINT) run ./...

# These play many minutes on a fake clock, which the race detector makes too slow.
TOO_LONG := GhostHandsBack|OutageEmpties|WeightFollows|ClearlyWorse|WhatIsNoGhost|TestDemand|TestHealth|DoesNotGoRound|TestCanaryCommands
TOO_LONG := $(TOO_LONG)|OutageIsWaitedOut|PartialOutage|GroupRateHoldsUnder|LongDelay|IsNoGhost|MistypedField
# These take minutes under it.
LONG := PromisesHoldUnderRandomFaults|KeyOrderHoldsAcrossTopics|OutageCostsAtMost|AFewSuccesses|ATenantsFlood|AloneCannotScreen|HoldKeepsAKey|WithoutProof|MaxWaitStandsStill|GroupRateFollows

race: ## The race detector; with RIG_FULL=1, on more of the engine's tests
	CGO_ENABLED=1 go test -race -p 2 -skip '$(TOO_LONG)$(if $(RIG_FULL),,|$(LONG))' ./broker/kafka ./internal/engine . ./broker/rabbitmq ./broker/memory ./broker/internal/... \
	  ./fleet ./internal/member ./handler ./lease ./dashboard ./dedupe

sim: ## The simulator, for SEEDS seeds from SEED
	go test ./internal/verify/sim -run TestPromises -count=1 -timeout=0 -seed=$(SEED) -seeds=$(SEEDS)

fuzz: ## The decoders of stored formats
	go test ./internal/progress -run '^$$' -fuzz FuzzDecode -fuzztime 20s
	go test ./internal/sched -run '^$$' -fuzz FuzzMarker -fuzztime 20s
	go test ./internal/parking -run '^$$' -fuzz FuzzLog -fuzztime 20s
	go test ./broker/rabbitmq -run '^$$' -fuzz FuzzMendFrame -fuzztime 20s

servers: ## Only install the brokers
	for name in kafka kafka-3.6 kafka-2.8 rabbitmq rocketmq-4.9 $(NATIVE); do RIG_DIR=. RIG_CERTS=. rig/servers/$$name install || exit; done
	RIG_RABBITMQ=3.13 RIG_DIR=. RIG_CERTS=. rig/servers/rabbitmq install

# Much of their time is waiting, so some run at once, unless the figures count.
together = $(MAKE) -j$(if $(RIG_FULL),1,$(1)) --output-sync

test-real: $(SERVICES) $(CONFLUENT_KAFKA) ## The tests on real servers
	$(call together,2) test-rabbitmq test-kafka test-small
	$(call together,3) $(CLUSTERS:%=test-%-cluster) $(OLDER:%=test-%)
	$(MAKE) test-native

# These take Kafka's place beside RabbitMQ's suite, which is the longest.
test-small: build-weir
	$(call together,3) test-payments $(STORES:%=test-%) test-install test-deploy test-services test-manual test-oncall

test-kafka: $(CONFLUENT_KAFKA)
test-kafka: export PYTHONPATH := $(SERVICES)/python:$(CONFLUENT_KAFKA)

test-kafka test-rabbitmq: test-%: build-weir $(SERVICES)
	NODE_PATH=$(SERVICES)/node_modules rig/with-server postgres -- rig/with-server $* -- $(REAL) ./$*

test-clusters: ## Three nodes that lose one; with RIG_FULL=1, each in each way
	$(call together,2) $(CLUSTERS:%=test-%-cluster)

$(CLUSTERS:%=test-%-cluster): test-%-cluster: build-weir
	rig/with-server $*-cluster -- $(REAL) -v ./$*cluster
	$(if $(and $(RIG_FULL),$(filter rabbitmq,$*)),RIG_RABBITMQ=3.13 rig/with-server $*-cluster -- $(REAL) -v ./$*cluster)

test-older: ## The conformance suite on older servers
	$(call together,2) $(OLDER:%=test-%)

test-rabbitmq-3.13: build-weir
	RIG_RABBITMQ=3.13 rig/with-server rabbitmq -- $(REAL) -run 'TestConformance|TestAutoDelete|TestAPoolGrows|TestGrowing' ./rabbitmq

# Below protocol 2.8 topics have no id.
test-kafka-3.6: build-weir
	RIG_KAFKA_PROTOCOL=2.7 rig/with-server kafka-3.6 -- $(REAL) -run TestConformance ./kafka

test-kafka-2.8: build-weir
	rig/with-server kafka-2.8 -- $(REAL) -run TestConformance ./kafka

test-rocketmq-4.9: build-weir modules
	rig/with-server rocketmq-4.9 -- $(REAL) $(if $(RIG_FULL),,-run 'TestConformance|TestParking|TestLogins|TestDeadLettersAreRenewed|TestASeek') ./rocketmq
	RIG_VERSION=4.9.7 rig/with-server rocketmq-cluster -- $(REAL) -run 'Slave.*DeadLetters/kill|WithoutABroker/kill' ./rocketmq/cluster

# A pair's own failover after a freeze takes longer than the target for a cluster, so its times are printed and not judged.
test-pairs: modules ## Failovers on RocketMQ, Pulsar and Artemis
	rig/with-server rocketmq-cluster -- $(REAL) ./rocketmq/cluster
	for name in rocketmq pulsar artemis; do \
	  rig/with-server $$name-pair -- $(REAL) -run TestDrill ./$$(echo $$name | sed s/artemis/activemq/) && \
	  RIG_FULL= rig/with-server $$name-pair -- $(REAL) -v ./pairs || exit; \
	done

test-parking: ## Parking and tenants at full size, with their figures; run nothing else meanwhile
	$(MAKE) -j1 --keep-going $(PARKING:%=test-parking-%)

$(PARKING:%=test-parking-%): test-parking-%: modules
	RIG_FULL=1 rig/with-server $* -- $(REAL) -timeout=2h -v -run '^Test(Parking|Tenants)$$' ./$(*:artemis=activemq)

build-weir:
	go build -o /dev/null ./cmd/weir

test-native:
	$(call together,4) $(NATIVE:%=test-%)

# Nothing can be downloaded from within a server's namespace.
modules:
	go mod download && go -C rig mod download

$(NATIVE:%=test-%): test-%: modules
	rig/with-server $* -- $(REAL) ./$(*:artemis=activemq)

test-stores:
	$(call together,3) $(STORES:%=test-%)

$(STORES:%=test-%): test-%: build-stores
	rig/with-server $* -- $(REAL) -parallel=16 ./stores

build-stores:
	go test -C rig -c -o /dev/null ./stores

test-deploy: $(KUBERNETES_VALIDATE)
	PYTHONPATH=$< python3 -m kubernetes_validate --strict deploy/kubernetes.yaml
	$(REAL) ./deploy

test-services: $(SERVICES)
	PYTHONPATH=$</python NODE_PATH=$</node_modules $(REAL) ./services

# The second broker takes the first one's place in WEIR_BROKER.
test-payments: build-weir $(POSTGRES_CLIENTS) ## Exactly once from Kafka to RabbitMQ, in Python and Node; with RIG_FULL=1, 100,000 payments
	PYTHONPATH=$(POSTGRES_CLIENTS)/python NODE_PATH=$(POSTGRES_CLIENTS)/node_modules rig/with-server postgres -- rig/with-server kafka -- \
	  sh -c 'RIG_KAFKA=$$WEIR_BROKER exec "$$@"' - rig/with-server rabbitmq -- $(REAL) -v ./payments

test-install test-manual test-oncall: test-%:
	$(REAL) ./$*

test-full: ## The same, with the long scenarios at full size
	RIG_FULL=1 $(MAKE) test-real

soak: ## The drill's faults for SOAK, on Kafka and then on RabbitMQ
	for name in kafka rabbitmq; do RIG_SOAK=$(SOAK) rig/with-server $$name -- $(REAL) -timeout=0 -v -run TestSoak ./$$name || exit; done

dist: ## Archives, Debian packages and their checksums, in dist/
	deploy/dist dist linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

BENCH := $(TOOLS)/bench/bench
RESULTS := $(TOOLS)/bench/results.json
MEASURE := $(BENCH) -results $(RESULTS)
BENCH_SOAK := 5m

build-bench: modules
	go build -C rig -o $(BENCH) ./bench

bench: build-bench ## The targets, and each feature beside its floor, for docs/performance.md; run nothing else meanwhile
	rm -f $(RESULTS)
	rig/with-server redis -- rig/with-server kafka -- $(MEASURE)
	rig/with-server kafka -- $(MEASURE) -subscriptions 1,100
	rig/with-server rabbitmq -- $(MEASURE)
	for name in $(NATIVE); do RIG_FULL=1 rig/with-server $$name -- $(MEASURE) || exit; done
	for name in kafka rabbitmq; do \
	  rig/with-server postgres -- rig/with-server $$name -- sh -c 'for n in 30000 300000; do "$$@" -events $$n || exit; done' - $(MEASURE) -outbox -only backlog -rounds 1 || exit; \
	done
	for name in $(CLUSTERS); do rig/with-server $$name-cluster -- $(MEASURE) -soak $(BENCH_SOAK) || exit; done
	$(MEASURE) -manual

bench-more: build-bench $(SERVICES) ## The other benchmarks, which are only printed
	PYTHONPATH=$(SERVICES)/python rig/with-server kafka -- $(BENCH) -more
	for name in rabbitmq $(NATIVE); do RIG_FULL=1 rig/with-server $$name -- $(BENCH) -more || exit; done
	WEIR_BROKER= rig/with-server postgres -- $(BENCH) -more
	for name in kafka rabbitmq; do rig/with-server postgres -- rig/with-server $$name -- $(BENCH) -outbox -only idle || exit; done

$(GOLANGCI_LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create -y -q -p $(dir $(@D)) -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)
else
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
endif

$(KUBERNETES_VALIDATE):
	python3 -m pip install --quiet --target $@ kubernetes-validate==$(KUBERNETES_VALIDATE_VERSION)

$(CONFLUENT_KAFKA):
	python3 -m pip install --quiet --target $@.partial 'confluent-kafka[avro,json,protobuf]==$(CONFLUENT_KAFKA_VERSION)' $(SERIALIZERS)
	mv $@.partial $@

$(POSTGRES_CLIENTS):
	python3 -m pip install --quiet --target $@.partial/python 'psycopg[binary]==$(PSYCOPG_VERSION)'
	npm install --silent --prefix $@.partial pg@$(PG_VERSION)
	mv $@.partial $@

$(SERVICES):
	python3 -m pip install --quiet --target $@.partial/python $(FASTAPI)
	npm install --silent --prefix $@.partial $(EXPRESS)
	mv $@.partial $@
