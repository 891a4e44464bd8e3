package rocketmq

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/progress"
)

// noPosition is the position of a group that has committed none.
const noPosition = -1

// An offsetTable has the offsets of all groups on a broker, by TOPIC@GROUP and then by queue id.
type offsetTable map[string]map[string]int64

// A positionReader reads committed offsets for one operation. RocketMQ 4.9 answers 0 for a group that has
// none, and only the table of all its offsets tells the two apart. That is large, so it is read at most once.
type positionReader struct {
	*client
	tables map[node]offsetTable
}

func (c *client) newPositionReader() *positionReader {
	return &positionReader{client: c, tables: map[node]offsetTable{}}
}

// position returns a group's committed offset on a queue, or noPosition.
func (r *positionReader) position(ctx context.Context, q queue, group string) (int64, error) {
	offset, certain, err := r.queryPosition(ctx, q, group)
	if err != nil || certain {
		return offset, err
	}
	table, err := r.table(ctx, q.node)
	if offset, has := table[q.topic+"@"+group][strconv.Itoa(q.id)]; has {
		return offset, nil
	}
	return noPosition, err
}

// queryPosition asks for a group's committed offset. An answer of 0 from RocketMQ 4.9 is not certain, since
// that also stands for none.
func (c *client) queryPosition(ctx context.Context, q queue, group string) (offset int64, certain bool, err error) {
	f, err := c.call(ctx, q.node, queryOffset, q.fields("consumerGroup", group, "setZeroIfNotFound", "false"))
	if remoting.CodeOf(err) == codeNotFound {
		return noPosition, true, nil
	}
	if err != nil {
		return 0, false, err
	}
	offset = f.Fields.Int("offset")
	return offset, offset != 0 || f.Version >= remoting.Version5, nil
}

// table returns the offsets of all groups on a node.
func (r *positionReader) table(ctx context.Context, n node) (offsetTable, error) {
	if table, known := r.tables[n]; known {
		return table, nil
	}
	all, err := remoting.Decode[struct{ OffsetTable offsetTable }](r.call(ctx, n, getAllOffsets, nil))
	if err == nil {
		r.tables[n] = all.OffsetTable
	}
	return all.OffsetTable, err
}

// topicsOn returns the topics on which a group has an offset at one broker.
func (r *positionReader) topicsOn(ctx context.Context, n node, group string) (topics []string, err error) {
	has, err := remoting.Decode[struct{ TopicList []string }](r.call(ctx, n, getTopicsOfGroup, remoting.Fields{"group": group}))
	if remoting.CodeOf(err) != codeUnsupported {
		return has.TopicList, err
	}
	table, err := r.table(ctx, n)
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if topic, ours := strings.CutSuffix(key, "@"+group); ours {
			topics = append(topics, topic)
		}
	}
	return topics, err
}

// commit stores a group's offset, and returns once the broker has confirmed it.
func (c *client) commit(ctx context.Context, q queue, group string, offset int64) error {
	_, err := c.call(ctx, q.node, updateOffset, q.fields("consumerGroup", group, "commitOffset", text(offset)))
	return err
}

// savedProgress returns what a group has finished of a queue. Progress counts only beside the offset that it was saved for.
func savedProgress(position int64, text string, s ops.Span) progress.Snapshot {
	if position == noPosition || position > s.To { // the queue is new, or has lost its end
		return progress.Snapshot{Position: s.From, Through: s.From}
	}
	if m, ok := progress.Decode(text, position, 0); ok && m.Through <= s.To {
		return m.Snapshot
	}
	return progress.Snapshot{Position: position, Through: position}
}
