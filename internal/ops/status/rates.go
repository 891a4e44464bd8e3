package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here look at a handler that fails a part of its calls, as after a bad deploy.

const (
	// A rate of failures or dead letters is raised from raisedRate on, if raisedCount messages make it up.
	raisedRate  = 0.05
	raisedCount = 5

	// comparableCalls is how many calls a version needs before another is compared with it.
	comparableCalls = 20

	// worseBy is how many times another's rate a version must have, before it is to blame.
	worseBy = 3

	adviceOnRouting = "No handler is at fault: the routes choose none. Correct the route's when in the config file, try it with weir peek, and restart the members."
)

// A Version is what the live members of one --app-version have done in about the last minute.
type Version struct {
	Version string `json:"version"`
	Members int    `json:"members"`
	member.Calls

	lastFailure member.LastError
}

// versionsOf adds up the members' recent calls by version. A member may be given once for each of its topics.
func versionsOf(members []topicMember) []Version {
	versions := []Version{}
	counted := map[string]bool{}
	for _, m := range members {
		i := slices.IndexFunc(versions, func(v Version) bool { return v.Version == m.Version })
		if i < 0 {
			i = len(versions)
			versions = append(versions, Version{Version: m.Version})
		}
		v := &versions[i]
		if !counted[m.ID] {
			counted[m.ID] = true
			v.Members++
		}
		v.Calls = v.Plus(m.Recent)
		v.lastFailure = cmp.Or(v.lastFailure, m.LastFailure)
	}
	return versions
}

// A measure is one of the two rates that may be raised.
type measure struct {
	cause Cause
	count func(member.Calls) int64
	rate  func(member.Calls) float64

	// These complete a sentence about a version, with its rate: in full, and where it is compared.
	full, brief string
}

var (
	failureRate = measure{
		CauseFailureRate, func(c member.Calls) int64 { return c.Failures }, member.Calls.FailureRate,
		"fails %s of its calls", "fails %s",
	}
	deadLetterRate = measure{
		CauseDeadLetterRate, func(c member.Calls) int64 { return c.DeadLetters }, member.Calls.DeadLetterRate,
		"makes dead letters of %s of its messages", "of %s",
	}
)

// A raised is a version whose rate is raised.
type raised struct {
	measure
	worst  Version
	others []Version // with enough calls to compare
}

// worstOf returns the version with the highest raised rate, or nil if none has one.
func (m measure) worstOf(versions []Version) *raised {
	bad := filter(versions, func(v Version) bool { return m.count(v.Calls) >= raisedCount && m.rate(v.Calls) >= raisedRate })
	if len(bad) == 0 {
		return nil
	}
	worst := slices.MaxFunc(bad, func(a, b Version) int { return cmp.Compare(m.rate(a.Calls), m.rate(b.Calls)) })
	others := filter(versions, func(v Version) bool { return v.Version != worst.Version && v.Calls.Calls >= comparableCalls })
	return &raised{m, worst, others}
}

// raisedOn returns what is raised on a topic, or nil. Dead letters go first, unless they are the lesser part of the failures.
func (v *topicView) raisedOn() *raised {
	// A ghost has its own finding, unless its whole version has given up while another works.
	members := filter(v.members, func(m topicMember) bool {
		return m.status() != fleet.Ghost || !slices.ContainsFunc(v.members, func(other topicMember) bool {
			return other.Version == m.Version && other.status() != fleet.Ghost
		})
	})
	versions := filter(versionsOf(members), func(version Version) bool { return !v.isOfDownRoute(version.lastFailure) })
	if r := deadLetterRate.worstOf(versions); r != nil && 2*r.worst.DeadLetters >= r.worst.Failures {
		return r
	}
	return failureRate.worstOf(versions)
}

// isDeploy reports whether another version does clearly better.
func (r *raised) isDeploy() bool {
	return slices.ContainsFunc(r.others, func(v Version) bool { return worseBy*r.rate(v.Calls) <= r.rate(r.worst.Calls) })
}

// unexplained leaves out the stuck messages that are just some of the many that fail. One that has failed for longer than
// the rate looks back stays. So does the only one that is retried while others become dead letters, which has a fault of its own.
// In a flood of failing keys even old ones go, since they only wait for their turn to be parked.
func (r *raised) unexplained(v *topicView, stuck []Message) []Message {
	if len(stuck) == 1 && r.cause == CauseDeadLetterRate && !r.isDeploy() {
		return stuck
	}
	isFlood := len(stuck) >= member.MaxStuck && v.allPark()
	return filter(stuck, func(m Message) bool {
		return !m.isRetried() || m.Seconds >= member.CallsWindow.Seconds() && !isFlood
	})
}

// explainRate adds the finding for a raised rate.
func (j *judge) explainRate(v *topicView, r *raised) {
	subject := "the handler"
	if r.worst.Version != "" || len(r.others) > 0 {
		subject = "version " + versionName(r.worst.Version)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s "+r.full+"%s", subject, percent(r.rate(r.worst.Calls)), j.onTopic(v.topic))
	for _, other := range r.others {
		fmt.Fprintf(&text, "; %s "+r.brief, versionName(other.Version), percent(r.rate(other.Calls)))
	}
	withoutError := text.String()
	if cause := j.errorText(r.worst.lastFailure); cause != "" {
		text.WriteString("; the last error was " + firstLine(cause))
	}

	advice := "Look at the handler's log, at what it depends on, and at what the producers send. If this began with a deploy, roll that back."
	var ofVersion string
	switch {
	case r.worst.lastFailure.Kind == member.Routing:
		advice = adviceOnRouting
	case r.isDeploy():
		advice = "Roll back " + subject + ", or stop its members."
		if plainKey.MatchString(r.worst.Version) {
			ofVersion = " --app-version " + r.worst.Version
		}
	case len(r.others) > 0:
		advice = "The versions fail alike, so look at what the handler depends on, and at what the producers send."
	}
	if r.worst.DeadLetters > 0 {
		advice += " Run weir dlq list" + ofVersion + " to see the dead letters by error, and weir dlq replay" + ofVersion + " once the cause is fixed."
	}
	j.Findings = append(j.Findings, Finding{Verdict: Degraded, Cause: r.cause, Text: text.String(), Advice: advice, WithoutError: withoutError})
}

func versionName(version string) string { return plain.Name(cmp.Or(version, "(none)")) }

// percent shows a part with as many digits as it deserves.
func percent(part float64) string {
	switch {
	case part > 0 && part < 0.001:
		return "under 0.1%"
	case part > 0 && part < 0.0995:
		return fmt.Sprintf("%.1f%%", 100*part)
	default:
		return fmt.Sprintf("%.0f%%", 100*part)
	}
}

// checkCanary looks for a canary that has been rolled back.
func (j *judge) checkCanary() {
	i := slices.IndexFunc(j.peers, func(p member.Peer) bool { return isLive(p) && p.RolledBack })
	if i < 0 {
		return
	}
	subject := "the canary"
	if version := j.peers[i].Version; version != "" {
		subject += " of version " + plain.Name(version)
	}
	j.add(Degraded, CauseCanaryRollback, subject+" has been rolled back, since it did clearly worse than the stable handler, which now gets all messages",
		"The members' logs say how it did worse. Deploy a mended version, run weir canary --on to try it again, or weir canary --off to end the trial.")
}
