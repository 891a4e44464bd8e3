package incident

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestReportHasParkedKeysAndNotTheirBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		order := broker.Message{Key: []byte("cart-81"), Value: []byte(`{"coupon":"SPRINGSALE"}`)}
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{order, order}))
		m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Backoff: time.Hour, Handler: func(context.Context, *weir.Message) error {
			return errors.New("no rule for SPRINGSALE")
		}})
		time.Sleep(time.Minute)

		monitor := status.Open(status.Target{Broker: b, Group: "g"})
		defer monitor.Close()
		r, err := Gather(t.Context(), monitor, nil)
		testkit.Must(t, err)
		files := map[string]string{}
		for _, f := range r.files {
			files[f.name] = f.text
			testkit.Equal(t, f.name+" has a part of the body", strings.Contains(f.text, "SPRINGSALE"), false)
		}
		testkit.Contains(t, files["status.txt"], "DEGRADED: key cart-81", "PARKED KEY")
		testkit.Contains(t, files["members/"+m.Stats().Fleet.ID+"/parking.json"], `"t.g.parked"`, `"messages": 2`, `"next_due"`)
	})
}
