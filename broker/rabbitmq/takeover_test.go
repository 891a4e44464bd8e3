package rabbitmq

import (
	"testing"
	"time"
)

func TestTakeover(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	died := lockState{Consuming: true, LeaseMS: 4500, Seen: now.Add(-stateInterval)}
	at := func(s lockState, age time.Duration) lockState {
		s.Seen = now.Add(-age)
		return s
	}
	for name, c := range map[string]struct {
		last    lockState
		classic bool
		want    takeover
	}{
		"with no state, any consumer is another program's": {},
		"a holder that died may have left one":             {last: died, want: takeover{lost: 1, timeout: 4500 * time.Millisecond}},
		"a silent node is noticed late":                    {last: at(died, time.Minute), want: takeover{lost: 1, timeout: noticeSpread}},
		"a holder that signed off passes on its count":     {last: lockState{Lost: 1, Seen: now}, want: takeover{lost: 1}},
		"an old state proves nothing":                      {last: at(died, time.Hour)},
		"a classic queue lists no lost consumer":           {last: died, classic: true},
	} {
		if got := takeoverFrom(c.last, c.classic, now); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestEachHoldersTokensFollowTheLast(t *testing.T) {
	now := time.Now()
	var last lockState
	// The second holder's clock is an hour behind.
	for _, clock := range []time.Time{now, now.Add(-time.Hour), now.Add(time.Second)} {
		state := last.successor(clock)
		if state.priority() <= last.priority() || state.priority() <= 1 {
			t.Errorf("the priority went from %d to %d", last.priority(), state.priority())
		}
		for range 2 {
			stored := lockStateOf(state.next(clock))
			if !stored.follows(last) || last.follows(stored) {
				t.Errorf("%+v does not follow %+v", stored, last)
			}
			last = stored
		}
	}
	for _, body := range []string{"", "{", `{"format":3,"epoch":9}`} {
		if lockStateOf([]byte(body)).follows(lockState{}) {
			t.Errorf("%q counts as a state", body)
		}
	}
}

func TestAmazonMQGetsNoStreams(t *testing.T) {
	for url, streams := range map[string]bool{
		"amqps://b-1.mq.us-east-1.amazonaws.com":           false,
		"amqps://B-1.MQ.eu-west-1.on.aws:5671":             false,
		"amqps://b-1.mq.us-east-1.on.aws?streams=TRUE":     true,
		"amqps://mq.example.com?streams=false":             false,
		"amqps://ec2-1.us-east-1.compute.amazonaws.com":    true,
		"amqps://b-1.mq.us-east-1.on.aws.example.com:5671": true,
	} {
		if b, err := Open(url); err != nil || b.streams != streams {
			t.Errorf("%s: %v, want streams=%v", url, err, streams)
		}
	}
}
