package session

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/login"
)

// A Topic is one topic or queue of a subscription. It lasts for the whole call of Consume.
type Topic struct {
	broker.Topic
	Sub  *broker.Subscription
	Sink broker.Sink
	Log  *slog.Logger // names the topic in each line

	// Login is shared by all topics. The driver calls its Succeeded.
	Login *login.Rule

	// Pattern is set for a topic that one has found. IsNew says that the topic came after the group's first start, and is read whole.
	Pattern *Pattern
	IsNew   bool

	logged sync.Map // the texts that LogOnce has written
}

// ConsumeTopics runs consume for each topic of sub, all at once. The first error ends the others, and is
// returned when they have stopped. misconfigured is that of a login.Rule.
func ConsumeTopics(ctx context.Context, sub broker.Subscription, sink broker.Sink, misconfigured func(error) error, consume func(context.Context, *Topic) error) error {
	rule := &login.Rule{Misconfigured: misconfigured}
	group, ctx := errgroup.WithContext(ctx)
	for _, topic := range sub.Topics {
		t := &Topic{Topic: topic, Sub: &sub, Sink: sink, Log: sub.Logger.With("topic", topic.Name), Login: rule}
		group.Go(func() error { return consume(ctx, t) })
	}
	return group.Wait()
}

// Waiting tells the sink why the topic cannot be consumed now, or with nil that it can.
func (t *Topic) Waiting(cause error) { t.Sink.Waiting(t.Name, cause) }

// LogOnce writes a line unless it has written that text before, so that a reconnect does not repeat it.
func (t *Topic) LogOnce(level slog.Level, text string, attrs ...slog.Attr) {
	if _, logged := t.logged.LoadOrStore(text, true); !logged {
		t.Log.LogAttrs(context.Background(), level, text, attrs...)
	}
}

// Reconnect is the function Reconnect for this topic. It also ends at a login that is refused at the start.
func (t *Topic) Reconnect(ctx context.Context, session func(context.Context) error) error {
	return Reconnect(ctx, t.Waiting, func(ctx context.Context) error {
		err := session(ctx)
		if fix := t.Login.Fatal(err); fix != nil {
			return Fatal(fix)
		}
		return err
	})
}
