package kafka_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member/feed"
	"github.com/weir/weir/internal/verify/testkit"
)

// A following is a call of Follow in the background. Each note's body begins with a number and a space.
type following struct {
	numbers testkit.Buffer
	ended   chan struct{}
	err     error
}

// follow returns once the reader is current. That calls onNote, unless it is nil, after it has recorded a note.
func follow(t *testing.T, control broker.Control, kind broker.Feed, onNote func()) *following {
	f := &following{ended: make(chan struct{})}
	current := make(chan struct{})
	go func() {
		defer close(f.ended)
		f.err = control.Follow(t.Context(), kind, 0, feed.Reader{OnCurrent: func() { close(current) }, OnNote: func(n broker.Note) {
			number, _, _ := strings.Cut(string(n.Body), " ")
			_, _ = f.numbers.Write([]byte(number + " "))
			if onNote != nil {
				onNote()
			}
		}})
	}()
	t.Cleanup(func() { <-f.ended })
	select {
	case <-current:
	case <-f.ended:
		t.Fatal(f.err)
	}
	return f
}

func (f *following) await(t *testing.T, numbers string) {
	t.Helper()
	testkit.Wait(t, "the notes "+numbers, func() bool { return f.numbers.String() == numbers })
}

func (f *following) hasEnded() bool {
	select {
	case <-f.ended:
		return true
	default:
		return false
	}
}

func openControl(t *testing.T, b broker.Controller) broker.Control {
	control := b.Control("g", "member")
	t.Cleanup(control.Close)
	return control
}

func post(t *testing.T, control broker.Control, kind broker.Feed, number, size int) {
	t.Helper()
	testkit.Must(t, control.Post(t.Context(), kind, broker.Note{Body: []byte(strconv.Itoa(number) + " " + strings.Repeat("x", size))}))
}

func TestFeedsStayWholeWhileTheirLeadersMove(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(2))
	control := openControl(t, b)
	feeds := []struct {
		kind      broker.Feed
		topic     string
		partition int32
		reader    *following
		posted    string
	}{
		{kind: broker.Commands, topic: "g.weir.commands"},
		{kind: broker.Heartbeats, topic: "g.weir.heartbeats"},
		{kind: broker.Summaries, topic: "g.weir.heartbeats", partition: 1},
	}
	for i := range feeds {
		feeds[i].reader = follow(t, control, feeds[i].kind, nil)
	}

	random := rand.New(rand.NewPCG(1, 2))
	for n := range 60 {
		f := &feeds[random.IntN(len(feeds))]
		if random.IntN(8) == 0 {
			testkit.Must(t, server.MoveTopicPartition(f.topic, f.partition, random.Int32N(2)))
		}
		post(t, control, f.kind, n, random.IntN(broker.MaxNote/2)) // half are larger than a fetch
		f.posted += strconv.Itoa(n) + " "
	}
	for _, f := range feeds {
		f.reader.await(t, f.posted)
		testkit.Equal(t, "the reader has ended", f.reader.hasEnded(), false)
	}
}

// A command to repair a key may wait for the schema registry.
func TestABusyReaderHoldsUpNoOtherFeed(t *testing.T) {
	t.Parallel()
	_, b := start(t, kfake.NumBrokers(1))
	control := openControl(t, b)
	busy, release := context.WithCancel(t.Context())
	defer release()
	commands := follow(t, control, broker.Commands, func() { <-busy.Done() })
	summaries := follow(t, control, broker.Summaries, nil)

	post(t, control, broker.Commands, 1, 0)
	commands.await(t, "1 ")
	post(t, control, broker.Commands, 2, 0)
	post(t, control, broker.Summaries, 3, 0)
	summaries.await(t, "3 ")
	release()
	commands.await(t, "1 2 ")
}

func TestADeletedFeedEndsOnlyItsOwnReader(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(1))
	control := openControl(t, b)
	commands := follow(t, control, broker.Commands, nil)
	summaries := follow(t, control, broker.Summaries, nil)

	_, err := kadm.NewClient(newClient(t, server)).DeleteTopic(t.Context(), "g.weir.commands")
	testkit.Must(t, err)
	post(t, control, broker.Summaries, 1, 0)
	testkit.Wait(t, "the reader of the commands to end", commands.hasEnded)
	testkit.Contains(t, commands.err.Error(), "g.weir.commands", "UNKNOWN_TOPIC")

	commands = follow(t, control, broker.Commands, nil)
	post(t, control, broker.Commands, 2, 0)
	post(t, control, broker.Summaries, 3, 0)
	commands.await(t, "2 ")
	summaries.await(t, "1 3 ")
}
