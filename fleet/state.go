package fleet

// State is what a member knows at one moment.
type State struct {
	ID      string
	Status  Status
	Topics  map[string]Status
	Weight  float64 // after any fall under load
	Load    float64
	Ignored map[Fault]int64

	// Connected says that heartbeats and commands get through.
	Connected bool

	// KeptOut says why the member has not joined yet, if it has a reason.
	KeptOut string

	// HealthError is the error of the health check, while that fails.
	HealthError error

	// Summary is nil without a recent one. It must not be changed.
	Summary *Summary
}

// A Status is what a member says that it is doing. Other programs may have other words.
type Status string

// The statuses, of a member and of each of its topics.
const (
	Starting   Status = "starting" // or otherwise not able to consume
	Working    Status = "working"  // its handler has just succeeded
	Idle       Status = "idle"
	Failing    Status = "failing" // it is alive and does no useful work
	Ghost      Status = "ghost"   // so it has handed its work back
	Paused     Status = "paused"
	Drained    Status = "drained"
	RolledBack Status = "rolled-back" // of a canary fleet
	Stopping   Status = "stopping"
	Offline    Status = "offline"
)

// A Fault is a reason to ignore a control message.
type Fault string

// The faults.
const (
	Malformed Fault = "malformed"
	Huge      Fault = "huge"
	Stale     Fault = "stale" // or replayed
)

// Faults lists them.
var Faults = [...]Fault{Malformed, Huge, Stale}
