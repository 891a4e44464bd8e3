//go:build unix && !linux

package child

// ReapOrphans does nothing, since only on Linux does weir run as process 1.
func ReapOrphans() {}
