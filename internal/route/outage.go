package route

import (
	"fmt"
	"sync"

	"github.com/weir/weir"
)

// An outageGuard tells poison from an outage within one route. The scheduler does that for a whole topic, where the
// successes of the other routes would make each message of a broken route look like poison.
type outageGuard struct {
	mu        sync.Mutex
	succeeded bool // a message has, at some time
	failing   int  // how many messages have begun to fail since the last success
	gaveUp    bool // a message has used its last attempt
}

// judge takes the handler's error for an attempt. It returns that error, or a postponement
// in place of a last attempt that may have failed through no fault of the message.
func (g *outageGuard) judge(err error, isFirst, isLast bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		g.succeeded = true
		g.failing = 0
		return nil
	}
	if weir.OutcomeOf(err) != weir.OutcomeFailed {
		return err
	}
	if isFirst {
		g.failing++
	}
	if !isLast {
		return err
	}
	// Attempts outlast a restart, so a new member may see the last ones of messages whose first it has not seen.
	if g.failing >= 2 || g.gaveUp && !g.succeeded {
		return fmt.Errorf("%w; %w until another message of this route succeeds", err, weir.Postpone(0))
	}
	g.gaveUp = true
	return err
}
