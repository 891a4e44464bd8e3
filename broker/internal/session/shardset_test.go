package session

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
)

func TestAShardSetFollowsItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Int32
		set := &ShardSet{Hold: func(ctx context.Context, _ int) error {
			held.Add(1)
			defer held.Add(-1)
			<-ctx.Done()
			return nil
		}}
		defer set.ReleaseAll()
		for _, step := range []struct {
			what  string
			after time.Duration
			share broker.Share
			want  int32
		}{
			{"its share", 0, broker.Share{Weight: 1, Want: 1, Max: 4}, 1},
			{"no more while others may want them", orphanAfter / 2, broker.Share{Weight: 1, Want: 1, Max: 4}, 1},
			{"the free ones that nobody took", orphanAfter, broker.Share{Weight: 1, Want: 1, Max: 4}, 3},
			{"fewer when others are short", 0, broker.Share{Weight: 1, Want: 2, Max: 2}, 2},
			{"none at no weight", 2 * orphanAfter, broker.Share{Want: 2, Max: 2}, 0},
		} {
			time.Sleep(step.after)
			set.Rebalance(t.Context(), step.share, []bool{true, false, true, true})
			synctest.Wait()
			if held.Load() != step.want {
				t.Errorf("%s: it holds %d", step.what, held.Load())
			}
		}
	})
}
