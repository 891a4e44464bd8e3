package daemon

import (
	"context"

	"github.com/weir/weir/internal/config"
)

// A relay publishes the outbox beside the subscriptions. Without --outbox it does nothing.
type relay struct{}

func (d *Daemon) openRelay(*config.Run) error { return nil }

// runRelay publishes until ctx ends, which is once the subscriptions have drained.
func (d *Daemon) runRelay(context.Context) error { return nil }

func (r *relay) close() {}
