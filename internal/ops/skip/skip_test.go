package skip

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

var (
	all     = Selector{Partition: Any, Offset: Any}
	longKey = strings.Repeat("\x80", 200)
	running = []status.Member{{Concurrency: 1}}
	stuck   = []status.Message{{Key: "ann", ID: "a", Offset: 7, Serial: 1}, {Key: spell.Short(longKey, 128), ID: "b", Partition: 1, Offset: 7, Serial: 2}}
)

func always(group status.Status) func(context.Context) (status.Status, error) {
	return func(context.Context) (status.Status, error) { return group, nil }
}

func TestFindTakesTheOnlyMatch(t *testing.T) {
	for _, c := range []struct {
		selector Selector
		wantID   string
	}{
		{Selector{Key: new("ann"), Partition: Any, Offset: Any}, "a"},
		{Selector{Key: new("base64:YW5u"), Partition: Any, Offset: Any}, "a"},
		{Selector{Key: new(spell.Bytes(longKey)), Partition: Any, Offset: Any}, "b"},
		{Selector{Key: new(spell.Short(longKey, 40)), Partition: Any, Offset: Any}, "b"},
		{Selector{ID: "b", Partition: Any, Offset: Any}, "b"},
		{Selector{Partition: 0, Offset: 7}, "a"},
	} {
		m, description, err := Find(t.Context(), always(status.Status{Members: running, Stuck: stuck}), c.selector)
		testkit.Must(t, err)
		testkit.Equal(t, "the id", m.ID, c.wantID)
		testkit.Contains(t, description, "offset 7: ")
	}
}

func TestFindSaysWhyItCannotChoose(t *testing.T) {
	for want, c := range map[string]struct {
		group    status.Status
		selector Selector
	}{
		"no member of weir's is running": {status.Status{Members: []status.Member{{ID: "another program"}}}, all},
		"no message is stuck":            {status.Status{Members: running}, all},
		"weir keys dead-letter":          {status.Status{Members: running, Stuck: []status.Message{{Key: "parked"}}}, all},
		"several messages are stuck":     {status.Status{Members: running, Stuck: stuck}, all},
		"no stuck message matches":       {status.Status{Members: running, Stuck: stuck}, Selector{Key: new(""), Partition: Any, Offset: Any}},
	} {
		_, _, err := Find(t.Context(), always(c.group), c.selector)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestFindWaitsAWhileForAMessageToGetStuck(t *testing.T) {
	for after, found := range map[time.Duration]bool{5 * time.Second: true, time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			_, _, err := Find(t.Context(), func(context.Context) (status.Status, error) {
				group := status.Status{Members: running, Lag: 1}
				if time.Since(began) >= after {
					group.Stuck = stuck[:1]
				}
				return group, nil
			}, all)
			testkit.Equal(t, fmt.Sprint("found one that is stuck after ", after), err == nil, found)
		})
	}
}
