package scenario

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestLongestStall(t *testing.T) {
	const s = time.Second
	first, second, third := history.Message{Key: "a"}, history.Message{Key: "a", Seq: 1}, history.Message{Key: "b"}
	rounds := []round{{[]history.Message{first}, 0}, {[]history.Message{second}, 0}, {[]history.Message{third}, 60 * s}}
	attempts := []history.Attempt{
		{Message: first, End: 1 * s, OK: true},
		{Message: second, End: 2 * s},
		{Message: first, End: 20 * s, OK: true},
		{Message: second, End: 21 * s, OK: true},
		{Message: third, End: 62 * s, OK: true},
	}
	testkit.Equal(t, "a failure or a repeat is no progress", longestStall(rounds, attempts, 0).behind, 20*s)
	testkit.Equal(t, "a repeat is work, and a failure is none", longestStall(rounds, attempts, 0).idle, 19*s)
	testkit.Equal(t, "a wait for the producer is no stall", longestStall(rounds, attempts, 30*s), stall{behind: 2 * s, idle: 2 * s})
}
