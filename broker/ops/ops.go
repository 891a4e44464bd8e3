// Package ops holds the optional interfaces of a driver, which stand behind weir status, seek, dlq,
// peek, doctor and setup. Consuming needs none of them.
package ops

import "context"

// A Remover is a Broker that can clear a scratch topic away.
type Remover interface {
	// Remove deletes a topic or queue with its messages, the group that consumed
	// it, and all that the driver kept for them.
	Remove(ctx context.Context, topic, group string) error
}
