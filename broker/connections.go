package broker

// A ConnectionCounter is a Broker that counts the failures of its connections. A client often replaces one
// without a word, so nothing else would show a link that keeps breaking.
type ConnectionCounter interface {
	// BrokenConnections counts the connections that were open, and that the broker or the network has ended.
	// It leaves out those that the driver was done with, and attempts to connect.
	BrokenConnections() int64
}
