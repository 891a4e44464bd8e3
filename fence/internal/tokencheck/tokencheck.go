// Package gate is what all fences share: the verdict on a token, and the count of refusals.
package gate

import (
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/lease"
)

// A Gate belongs to one fence.
type Gate struct {
	Name     string
	Refusals atomic.Int64
}

// Judge returns nil if token may write where seen is the highest so far.
func (g *Gate) Judge(token, seen lease.Token) error {
	switch {
	case token <= 0:
		return fmt.Errorf("fence %q: the write has no token; run it under a lease, and pass lease.TokenOf(ctx)", g.Name)
	case token < seen:
		g.Refusals.Add(1)
		return fmt.Errorf("%w: it is %d, and the fence %q has seen %d", lease.ErrStale, token, g.Name, seen)
	}
	return nil
}
