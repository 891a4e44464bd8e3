package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/broker"
)

var errPassword = errors.New("wrong password")

func explainPassword(err error) error {
	if errors.Is(err, errPassword) {
		return fmt.Errorf("check the URL: %w", err)
	}
	return nil
}

// A waitSink passes on the causes of waiting.
type waitSink struct {
	broker.Sink
	waiting func(error)
}

func (s waitSink) Waiting(_ string, cause error) { s.waiting(cause) }

// consumeTwo consumes two topics. The broker refuses each login on the second.
func consumeTwo(ctx context.Context, sink broker.Sink, firstLogsIn bool) error {
	sub := broker.Subscription{Topics: []broker.Topic{{Name: "first"}, {Name: "second"}}, Logger: slog.New(slog.DiscardHandler)}
	firstTried := make(chan struct{})
	return ConsumeTopics(ctx, sub, sink, explainPassword, func(ctx context.Context, t *Topic) error {
		if t.Name == "second" {
			<-firstTried
			return t.Reconnect(ctx, func(context.Context) error { return errPassword })
		}
		if firstLogsIn {
			t.Login.Succeeded()
		}
		close(firstTried)
		<-ctx.Done()
		return nil
	})
}

func TestAWrongLoginAtTheStartEndsAllTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := consumeTwo(t.Context(), waitSink{}, false)
		if fmt.Sprint(err) != "check the URL: wrong password" {
			t.Errorf("the error is %v", err)
		}
	})
}

func TestAWrongLoginAfterAGoodOneIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		waits := 0
		sink := waitSink{waiting: func(error) {
			waits++
			if waits == 3 {
				cancel()
			}
		}}
		if err := consumeTwo(ctx, sink, true); err != nil || waits != 3 {
			t.Errorf("it returned %v after %d waits, want nil after 3", err, waits)
		}
	})
}
