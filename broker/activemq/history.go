package activemq

import (
	"context"
	"encoding/hex"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A history keeps a member's latest heartbeat in a queue, for those who come to look later. More
// would be of no use, since Classic shows a browser only the oldest few hundred.
type history struct {
	mu     sync.Mutex
	conn   *connection
	older  *amqp.Receiver // of this member's own
	stored int
	asked  bool // for the oldest
	report []byte
}

// keepLatest stores a heartbeat in the history, and removes the member's earlier one. It ignores failures,
// since the heartbeat counts without that.
func (c *control) keepLatest(ctx context.Context, conn *connection, n broker.Note) {
	h := &c.history
	queue := queueAt(c.broker.helperName(c.group, broker.RoleHistory))
	id := hex.EncodeToString([]byte(c.member))
	h.mu.Lock()
	defer h.mu.Unlock()
	if n.Report == nil {
		n.Report = h.report
	}
	h.report = n.Report
	if h.conn != conn {
		older, err := conn.receiver(ctx, queue, amqp.ReceiverOptions{
			Credit: manualCredit, Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(memberField + " = '" + id + "'")},
		})
		if err != nil {
			return
		}
		h.conn = conn
		h.older = older
		h.stored = 0
		h.asked = false
	}

	h.trim(ctx)
	if h.stored > 2 {
		return
	}
	m := noteMessage(n)
	m.ApplicationProperties[memberField] = id
	m.Header = &amqp.MessageHeader{TTL: broker.HeartbeatHistory, Priority: defaultPriority}
	m.Properties = &amqp.MessageProperties{CreationTime: new(time.Now())}
	if c.send(ctx, conn, queue, m) == nil {
		h.stored++
		h.trim(ctx)
	}
}

// trim takes this member's older heartbeats off the queue, until one is left or none comes.
func (h *history) trim(ctx context.Context) {
	for h.stored > 1 {
		if !h.asked && h.older.IssueCredit(1) != nil {
			return
		}
		h.asked = true
		m, _ := receiveWithin(ctx, h.older, quietTime)
		if m == nil || h.older.AcceptMessage(ctx, m) != nil {
			return
		}
		h.stored--
		h.asked = false
	}
}

// readHistory passes the stored heartbeats to r. It returns their bodies, since the topic may bring the same
// again.
func (c *control) readHistory(ctx context.Context, conn *connection, back time.Duration, r broker.Reader) (map[string]bool, error) {
	queue := c.broker.helperName(c.group, broker.RoleHistory)
	state, _ := c.broker.queueStats(ctx, queue) // it only says how long to wait
	msgs, err := conn.browse(ctx, queue, min(1, state.messages))
	passed := map[string]bool{}
	for _, m := range msgs {
		// The time is by the member's clock.
		if p := m.Properties; p != nil && p.CreationTime != nil && time.Since(*p.CreationTime) <= back+ops.MaxSkew {
			n := c.noteOf(m)
			passed[string(n.Body)] = true
			r.Note(n)
		}
	}
	return passed, err
}
