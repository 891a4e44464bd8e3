package stores_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/dedupe/redisdedupe"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/store"
)

// Marks have their documented format, and one of a later version postpones only its own message.
func testRedisMarks(t *testing.T) {
	client, err := store.OpenRedis(storeURL)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, client.Close()) }()
	group := testkit.Name()
	filter, err := dedupe.New(dedupe.Config{Store: redisdedupe.New(client), Group: group})
	testkit.Must(t, err)
	message := func(i int) *weir.Message { return &weir.Message{Topic: "t", ID: fmt.Sprint(i)} }
	key := func(i int) string {
		id, err := ids.Of(message(i), nil)
		testkit.Must(t, err)
		return fmt.Sprintf("weir:dedupe:%s:%x", group, id.Hash)
	}
	const unreadable, done = 20, 21
	testkit.Must(t, client.Set(t.Context(), key(unreadable), "2 0 0", time.Minute).Err(), client.Set(t.Context(), key(done), "1 0 -5", time.Minute).Err())

	handle := filter.Wrap(testkit.Succeed)
	results := make([]error, 40)
	var attempts sync.WaitGroup
	for i := range results {
		attempts.Go(func() { results[i] = handle(t.Context(), message(i)) })
	}
	attempts.Wait()
	testkit.Equal(t, "the outcome of the unreadable mark", weir.OutcomeOf(results[unreadable]), weir.OutcomePostponed)
	testkit.Contains(t, results[unreadable].Error(), "upgrade weir")
	testkit.Must(t, results[:unreadable]...)
	testkit.Must(t, results[unreadable+1:]...)
	testkit.Equal(t, "duplicates", filter.Duplicates(), 1)
	testkit.Equal(t, "a mark that is done", client.Get(t.Context(), key(0)).Val(), "1 0 0")
}
