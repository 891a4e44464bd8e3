package handler_test

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAMemberWhoseServiceHangsHandsItsWorkBack(t *testing.T) {
	t.Parallel()
	b := memory.New()
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 2}))
	var hangs atomic.Bool
	h, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if hangs.Load() {
			<-r.Context().Done()
		}
	})
	h.SetMinLateWait(time.Hour)
	start := func(service string, handle weir.Handler) *testkit.Member {
		return testkit.Start(t, weir.Config{
			Broker: b, Topics: []string{"t"}, Group: "g", Service: service, Handler: handle, Load: func() float64 { return 0 },
			Timeout: 2 * time.Second, DrainTimeout: shortTimeout, HeartbeatInterval: 200 * time.Millisecond,
		})
	}
	sick, well := start("sick", h.Handle), start("well", testkit.Succeed)
	underLoad := func(cond func() bool) func() bool {
		return func() bool {
			msgs, _ := testkit.Events(100, 1)
			testkit.Must(t, b.Publish(t.Context(), "t", msgs))
			return cond()
		}
	}
	testkit.Wait(t, "both to work", underLoad(func() bool {
		return len(sick.Stats().Claims) == 1 && sick.Count(weir.OutcomeDone) > 0 && well.Count(weir.OutcomeDone) > 0
	}))
	hangs.Store(true)
	testkit.Wait(t, "the other member to take over", underLoad(func() bool { return len(well.Stats().Claims) == 2 }))
	testkit.Contains(t, sick.Log.String(), "ghost")
}
