package broker

// A Use is a feature for which a member needs some permission at the broker.
type Use string

// The uses.
const (
	ForConsuming     Use = "consuming"
	ForDeadLetters   Use = "dead letters"
	ForOrder         Use = "order"
	ForQuarantine    Use = "quarantine"
	ForProgress      Use = "saved progress"
	ForDeliveryLimit Use = "delivery limit"
	ForParking       Use = "parking"
	ForReplays       Use = "replays"
	ForRenewal       Use = "renewing dead letters"
	ForHeartbeats    Use = "heartbeats"
	ForCommands      Use = "commands"
)
