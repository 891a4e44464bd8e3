package status_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAMissingMergedTopicIsTheOnlyFinding(t *testing.T) {
	for _, named := range [][]string{nil, {"created"}} {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New("created", "shipped")
			msgs, _ := testkit.Events(3, 1)
			testkit.Must(t, b.Publish(t.Context(), "created", msgs), b.Publish(t.Context(), "shipped", msgs))
			testkit.Start(t, weir.Config{
				Broker: b, Topics: []string{"created", "payments", "shipped"}, Group: "g", Order: weir.OrderKeyAcrossTopics, Handler: testkit.Succeed,
			})
			time.Sleep(time.Minute)
			m := status.Open(status.Target{Broker: b, Group: "g", Topics: named})
			defer m.Close()
			s, err := m.LookUntilDecided(t.Context())
			testkit.Must(t, err)
			expect(t, s, "stuck/not-ready", "STUCK: no member can consume payments")
			testkit.Equal(t, "findings in\n"+s.Text(), len(s.Findings), 1)
		})
	}
}
