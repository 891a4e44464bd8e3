// These tests need one store, and run those that apply to it:
//
//	rig/with-server etcd -- go test -C rig ./stores
package stores_test

import (
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/leasetest"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
	"github.com/weir/weir/store"
)

var (
	storeURL = os.Getenv("RIG_STORE")
	scheme   = brokerurl.Scheme(storeURL)
)

// The broker is beside the point here, so it is an embedded one.
func TestMain(m *testing.M) {
	if storeURL == "" {
		log.Fatal("these tests need a store: run them under 'rig/with-server NAME --', or set RIG_STORE to its URL")
	}
	server, err := embedded.Start()
	if err == nil {
		err = os.Setenv("WEIR_BROKER", server.URL)
	}
	if err != nil {
		log.Fatal(err)
	}
	harness.Main(m, "kafka", "kafka")
}

var target = scenario.Target{Create: func(t *testing.T) string {
	b, err := drivers.Open(harness.URL())
	testkit.Must(t, err)
	topic := testkit.Name()
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: topic, Partitions: 3}), b.Close())
	return topic
}}

type tests map[string]func(*testing.T)

func TestStore(t *testing.T) {
	leases := tests{"lease": testLease, "leader faults": testLeaderFaults, "TLS and logins": testLeaseAccess}
	sql := tests{"inbox": testInbox, "remote inbox": testRemoteInbox, "fence": testFence, "dedupe": testDedupe, "ledger": testLedger, "outbox": testOutbox, "tables": testTables, "documented fence": testDocumentedSQL}
	plans := map[string][]tests{
		"etcd":     {leases, {"partition": testPartition, "TTL": refusesTTL("1s", "2s to 24h")}},
		"zk":       {leases, {"short TTL": refusesTTL("3s", "at least 4s"), "long TTL": refusesTTL("1m", "at most 40s")}},
		"consul":   {leases, {"TTL": refusesTTL("5s", "10s to 24h"), "an agent leaves": testAgentLeaves}},
		"postgres": {leases, sql, {"pgx": testPgx, "outbox with pgx": testOutboxWithPgx, "failover": testSQLFailover}},
		"mysql":    {leases, sql, {"failover": testSQLFailover}},
		"redis": {{"fence": testRedisFence, "documented fence": testDocumentedLua, "dedupe": testDedupe, "marks": testRedisMarks, "TLS and logins": testDedupeAccess},
			{"failover": testRedisFailover, "cluster": testRedisCluster, "sentinel": testSentinel}},
		// The suites run on SQLite in the main module.
		"sqlite": {{"leader faults": testLeaderFaults, "no fence": testNoFence, "remote inbox": testRemoteInbox, "ledger": testLedger}},
	}
	if os.Getenv("RIG_POOLER") != "" {
		plans[scheme] = []tests{{
			"lease": testLease, "TLS and logins": testLeaseAccess, "inbox": testInbox, "fence": testFence, "dedupe": testDedupe,
			"outbox": testOutbox, "pgx": testPgx, "outbox with pgx": testOutboxWithPgx, "a program's own database/sql pool": testOwnPoolBehindPooler,
		}}
	}
	if plans[scheme] == nil {
		t.Fatalf("no tests for %s://", scheme)
	}
	for _, plan := range plans[scheme] {
		for name, test := range plan {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	}
}

// ttl is the default at full size, and otherwise the shortest that the server takes.
func ttl() time.Duration {
	if scheme == "consul" || os.Getenv("RIG_FULL") != "" {
		return lease.DefaultTTL
	}
	return 4 * time.Second
}

func testLease(t *testing.T) {
	leasetest.Run(t, leasetest.Harness{TTL: ttl(), Open: func(dial broker.Dialer) (lease.Store, error) {
		return store.OpenLease(storeURL, store.WithDialer(dial))
	}})
}

func testDedupe(t *testing.T) {
	marks, closer, err := store.OpenDedupe(storeURL, slog.Default())
	testkit.Must(t, err)
	storetest.Dedupe(t, marks)
	testkit.Must(t, closer.Close())
	t.Run("weir run", func(t *testing.T) { target.Dedupe(t, storeURL) })
}

func testLedger(t *testing.T) { target.Ledger(t, 20_000) }

func refusesTTL(ttl, limit string) func(*testing.T) {
	return func(t *testing.T) {
		p := harness.Weir(t, "lead", "--lease", storeURL, "--name", testkit.Name(), "--ttl", ttl, "--", "true")
		testkit.Equal(t, "it failed", p.Wait(t) != 0, true)
		testkit.Contains(t, p.Log.String(), limit)
	}
}

// checkAccess starts weir with a correct URL, and with wrong ones that it must refuse by name.
func checkAccess(t *testing.T, works func(*harness.Process), start func(url string) *harness.Process) {
	secure := harness.Own(t, "RIG_STORE_TLS")
	works(start(secure))
	for url, want := range map[string]string{
		strings.Replace(storeURL, "rig-secret", "hunter2", 1): "the store refuses",
		strings.Replace(secure, "/ca.pem", "/client.pem", 1):  "certificate",
	} {
		p := start(url)
		testkit.Equal(t, "exit code", p.Wait(t), 1)
		testkit.Contains(t, p.Log.String(), want)
		if p.Log.Has("hunter2") || p.Log.Has("rig-secret") {
			t.Error("the log holds a password")
		}
	}
}

func testLeaseAccess(t *testing.T) {
	checkAccess(t, func(p *harness.Process) {
		testkit.Equal(t, "exit code", p.Wait(t), 7)
		p.Await(t, `token [1-9]`)
	}, func(url string) *harness.Process {
		return harness.Weir(t, "lead", "--lease", url, "--name", testkit.Name(), "--", "sh", "-c", "echo token $WEIR_TOKEN; exit 7")
	})
}

func testDedupeAccess(t *testing.T) {
	topic := target.Create(t)
	checkAccess(t, func(p *harness.Process) {
		p.Await(t, "msg=ready")
		p.Stop(t)
	}, func(url string) *harness.Process {
		return harness.Weir(t, "run", "--topic", topic, "--group", topic, "--dedupe", url, "--", "true")
	})
}
