package member

// MaxGroupRate is the highest Config.GroupRate. It keeps the sum of all shares from overflowing.
const MaxGroupRate = 1_000_000_000
