package broker

// A Use is what a Resource is needed for.
type Use string

// The uses.
const (
	ForConsuming     Use = "consuming"
	ForDeadLetters   Use = "dead letters"
	ForOrder         Use = "order"
	ForQuarantine    Use = "quarantine"
	ForProgress      Use = "saved progress"
	ForDeliveryLimit Use = "delivery limit"
	ForReplays       Use = "replays"
	ForRenewal       Use = "renewing dead letters"
	ForHeartbeats    Use = "heartbeats"
	ForCommands      Use = "commands"
)

// Loss returns the promise or feature that is reduced without a use, and how.
func (u Use) Loss() (reduced, effect string) {
	switch u {
	case ForDeadLetters:
		return "poison", "a message that cannot be handled is held with its key, and does not become a dead letter"
	case ForQuarantine:
		return "poison", "a message that kills the process is not found, and kills it again"
	case ForProgress:
		return "clean-stop", "the finished messages of an unfinished batch are repeated"
	case ForDeliveryLimit:
		return "outage", "a member stops consuming when a message has come back so often that the broker would soon give it up"
	case ForReplays:
		return "replay", "replayed dead letters wait until a member may read them"
	case ForRenewal:
		return "no-loss", "the broker deletes a dead letter after its retention, 72 hours by default"
	case ForHeartbeats:
		return "takeover", "a dead or frozen member loses its work, but one whose handler is broken keeps it; weir status sees no members"
	case ForCommands:
		return "commands", "pause, drain, set, skip and canary are not obeyed"
	default:
		return "consuming", "nothing is consumed"
	}
}
