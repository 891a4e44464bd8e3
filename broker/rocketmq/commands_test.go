package rocketmq

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker/internal/commandlog"
)

func TestCommandsOfSeveralBrokersComeInTheirOrder(t *testing.T) {
	command := func(body string, second int64) record {
		return record{body: new(commandlog.Log).Record([]byte(body)), born: time.Unix(second, 0)}
	}
	pause := command("pause", 1)
	rate := command("rate", 2)
	resume := command("resume", 3)
	early := command("early", 0)
	var both commandlog.Log
	both.Read("", pause.body)
	both.Read("", rate.body)
	snapshot := record{body: both.Record(), born: time.Unix(4, 0)}

	for _, c := range []struct {
		name  string
		lists [][]record
		want  string
	}{
		{"one broker missed a command", [][]record{{pause, resume}, {pause, rate, resume}}, "pause rate resume"},
		{"a broker's order counts for more than a sender's clock", [][]record{{pause, early}}, "pause early"},
		{"the first has expired, and is only in a snapshot", [][]record{{rate, snapshot}}, "pause rate"},
	} {
		var log commandlog.Log
		var got []string
		for _, one := range inSendingOrder(c.lists) {
			notes, _ := log.Read("", one.body)
			for _, n := range notes {
				got = append(got, string(n.Body))
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", c.name, got, c.want)
		}
	}
}
