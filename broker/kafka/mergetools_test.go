package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/doctor"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestDoctorNamesUnequalPartitionCounts(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(2, "a", "b"))
	m := testkit.Start(t, mergeConfig(b, testkit.Succeed))
	testkit.Wait(t, "the claims", func() bool { return len(m.Stats().Claims) == 4 })
	problems := func() (found ops.Findings) {
		monitor := status.Open(status.Target{Broker: open(t, server.URL), Group: "g", Topics: []string{"a"}})
		defer monitor.Close()
		testkit.Wait(t, "the member's report", func() bool {
			_, _ = monitor.Peers(t.Context())
			return len(monitor.Merged()) > 0
		})
		for _, f := range doctor.Diagnose(t.Context(), monitor, weir.Config{}) {
			if f.Level == ops.Problem && f.Check == ops.CheckSettings {
				found = append(found, f)
			}
		}
		return found
	}
	testkit.Equal(t, "with equal counts", doctor.Text(problems()), "")

	client, err := kgo.NewClient(kgo.SeedBrokers(server.ListenAddrs()...))
	testkit.Must(t, err)
	defer client.Close()
	grown, err := kadm.NewClient(client).UpdatePartitions(t.Context(), 4, "b")
	testkit.Must(t, err, grown.Error())
	testkit.Contains(t, doctor.Text(problems()), `"a" has 2, "b" has 4`)
}
