package fleet

import (
	"errors"
	"fmt"
)

// MaxRepairBody is the size of the largest corrected body in a Repair.
const MaxRepairBody = 32 << 10

// A Repair is a one-shot command for keys that wait, which "weir keys" sends after its preview.
//
// It names the processes that are to act, so a member that starts later does nothing when it reads the command. And it
// names messages, not keys, so it never reaches a key's next message, however late or by whichever owner it is read.
type Repair struct {
	Action RepairAction `json:"action"`

	// Body, unless it is nil, replaces that of the message before a retry.
	Body []byte `json:"body,omitzero"`

	Topics  []string       `json:"topics"`
	Members []RepairMember `json:"members"`

	// Parked names the first message of one parked key.
	Parked *ParkedMessage `json:"parked,omitzero"`

	// Error and Tenant narrow the keys that RepairMember.Before chooses. Error is a part of the last error.
	// Tenant is written as weir shows it, such as "acme" or "base64:AIA=".
	Error  string `json:"error,omitzero"`
	Tenant string `json:"tenant,omitzero"`
}

// A RepairAction is what a Repair does.
type RepairAction string

// The actions.
const (
	RetryFirst      RepairAction = "retry"           // run the key's first message now
	DeadLetterFirst RepairAction = "dead-letter"     // make a dead letter of it
	DeadLetterAll   RepairAction = "dead-letter-all" // and of all the others that the key has
)

// A RepairMember is a member that is to carry out a Repair.
type RepairMember struct {
	ID string `json:"id"`

	// Serials name messages in its memory, as Command.Skip does.
	Serials []int64 `json:"serials,omitempty"`

	// Before, if set, chooses each parked key that has waited for its present first message since then. It is in
	// Unix milliseconds by this member's own clock. So a command for 100,000 keys is as small as one for a single key.
	Before int64 `json:"before,omitzero"`
}

// A ParkedMessage names the message that a parked key waits for.
type ParkedMessage struct {
	Run  uint64 `json:"run,string"` // the random number that the key got when it was parked
	Head int64  `json:"head"`       // the message's number in that run, or -1 while the key only waits for a worker
}

// Check says what is wrong with r, or returns nil.
func (r *Repair) Check() error {
	messages, byTime := 0, false
	if r.Parked != nil {
		messages++
	}
	for _, m := range r.Members {
		messages += len(m.Serials)
		byTime = byTime || m.Before != 0
	}
	switch {
	case r.Action != RetryFirst && r.Action != DeadLetterFirst && r.Action != DeadLetterAll:
		return errors.New("the repair's action is not retry, dead-letter or dead-letter-all")
	case len(r.Members) == 0 || len(r.Topics) == 0:
		return errors.New("a repair must name its members and its topics")
	case messages == 0 && !byTime, r.Parked != nil && r.Parked.Run == 0:
		return errors.New("the repair names no message")
	case r.Body != nil && (r.Action != RetryFirst || messages != 1 || byTime):
		return errors.New("a corrected body is for the retry of exactly one message")
	case len(r.Body) > MaxRepairBody:
		return fmt.Errorf("the body has %d bytes, and a command carries at most %d", len(r.Body), MaxRepairBody)
	}
	return nil
}
