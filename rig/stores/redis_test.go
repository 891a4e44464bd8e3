package stores_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/dedupe/redisdedupe"
	"github.com/weir/weir/fence/redisfence"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/store"
)

func testRedisFence(t *testing.T) {
	client, err := store.OpenRedis(storeURL)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, client.Close()) }()
	add := redisfence.NewScript("assert(#KEYS == 1 and #ARGV == 1) return redis.call('INCRBY', KEYS[1], ARGV[1])")
	storetest.Fence(t, func(t *testing.T) (func() storetest.Fenced, func() string) {
		name := testkit.Name()
		return func() storetest.Fenced {
			f, err := redisfence.New(client, name)
			testkit.Must(t, err)
			return storetest.Fenced{Fence: f, Refusals: f.Refusals, Add: func(ctx context.Context, token lease.Token) error {
				return f.Run(ctx, token, add, []string{name}, 1).Err()
			}}
		}, func() string { return "[" + client.Get(t.Context(), name).Val() + "]" }
	})
}

// refusesAtTheStart runs a member with --dedupe, and expects it to fail and say why.
func refusesAtTheStart(t *testing.T, url, why string) {
	topic := target.Create(t)
	p := harness.Weir(t, "run", "--topic", topic, "--group", topic, "--dedupe", url, "--", "true")
	testkit.Wait(t, "the member to start or fail", func() bool { return p.Exited() || p.Log.Has("msg=ready") || p.Log.Has("waiting for") })
	testkit.Contains(t, p.Log.String(), "the store refuses", why)
	testkit.Equal(t, "exit code", p.Wait(t), 1)
}

// raiseFence returns the error of a fence's first use.
func raiseFence(t *testing.T, client redis.Scripter, name string) error {
	f, err := redisfence.New(client, name)
	testkit.Must(t, err)
	return f.Raise(t.Context(), 1)
}

func testRedisCluster(t *testing.T) {
	nodes := strings.Fields(control(t, "start_cluster"))
	for _, node := range nodes {
		refusesAtTheStart(t, "redis://:rig-secret@"+node, "Redis Cluster")
	}
	refusesAtTheStart(t, "redis://:rig-secret@"+nodes[0]+"/3", "Redis Cluster")

	// The slots of "b" and "a" are on the first node and on the second.
	oneNode := redis.NewClient(&redis.Options{Addr: nodes[0], Password: "rig-secret"})
	defer func() { _ = oneNode.Close() }()
	testkit.Must(t, raiseFence(t, oneNode, "b"))
	testkit.Equal(t, "a fence on another node is refused", errors.Is(raiseFence(t, oneNode, "a"), lease.ErrRefused), true)

	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: nodes, Password: "rig-secret", ContextTimeoutEnabled: true})
	defer func() { _ = cluster.Close() }()
	testkit.Must(t, redisdedupe.New(cluster).Check(t.Context()), raiseFence(t, cluster, "a"))
	storetest.Dedupe(t, redisdedupe.New(cluster))
}

func testSentinel(t *testing.T) {
	sentinel := control(t, "start_sentinel")
	refusesAtTheStart(t, "redis://:rig-secret@"+sentinel, "Sentinel")

	direct := redis.NewClient(&redis.Options{Addr: sentinel, Password: "rig-secret"})
	defer func() { _ = direct.Close() }()
	testkit.Equal(t, "a fence on the Sentinel itself is refused", errors.Is(raiseFence(t, direct, testkit.Name()), lease.ErrRefused), true)

	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: "rig", SentinelAddrs: []string{sentinel}, SentinelPassword: "rig-secret", Password: "rig-secret", ContextTimeoutEnabled: true,
	})
	defer func() { _ = client.Close() }()
	testkit.Must(t, redisdedupe.New(client).Check(t.Context()), raiseFence(t, client, testkit.Name()))
	storetest.Dedupe(t, redisdedupe.New(client))
}
