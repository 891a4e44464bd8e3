package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/status"
)

// maxChecked is how many of a pattern's topics are checked. Each takes some twenty requests, and gives several findings.
const maxChecked = 5

// checkOrphans reports the parked messages whose partitions no longer exist.
func checkOrphans(ctx context.Context, f *ops.Findings, m *status.Monitor) {
	orphans, err := m.Orphans(ctx)
	if err != nil {
		f.Add(ops.CheckParking, ops.Unknown, "what is parked of deleted topics is unknown: "+brokerurl.Redact(err.Error()), "try again")
	}
	for _, o := range orphans {
		f.Add(ops.CheckParking, ops.Problem, o.String(), o.Advice())
	}
}

// samplePattern returns those of a pattern's topics that have the most lag, and a finding that says so.
func samplePattern(ctx context.Context, m *status.Monitor, topics []broker.Topic) ([]broker.Topic, ops.Findings) {
	name := m.Pattern().Name()
	if len(topics) == 0 {
		return nil, ops.Findings{{
			Check: ops.CheckConnection, Level: ops.Problem, Text: "the pattern " + name + " matches no topic that this user may see",
			Fix: "write it to match whole names, as in tenant-.*; it never takes dead letters or weir's own topics",
		}}
	}
	found := ops.Finding{Check: ops.CheckConnection, Level: ops.OK, Text: "the pattern " + name + " matches " + plain.Count(len(topics), "topic")}
	describer, ok := m.Broker.(ops.GroupDescriber)
	if len(topics) <= maxChecked || !ok {
		return topics, ops.Findings{found}
	}

	var names []string
	for _, t := range topics {
		names = append(names, t.Name)
	}
	group, _ := describer.DescribeGroup(ctx, m.Group, names) // without it, any of them will do
	lag := map[string]int64{}
	for _, p := range group.Parts {
		lag[p.Topic] += p.Lag
	}
	slices.SortStableFunc(topics, func(a, b broker.Topic) int { return cmp.Compare(lag[b.Name], lag[a.Name]) })
	found.Text += fmt.Sprintf("; the %d with the most lag are checked, and --topic checks any other", maxChecked)
	return topics[:maxChecked], ops.Findings{found}
}
