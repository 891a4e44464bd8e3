package fleet

// State is what a member knows of itself and its group at one moment.
type State struct {
	ID      string
	Status  Status
	Topics  map[string]Status // its status on each topic
	Weight  float64           // after any reduction for overload
	Load    float64           // from 0 to 1
	Ignored map[Fault]int64   // counts the control messages that it could not use

	// Connected says that heartbeats and commands get through.
	Connected bool

	// MissedHeartbeats counts its own heartbeats that were late by a whole interval, or were never stored.
	MissedHeartbeats int64

	// KeptOut says why the member has not joined yet or takes no work, if it has a reason.
	KeptOut string

	// HealthError is the error of the health check, while that fails.
	HealthError error

	// Summary describes the whole group. It is nil without a recent one, and must not be changed.
	Summary *Summary

	// GroupRate is nil for a member that has no limit on the group's rate.
	GroupRate *RateShare
}

// A RateShare is a member's part of the limit on its group's rate. The figures are messages a second.
type RateShare struct {
	Limit float64 `json:"limit"` // the lowest that any live member has
	Share float64 `json:"share"` // what this member may start now

	// Limited says that the member would start more messages if its share were larger.
	Limited bool `json:"limited,omitempty"`

	// Unproven says why the member cannot prove a share and so starts nothing, or is empty.
	Unproven string `json:"unproven,omitempty"`
}

// A Status is what a member says that it is doing. Other programs may have other words.
type Status string

// The statuses, of a member and of each of its topics.
const (
	Starting   Status = "starting"    // it cannot consume yet, or cannot at the moment
	Working    Status = "working"     // its handler has just succeeded
	Idle       Status = "idle"        // it has had nothing to finish lately
	Failing    Status = "failing"     // it is alive and does no useful work
	Ghost      Status = "ghost"       // it does no useful work, and has handed its claims back
	Paused     Status = "paused"      // by a Command
	Drained    Status = "drained"     // by a Command
	RolledBack Status = "rolled-back" // it belongs to a canary fleet that has done worse
	Stopping   Status = "stopping"    // it is finishing what runs
	Offline    Status = "offline"     // it has said goodbye
)

// A Fault is a reason to ignore a control message: a heartbeat, a summary or a command.
type Fault string

// The faults.
const (
	Malformed Fault = "malformed"
	Huge      Fault = "huge"
	Stale     Fault = "stale" // it is a repeat, or older than one that was read
)
