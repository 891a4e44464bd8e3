package drill

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/verify/history"
)

// A Verdict is what became of a promise.
type Verdict string

// The verdicts.
const (
	Held         Verdict = "held"
	Broken       Verdict = "broken"
	Missed       Verdict = "missed"       // nothing went wrong, but a figure is outside its target
	Inconclusive Verdict = "inconclusive" // the fault that would test it did not run, or met no work
)

// A Report is the result of a drill.
type Report struct {
	Broker   string    `json:"broker"`
	Lease    string    `json:"lease,omitempty"`
	Topic    string    `json:"topic"`
	Promises []Promise `json:"promises"`
	Faults   []Fault   `json:"faults"`

	// Stopped says why the drill ended early, if it did.
	Stopped string `json:"stopped,omitempty"`

	attempts []history.Attempt
}

// A Promise is the verdict on one of weir's promises, with the evidence.
type Promise struct {
	Name     string  `json:"name"`
	Verdict  Verdict `json:"verdict"`
	Evidence string  `json:"evidence"`
}

// A Fault is the record of a fault that was run. Its times count from the start of the drill.
type Fault struct {
	Name     string        `json:"name"`
	Scenario string        `json:"scenario,omitempty"`
	MetWork  bool          `json:"bit"` // there was work in progress for it to disturb
	From     time.Duration `json:"from_ns"`
	To       time.Duration `json:"to_ns"`

	// Recovery is how long the work that it met stood still, where that applies.
	Recovery time.Duration `json:"recovery_ns,omitempty"`
}

// expect adds promises to the report, as inconclusive until they are decided.
func (r *Report) expect(promises ...string) {
	for _, name := range promises {
		r.Promises = append(r.Promises, Promise{name, Inconclusive, "its fault was not run"})
	}
}

// Subject names the kinds of broker and lease store that were drilled.
func (r *Report) Subject() string {
	return strings.Join(strings.Fields(r.Broker+" "+r.Lease), " and ")
}

// Promise returns the promise of this name.
func (r *Report) Promise(name string) *Promise {
	return &r.Promises[slices.IndexFunc(r.Promises, func(p Promise) bool { return p.Name == name })]
}

// AllHeld reports whether every promise held, and the drill ran to its end.
func (r *Report) AllHeld() bool {
	return r.Stopped == "" && !slices.ContainsFunc(r.Promises, func(p Promise) bool { return p.Verdict != Held })
}

// decide gives a promise its verdict. A violation breaks it. Without one it has held only if its fault met work in progress.
func (r *Report) decide(name string, metWork bool, violation error, evidence string) {
	p := r.Promise(name)
	switch {
	case p.Verdict == Broken: // It was broken in an earlier round, and stays so.
	case violation != nil:
		p.Verdict = Broken
		p.Evidence = violation.Error()
	case metWork:
		p.Verdict = Held
		p.Evidence = evidence
	default:
		p.Verdict = Inconclusive
		p.Evidence = "not every fault that would test it met work in progress"
	}
}

// measure decides a promise by whether its figures have met their targets.
func (r *Report) measure(name string, m *measurements) {
	r.decide(name, true, nil, strings.Join(m.phrases, ", "))
	if m.missed {
		r.Promise(name).Verdict = Missed
	}
}

// addFault records a fault that began at from, has just ended, and is sure to have met work.
func (d *drill) addFault(name string, from time.Duration) {
	d.report.Faults = append(d.report.Faults, Fault{Name: name, MetWork: true, From: from, To: d.service.Now()})
}

// judge decides the promises that all the faults together put to the test.
func (d *drill) judge() {
	r := &d.report
	h := history.History{Published: d.publishedByKey(), Attempts: d.service.Attempts(), DeadLetters: slices.Collect(maps.Keys(d.deadLetterReasons()))}
	r.attempts = append(r.attempts, h.Attempts...)
	metWork := true
	for _, name := range []string{"kill", "freeze", "cut", RestartFault} {
		if d.canRun(name) && !slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Name == name && f.MetWork }) {
			metWork = false
		}
	}
	// Messages that are still at the broker when the drill gives up are not lost.
	if r.Stopped != "" {
		metWork = false
		for key := range h.Published {
			h.Published[key] = d.service.reached(key)
		}
	}
	evidence := fmt.Sprintf("each of %d messages was handled or is a dead letter", d.totalPublished())
	if d.fromProducer > 0 {
		evidence += fmt.Sprintf(", and %d of them came from the producer", d.fromProducer)
	}
	r.decide("no-loss", metWork, h.NoLoss(), evidence)
	r.decide("key-order", metWork, errors.Join(h.KeyOrder(), h.NoOverlap()), fmt.Sprintf("%d attempts ran in order, one at a time for each key", len(h.Attempts)))
}
