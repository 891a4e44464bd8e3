package status_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// contradictions are pairs of statements that cannot both be true of one group. They go by the text alone, as its reader does.
var contradictions = []struct{ name, one, other, example string }{
	{"healthy, and never drained", `^HEALTHY|keeps up`, `Time to drain +never`, "HEALTHY: the group keeps up\nTime to drain  never, at this rate"},
	{"done soon, and never", `will be done in`, `Time to drain +never`, "5 messages wait, and will be done in 9 seconds\nTime to drain  never"},
	{"growing, and drained", `backlog (grows|is not shrinking)`, `Time to drain +\d`, "that backlog grows by 5/s\nTime to drain  9 seconds"},
	{"halted, and drained", `^(PAUSED|OUTAGE|THROTTLED|NO MEMBERS)`, `Time to drain +([1-9]|nothing piles up)`, "PAUSED: x\nTime to drain  9 seconds"},
	{"out of sight, and drained", `those may be stuck`, `Time to drain +\d`, "UNKNOWN: those may be stuck\nTime to drain  0 seconds"},
	{"no known fault, and the message's", `whether the message or the handler is at fault is unknown`, `Fix what (it )?fails|Or run weir skip|Or use weir keys`,
		"whether the message or the handler is at fault is unknown\nOr run weir skip to make it a dead letter"},
	{"no reply, and a longer timeout", `has never replied`, `To fix that, (raise|set) --timeout`, "the program has never replied\nTo fix that, raise --timeout"},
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
	return append(found, contradictionsOfRatesIn(text)...)
}

var (
	rateRows   = regexp.MustCompile(`Arriving +([\d,.]+)/s\nFinishing +([\d,.]+)/s`)
	drainsSoon = regexp.MustCompile(`Time to drain +[1-9]`)
	keepsUp    = regexp.MustCompile(`keeps up|nothing piles up`)
)

// contradictionsOfRatesIn names what an output says against its own rates. Those are rounded, and
// measured apart, so a group may keep up with a tenth more than it finishes.
func contradictionsOfRatesIn(text string) (found []string) {
	rows := rateRows.FindStringSubmatch(text)
	if rows == nil {
		return nil
	}
	arriving, finishing := numberIn(rows[1]), numberIn(rows[2])
	if arriving > finishing && drainsSoon.MatchString(text) {
		found = append(found, "more arrive than finish, and drained")
	}
	if arriving > 1.1*finishing+1 && keepsUp.MatchString(text) {
		found = append(found, "more arrive than finish, and keeping up")
	}
	return found
}

func numberIn(digits string) float64 {
	n, _ := strconv.ParseFloat(strings.ReplaceAll(digits, ",", ""), 64) // rateRows has matched it
	return n
}

var statements = func() (pairs [][2]*regexp.Regexp) {
	for _, c := range contradictions {
		pairs = append(pairs, [2]*regexp.Regexp{regexp.MustCompile(c.one), regexp.MustCompile(c.other)})
	}
	return pairs
}()

func TestEachContradictionIsFound(t *testing.T) {
	examples := map[string]string{
		"more arrive than finish, and drained":    "Arriving  1,280/s\nFinishing  870/s\nTime to drain  2 seconds, apart from the keys that wait",
		"more arrive than finish, and keeping up": "HEALTHY: the group keeps up\nArriving  128/s\nFinishing  87/s",
	}
	for _, c := range contradictions {
		examples[c.name] = c.example
	}
	for name, example := range examples {
		if found := contradictionsIn(example); len(found) != 1 || found[0] != name {
			t.Errorf("want %q, got %q in\n%s", name, found, example)
		}
	}
}
