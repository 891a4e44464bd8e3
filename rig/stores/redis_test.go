package stores_test

import (
	"context"
	"testing"

	"github.com/weir/weir/fence/redisfence"
	"github.com/weir/weir/internal/storetest"
	"github.com/weir/weir/internal/testkit"
	"github.com/weir/weir/lease"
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
