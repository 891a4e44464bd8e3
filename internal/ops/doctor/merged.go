package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/ops/status"
)

// checkPartitionCounts checks that the topics which the members merge have the same number of partitions.
// A missing topic is left to the driver's checks.
func checkPartitionCounts(ctx context.Context, f *ops.Findings, m *status.Monitor) {
	merged := m.Merged()
	describer, ok := m.Broker.(ops.GroupDescriber)
	if !ok || len(merged) == 0 {
		return
	}
	described, err := describer.DescribeGroup(ctx, m.Group, merged)
	if err != nil {
		described.Unreadable = []string{err.Error()}
	}
	if len(described.Unreadable) > 0 {
		f.Add(ops.CheckSettings, ops.Unknown,
			fmt.Sprintf("whether %s have the same number of partitions is unknown: %s", strings.Join(merged, ", "), brokerurl.Redact(described.Unreadable[0])),
			"check whether a node of the broker is down, and try again")
		return
	}

	counts := map[string]int{}
	for _, p := range described.Parts {
		counts[p.Topic]++
	}
	var topics []broker.Topic
	for _, name := range merged {
		if counts[name] > 0 {
			topics = append(topics, broker.Topic{Name: name})
		}
	}
	if err := broker.CheckCoPartitioned(topics, func(topic string) int { return counts[topic] }); err != nil {
		f.Add(ops.CheckSettings, ops.Problem, err.Error(),
			"add partitions to the topics that have fewer, and the members go on by themselves; more partitions move keys, so stop the producers first")
	}
}
