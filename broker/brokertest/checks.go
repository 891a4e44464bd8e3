package brokertest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A check is evidence for one row of the table in docs/reference/brokers.md.
type check struct {
	row, name string
	run       func(*testing.T, *fixture)
	applies   bool
}

// checksOf lists all checks, and says which apply to a driver, by its traits and the optional interfaces that
// it has.
func checksOf(b broker.Broker, h Harness) []check {
	log := b.Traits().Log
	keyed := hasKeys(b)
	_, storesLetters := b.(ops.DeadLetterStore)
	_, describes := b.(ops.GroupDescriber)
	_, parks := b.(ops.ParkingStore)
	_, seeks := b.(ops.Seeker)
	_, peeks := b.(ops.Peeker)
	_, diagnoses := b.(ops.Diagnoser)
	_, lists := b.(broker.TopicLister)
	return []check{
		{"no-loss", "a message arrives whole", arrivesWhole, true},
		{"no-loss", "publishing never creates a topic", publishNeedsTopic, true},
		{"no-loss", "a missing topic is waited for", missingTopicIsAwaited, true},
		{"no-loss", "several topics are consumed together", severalTopics, true},
		{"key-order", "members come and go with no loss, disorder or repeat", membersComeAndGo, true},
		{"key-order", "members that each take a part of what the last one left keep its order", partialTakesKeepOrder, true},
		{"no-blocking", "a stuck key holds up only itself", stuckKeyBlocksNothing, true},
		{"no-blocking", "a parking log outlives its claim", parkingLogOutlivesClaim, parks},
		{"no-blocking", "a key with more messages than the buffer is parked, and the next owner runs them in order", floodIsParked, parks},
		{"no-blocking", "attempts and a delay outlast a stop", attemptsOutlastStop, parks},
		{"no-blocking", "unordered members share a queue", unorderedShare, !log && !h.Exclusive},
		{"bounded", "the buffer is bounded by count", boundedByCount, true},
		{"bounded", "the buffer is bounded by bytes", boundedByBytes, true},
		{"clean-stop", "a stop leaves exactly the unfinished messages, in order", stopLeavesUnfinished, true},
		{"clean-stop", "a drain lets running handlers finish", drainFinishes, true},
		{"poison", "a dead letter is the original, with why it failed", deadLetterIsFaithful, true},
		{"poison", "a marker outlives its claim", markerOutlivesClaim, true},
		{"outage", "an outage is waited out", outageIsWaitedOut, true},
		{"once", "ids survive redelivery and are not shared", idsAreStable, true},
		{"takeover", "a ghost hands back one topic and keeps the other", ghostKeepsItsOtherTopic, true},
		{"own key", "a key arrives, and stays with its dead letter", keyIsKept, keyed},
		{"keyless order", "messages without a key keep their partition's order", keylessInOrder, log},
		{"groups and start", "each start begins where it says", starts, log},
		{"groups and start", "groups keep their own positions", groupsAreApart, log},
		{"topic patterns", "a pattern follows topics that come, go and come again", patternFollowsTopics, lists},
		{"topic patterns", "members share a pattern's topics", membersSharePattern, lists},
		{"topic patterns", "a pattern takes no dead letters", patternTakesNoDeadLetters, lists},
		{"topic patterns", "a pattern parks and replays for each topic, and the tools see that", patternKeepsTopicsApart, lists && storesLetters},
		{"topic patterns", "parked keys outlast a change to a pattern and back", parkedKeysOutlastPatternChange, lists && parks},
		{"heartbeats and commands", "members are seen to come, go and die", membersAreSeen, true},
		{"heartbeats and commands", "a pause outlives members and bad commands", pauseOutlivesMembersAndNoise, true},
		{"status", "a stuck message is seen, counted and skipped", stuckIsSeenAndSkipped, describes && storesLetters},
		{"dlq", "a replayed message is the original, and reaches only its group", replayIsFaithful, storesLetters},
		{"dlq", "dead letters are found by their bytes and versions, and a repeat counts once", lettersAreFoundAsShown, storesLetters},
		{"dlq", "a replay that is interrupted goes on, in order and once", replayResumes, storesLetters},
		{"dlq", "a replay runs before the messages of its key that have not started", replayGoesFirst, storesLetters && parks},
		{"seek", "a seek waits for a drain, and clears saved progress", seekClearsProgress, seeks},
		{"peek", "a peek moves no position and creates nothing", peekChangesNothing, peeks},
		{"peek", "a peek sees each partition", peekSeesEachPartition, peeks && log},
		{"doctor", "a group that is well has no problem, and a missing topic is one", diagnosisFindsProblems, diagnoses},
	}
}

// hasKeys reports whether the broker's messages have keys of their own.
func hasKeys(b broker.Broker) bool { return b.Traits().Log || b.Traits().KeyedQueue }

// mismatches compares a column of the table with the checks that run. A cell starts with "yes" if its row has one, and else with "no".
func mismatches(stated map[string]string, checks []check) (found []string) {
	words := map[string]string{}
	for _, c := range checks {
		if c.applies {
			words[c.row] = "yes"
		} else if words[c.row] == "" {
			words[c.row] = "no"
		}
	}
	for _, row := range slices.Sorted(maps.Keys(words)) {
		if !strings.HasPrefix(stated[row], words[row]) {
			found = append(found, fmt.Sprintf("the table says %q of %s, and the suite %q", stated[row], row, words[row]))
		}
	}
	for row := range stated {
		if words[row] == "" {
			found = append(found, fmt.Sprintf("the table has the row %q, which no check is for", row))
		}
	}
	return found
}
