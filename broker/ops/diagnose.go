package ops

import (
	"context"

	"time"

	"github.com/weir/weir/broker"
)

// A Diagnoser is a Broker that can look for settings that lose or hold up messages.
type Diagnoser interface {
	// Diagnose checks the broker's settings for a target, and consumes no message. It returns an
	// error only if it cannot log in. For a target with no Group it checks only the login.
	Diagnose(ctx context.Context, target Target) (Findings, error)
}

// A Target is a group as it is run, or is going to be.
type Target struct {
	Group  string
	Topics []broker.Topic

	// Pattern is set if the group has one. Topics are then some of those that it takes.
	Pattern *broker.Pattern

	Timeout        time.Duration // of one attempt
	SessionTimeout time.Duration // zero for the driver's own
}

// A Check is what a Finding is about.
type Check string

// The checks.
const (
	CheckConnection  Check = "connection"
	CheckPermissions Check = "permissions"
	CheckDeadLetters Check = "dead-letters"
	CheckParking     Check = "parking"
	CheckRetention   Check = "retention"
	CheckBindings    Check = "bindings"
	CheckSettings    Check = "settings"
	CheckSchemas     Check = "schemas"
	CheckTimeouts    Check = "timeouts"
	CheckClocks      Check = "clocks"
)

// A Level is how bad a Finding is.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Unknown Level = "unknown"
	Warning Level = "warning" // a promise is reduced, or may come to be
	Problem Level = "problem" // messages are lost, or held up
)

// A Finding is one result of a check. Unless it is OK, it has a Fix.
type Finding struct {
	Check Check  `json:"check"`
	Level Level  `json:"level"`
	Text  string `json:"text"`
	Fix   string `json:"fix,omitempty"`
}

// Findings are the results of a diagnosis, in any order.
type Findings []Finding

// Add appends a finding.
func (f *Findings) Add(check Check, level Level, text, fix string) {
	*f = append(*f, Finding{check, level, text, fix})
}

// Pass adds an OK finding, unless the check has a finding already.
func (f *Findings) Pass(check Check, text string) {
	for _, one := range *f {
		if one.Check == check {
			return
		}
	}
	f.Add(check, OK, text, "")
}

// MaxSkew is how far apart two clocks may be before that is flagged.
const MaxSkew = 5 * time.Second
