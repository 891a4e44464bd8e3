package member

import (
	"cmp"
	"time"
)

// MaxParkedKeys is the most parked keys that a Report describes, and MaxTenants the most tenants of a topic.
const (
	MaxParkedKeys = 5
	MaxTenants    = 3
)

// A ParkingReport is what a member has parked on one topic. Its size does not grow with the number of keys.
type ParkingReport struct {
	// Logs has the parking log of each claim, by its name and the claim's partition. One that has not been read yet is left out.
	Logs map[string]map[int32]ParkedCount `json:"logs,omitempty"`

	// These divide the keys that wait, and may be a few seconds older than Logs. Failing keys are retried or held.
	Failing   int `json:"failing,omitempty"`
	Postponed int `json:"postponed,omitempty"`
	Damaged   int `json:"damaged,omitempty"`

	// NotDue counts those of the postponed keys whose job is only scheduled for later.
	NotDue int `json:"not_due,omitempty"`

	// NextDue is the earliest time that is set for an attempt at a parked key, or zero.
	NextDue time.Time `json:"next_due,omitzero"`

	// Tenants are the first few, by CompareTenants.
	Tenants []ParkedTenant `json:"tenants,omitempty"`

	// Off says why the member parks nothing more, or is empty.
	Off ParkingOff `json:"off,omitempty"`

	// Fault is that of one claim whose log cannot be read or written, or nil.
	Fault *ParkingFault `json:"fault,omitempty"`
}

// A ParkedCount counts what is in one parking log.
type ParkedCount struct {
	Keys     int   `json:"keys,omitempty"`
	Messages int64 `json:"messages,omitempty"`

	// Waiting is the part of Messages whose keys wait for a time or an operator, and not just for a worker.
	Waiting int64 `json:"waiting,omitempty"`
}

// A ParkedTenant counts one tenant's parked keys.
type ParkedTenant struct {
	Tenant      string `json:"tenant"`
	Keys        int    `json:"keys"`
	WaitingKeys int    `json:"waiting_keys"`
	FailingKeys int    `json:"failing_keys"`
	Messages    int64  `json:"messages"`
}

// CompareTenants sorts first the tenants with the most keys that fail or wait, and then those with the most messages.
func CompareTenants(a, b ParkedTenant) int {
	return cmp.Or(b.FailingKeys-a.FailingKeys, b.WaitingKeys-a.WaitingKeys, cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Tenant, b.Tenant))
}

// A ParkingOff is a reason to park nothing more.
type ParkingOff string

// The reasons.
const (
	OffBySetting   ParkingOff = "setting"      // --no-parking
	OffDenied      ParkingOff = "denied"       // a permission is missing
	OffOlderMember ParkingOff = "older-member" // a member's version knows nothing of parked keys
	OffForeign     ParkingOff = "foreign"      // a consumer that is not weir shares the group
	OffFull        ParkingOff = "full"         // a log has no more room
)

// A ParkingFault is the last error of a claim's parking log.
type ParkingFault struct {
	Log       string `json:"log"`
	Partition int32  `json:"partition"`
	Error     string `json:"error"`

	// Halts says that the member does not know which keys are parked, and so starts nothing on the claim.
	Halts bool `json:"halts,omitempty"`

	// Unreadable says that the log's index is damaged or of a newer format, so trying again cannot help.
	Unreadable bool `json:"unreadable,omitempty"`
}

// A ParkedKey is a parked key that waits.
type ParkedKey struct {
	Topic     string     `json:"topic"`
	Partition int32      `json:"partition"`
	Key       string     `json:"key"` // the id of a message that has no order
	Unordered bool       `json:"unordered,omitempty"`
	Tenant    string     `json:"tenant,omitempty"`
	State     StuckState `json:"state"`
	Since     time.Time  `json:"since"`
	Attempt   int        `json:"attempt"` // the number of its first message's last attempt
	Messages  int64      `json:"messages"`
	Due       time.Time  `json:"due,omitzero"`
	Error     LastError  `json:"error"`
	Stopped   bool       `json:"stopped,omitempty"` // as in Stuck
}

// Plus returns the sum of two counts.
func (c ParkedCount) Plus(other ParkedCount) ParkedCount {
	return ParkedCount{Keys: c.Keys + other.Keys, Messages: c.Messages + other.Messages, Waiting: c.Waiting + other.Waiting}
}
