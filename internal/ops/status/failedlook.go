package status

import (
	"strings"
	"time"
)

// A FailedLook takes the place of a status that could not be read at all, so that the last one does not stand as the truth.
// Its fields mean what those of a Status do.
type FailedLook struct {
	Format   int       `json:"format"`
	At       time.Time `json:"at"`
	Verdict  Verdict   `json:"verdict"`
	Cause    Cause     `json:"cause"`
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
}

// NewFailedLook describes a look that has just ended in err.
func NewFailedLook(err error) *FailedLook {
	text := "weir cannot look: " + firstLine(describeError(err))
	finding := Finding{Verdict: Unknown, Cause: CauseUnreadable, Text: text, Advice: "Run weir doctor to check the connection, names and permissions. weir keeps trying."}
	return &FailedLook{format, time.Now(), finding.Verdict, finding.Cause, text, []Finding{finding}}
}

// Text returns it for a terminal.
func (l *FailedLook) Text() string {
	var b strings.Builder
	writeFindings(&b, l.Verdict, l.Summary, l.Findings)
	return b.String()
}
