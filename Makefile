GOLANGCI_LINT_VERSION := v2.15.0
TOOLS := $(or $(RIG_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir)/bin
GOLANGCI_LINT := $(TOOLS)/$(GOLANGCI_LINT_VERSION)/golangci-lint
KUBERNETES_VALIDATE_VERSION := 1.37.0
KUBERNETES_VALIDATE := $(TOOLS)/kubernetes-validate-$(KUBERNETES_VALIDATE_VERSION)
REAL := go test -C rig -count=1 -parallel=8 -timeout=$(if $(RIG_FULL),2h,30m)

STORES := consul postgres mysql mariadb etcd zookeeper sqlite redis

SEED := 0
SEEDS := 100000

.PHONY: test lint sim fuzz test-real test-kafka test-rabbitmq test-stores test-deploy $(STORES:%=test-%) test-full bench

test: ## The tests that need only Go
	go test ./...

lint: $(GOLANGCI_LINT)
	test -z "$$(gofmt -l .)" || { gofmt -l .; exit 1; }
	go vet ./... && go vet -C rig ./...
	$(GOLANGCI_LINT) run ./...
	cd rig && $(GOLANGCI_LINT) run ./...

sim: ## The simulator, for SEEDS seeds from SEED
	go test ./internal/sim -run TestPromises -count=1 -timeout=0 -seed=$(SEED) -seeds=$(SEEDS)

fuzz: ## The decoders of stored formats
	go test ./internal/progress -run '^$$' -fuzz FuzzDecode -fuzztime 20s
	go test ./internal/sched -run '^$$' -fuzz FuzzMarker -fuzztime 20s
	go test ./broker/rabbitmq -run '^$$' -fuzz FuzzMendFrame -fuzztime 20s

test-real: test-kafka test-rabbitmq test-stores test-deploy ## The tests on real servers

test-kafka test-rabbitmq: test-%:
	rig/with-server postgres -- rig/with-server $* -- $(REAL) ./$*

# They mostly wait for leases to run out, so several run at once, after one build.
test-stores:
	go test -C rig -c -o /dev/null ./stores
	$(MAKE) -j3 --output-sync $(STORES:%=test-%)

$(STORES:%=test-%): test-%:
	rig/with-server $* -- $(REAL) -parallel=16 ./stores

test-deploy: $(KUBERNETES_VALIDATE)
	PYTHONPATH=$< python3 -m kubernetes_validate --strict deploy/kubernetes.yaml
	$(REAL) ./deploy

test-full: ## The same, with the long scenarios at full size
	RIG_FULL=1 $(MAKE) test-real

bench: ## weir beside the bare clients; run nothing else meanwhile
	rig/with-server kafka -- go run -C rig ./bench
	rig/with-server rabbitmq -- go run -C rig ./bench
	WEIR_BROKER= rig/with-server postgres -- go run -C rig ./bench

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(KUBERNETES_VALIDATE):
	python3 -m pip install --quiet --target $@ kubernetes-validate==$(KUBERNETES_VALIDATE_VERSION)
