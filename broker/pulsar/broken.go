package pulsar

import (
	"log/slog"
	"slices"
)

// BrokenConnections implements broker.ConnectionCounter. The client says nothing when a connection breaks, and
// keeps one to each address. So this counts those that it has opened in place of an earlier one.
func (b *Broker) BrokenConnections() int64 { return b.broken.Load() }

// connectedLine is what the client logs when it has opened a connection.
const connectedLine = "Connection is ready"

// countReconnect is called for each connectedLine.
func (w logWatcher) countReconnect() {
	i := slices.IndexFunc(w.attrs, func(a slog.Attr) bool { return a.Key == "remote_addr" })
	if i < 0 {
		return
	}
	if _, again := w.connected.LoadOrStore(w.attrs[i].Value.String(), true); again {
		w.client.broker.broken.Add(1)
	}
}
