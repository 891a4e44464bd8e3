package status_test

import (
	"regexp"
	"testing"
)

// contradictions are pairs of statements that cannot both be true of one group. They go by the text alone, as its reader does.
var contradictions = []struct{ name, one, other, example string }{
	{"healthy, and never drained", `^HEALTHY|keeps up`, `Time to drain +never`, "HEALTHY: the group keeps up\nTime to drain  never, at this rate"},
	{"done soon, and never", `will be done in`, `Time to drain +never`, "5 messages wait, and will be done in 9 seconds\nTime to drain  never"},
	{"growing, and drained", `backlog (grows|is not shrinking)`, `Time to drain +\d`, "that backlog grows by 5/s\nTime to drain  9 seconds"},
	{"healthy, and stuck", `^HEALTHY`, `STUCK KEY|has been stuck|weir skip`, "HEALTHY: the group keeps up\nSTUCK KEY  TOPIC"},
	{"healthy, and unreadable", `^HEALTHY`, `Cannot read (the broker's view|what the members|a part)`, "HEALTHY: x\nCannot read a part of the backlog"},
	{"nothing waits, and a backlog", `nothing is waiting|no message waits`, `Backlog +[1-9]`, "HEALTHY: nothing is waiting\nBacklog  7 messages"},
	{"messages wait, and no backlog", `\d messages? waits?`, `Backlog +0 `, "OUTAGE: 7 messages wait\nBacklog  0 messages"},
	{"an outage, and a member at work", `^OUTAGE|^THROTTLED`, `\n\S+ +working `, "OUTAGE: x\nm1  working  active"},
	{"no members, and a member", `no member is running`, `\n\S+ +(working|idle) `, "NO MEMBERS: no member is running\nm1  idle  active"},
	{"waiting it out, and skipping", `Nothing is being lost`, `weir skip to`, "Nothing is being lost.\nOr run weir skip to make it a dead letter"},
	{"more members, and not", `More members would help\.|Would help +more members`, `(?i)more members[^.\n]* would not help|Would not help`, "More members would not help.\nWould help  more members"},
	{"more concurrency, and not", `Would help.*concurrency`, `concurrency[^.\n]* would not help`, "More concurrency would not help.\nWould help  more concurrency"},
	{"a routing fault, and the handler's", `No handler is at fault`, `Fix the handler|Fix what it fails on`, "No handler is at fault.\nFix the handler."},
	{"a call that runs, and is refused", `has run for|still running`, `connection refused`, "its handler is still running\nconnection refused"},
	{"a usual job, and a hang", `not unusual for this handler`, `calls hang|the handler hangs\.`, "which is not unusual for this handler\nits calls hang"},
	{"no dead letters, and some", `Dead letters +0\n`, `has \d+ dead letter|makes dead letters of`, "the group has 5 dead letters\nDead letters  0\n"},
}

// contradictionsIn names the contradictions in an output of "weir status".
func contradictionsIn(text string) (found []string) {
	for i, c := range contradictions {
		if statements[i][0].MatchString(text) && statements[i][1].MatchString(text) {
			found = append(found, c.name)
		}
	}
	return found
}

var statements = func() (pairs [][2]*regexp.Regexp) {
	for _, c := range contradictions {
		pairs = append(pairs, [2]*regexp.Regexp{regexp.MustCompile(c.one), regexp.MustCompile(c.other)})
	}
	return pairs
}()

func TestEachContradictionIsFound(t *testing.T) {
	for _, c := range contradictions {
		if found := contradictionsIn(c.example); len(found) != 1 || found[0] != c.name {
			t.Errorf("want %q, got %q in\n%s", c.name, found, c.example)
		}
	}
}
