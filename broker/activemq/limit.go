package activemq

import (
	"context"
	"encoding/json"
	"log/slog"
	"strconv"

	"github.com/Azure/go-amqp"
)

// Artemis counts a lost connection against each message that was in hand, and at max-delivery-attempts moves
// the message to its own dead-letter address, or drops it. So a crash loop would take the innocent with it.
// Once a message is nearly halfway there, weir lifts that limit for the queue. Until then it changes nothing.
const (
	limitField   = "maxDeliveryAttempts"
	defaultLimit = 10
	noLimit      = -1
)

// A limitGuard looks at the limit only for a count that is higher than any so far.
type limitGuard struct {
	broker *Broker
	queue  string
	log    *slog.Logger
	next   uint32
}

// check returns once a message, which is nil at the start, is safe from the limit, or cannot be made so.
func (g *limitGuard) check(ctx context.Context, conn *connection, m *amqp.Message) {
	var count uint32
	if m != nil && m.Header != nil {
		count = m.Header.DeliveryCount
	}
	if conn.classic || count < g.next {
		return
	}
	g.next = count + 1
	limit := defaultLimit
	err := g.broker.inquire(ctx, func(ctx context.Context, c *connection) error {
		// A new setting replaces the queue's own whole, so it repeats the rest.
		var settings map[string]json.RawMessage
		text, err := c.manage(ctx, "getAddressSettingsAsJSON", g.queue)
		if err == nil {
			err = json.Unmarshal(text, &settings)
		}
		if n, err := strconv.Atoi(string(settings[limitField])); err == nil {
			limit = n
		}
		if err != nil || !isNear(count, limit) {
			return err
		}
		settings[limitField] = json.RawMessage(strconv.Itoa(noLimit))
		_, err = c.manage(ctx, "addAddressSettings", g.queue, string(asJSON(settings)))
		return err
	})
	switch {
	case !isNear(count, limit):
	case err == nil:
		g.log.Warn("weir has set max-delivery-attempts to -1 for this queue, since the broker was about to give up messages that lost connections had returned",
			"returns", count, "was", limit)
	default:
		g.log.Error("lost connections keep returning a message, and Artemis gives it up at max-delivery-attempts; set that to -1 for this queue", "returns", count, "error", err)
	}
}

func isNear(count uint32, limit int) bool {
	return limit != noLimit && int64(count) >= int64(limit/2-1)
}
