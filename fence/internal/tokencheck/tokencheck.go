// Package tokencheck is what all fences share: the rule for refusing a token, and the count of refusals.
package tokencheck

import (
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/lease"
)

// A Checker checks the tokens of one fence.
type Checker struct {
	Fence    string // its name
	Refusals atomic.Int64
}

// Check returns nil if token may write where seen is the highest token so far.
func (c *Checker) Check(token, seen lease.Token) error {
	switch {
	case token <= 0:
		return fmt.Errorf("fence %q: the write has no token; run it under a lease, and pass lease.TokenOf(ctx)", c.Fence)
	case token < seen:
		c.Refusals.Add(1)
		return fmt.Errorf("%w: it is %d, and the fence %q has seen %d", lease.ErrStale, token, c.Fence, seen)
	}
	return nil
}
