package engine_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// inFirstAttempt runs check in a handler whose timeout is a minute, and returns that handler's context.
func inFirstAttempt(t *testing.T, check func(context.Context)) context.Context {
	t.Helper()
	msgs, _ := testkit.Events(1, 1)
	_, cfg := setup(t, msgs...)
	cfg.Timeout = time.Minute
	returned := make(chan context.Context, 1)
	cfg.Handler = func(ctx context.Context, _ *weir.Message) error {
		check(ctx)
		returned <- ctx
		return nil
	}
	testkit.Start(t, cfg)
	ctx := <-returned
	synctest.Wait()
	return ctx
}

func TestAHandlerThatOnlyPollsItsContextSeesTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inFirstAttempt(t, func(ctx context.Context) {
			time.Sleep(time.Minute - time.Nanosecond)
			testkit.Equal(t, "has ended early", ctx.Err() != nil, false)
			time.Sleep(time.Nanosecond)
			testkit.Equal(t, "the error is the timeout", errors.Is(ctx.Err(), context.DeadlineExceeded), true)
			testkit.Equal(t, "the cause is the timeout", errors.Is(context.Cause(ctx), context.DeadlineExceeded), true)
		})
	})
}

func TestAContextThatWasOnlyPolledEndsWithItsAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := inFirstAttempt(t, func(ctx context.Context) {
			testkit.Equal(t, "has ended early", ctx.Err() != nil, false)
		})
		testkit.Equal(t, "is cancelled", errors.Is(ctx.Err(), context.Canceled), true)
	})
}

func TestAChildOfAHandlersContextHasItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inFirstAttempt(t, func(ctx context.Context) {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			testkit.Equal(t, "the cause is the timeout", errors.Is(context.Cause(child), context.DeadlineExceeded), true)
		})
	})
}
