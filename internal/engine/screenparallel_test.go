package engine_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// A slowDecoder takes up to a time for each message, and records how many calls have overlapped.
type slowDecoder struct {
	weir.Decoder
	longest time.Duration

	mu            sync.Mutex
	random        *rand.Rand
	running, most int
}

// slowDown gives the next member a slowDecoder, and the process four cores.
func (s *encodedTopic) slowDown(longest time.Duration) *slowDecoder {
	before := runtime.GOMAXPROCS(4)
	s.Cleanup(func() { runtime.GOMAXPROCS(before) })
	d := &slowDecoder{Decoder: s.decoder, longest: longest, random: rand.New(rand.NewPCG(1, 2))}
	s.cfg.Decoder = d
	return d
}

func (d *slowDecoder) Decode(ctx context.Context, m *weir.Message) (key, value []byte, err error) {
	d.mu.Lock()
	d.running++
	d.most = max(d.most, d.running)
	takes := time.Duration(d.random.Int64N(int64(d.longest)))
	d.mu.Unlock()
	time.Sleep(takes)
	d.mu.Lock()
	d.running--
	d.mu.Unlock()
	return d.Decoder.Decode(ctx, m)
}

func (d *slowDecoder) mostAtOnce() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.most
}

func TestOnePartitionIsDecodedOnSeveralCoresIfThatPays(t *testing.T) {
	for longest, want := range map[time.Duration]int{100 * time.Nanosecond: 1, 50 * time.Microsecond: 4} {
		onEncodedTopic(t, func(s *encodedTopic) {
			d := s.slowDown(longest)
			s.cfg.Filter = dropKey("dropped")
			s.publish(1, 500, "a", "b", "dropped", "c")
			delete(s.published, "dropped")
			s.checkAllRanInOrder(s.start())
			testkit.Equal(s, "calls at once", d.mostAtOnce(), want)
			testkit.Equal(s, "values decoded", s.decoder.Values(), 2000)
		})
	}
}

func TestDecodingOnSeveralCoresKeepsOrderPastBadMessagesAndNewSchemas(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.slowDown(50 * time.Microsecond)
		for i := range 40 {
			s.publish(byte(1+i/4), 1+i, "a", "b")
			s.send(broker.Message{Key: testkit.Encoded(1, `"a"`), Value: []byte("\x00\x01zz")})
		}
		s.checkAllRanInOrder(s.start())
		testkit.Equal(s, "dead letters", len(s.letters()), 40)
	})
}

func TestDecodingOnSeveralCoresKeepsToTheBuffer(t *testing.T) {
	const limit = 1_000_000
	onEncodedTopic(t, func(s *encodedTopic) {
		s.slowDown(time.Millisecond)
		s.cfg.MaxBufferedBytes, s.cfg.Concurrency = limit, 1
		s.publish(1, 500, "a")
		s.publish(testkit.PaddedSchema, 500, "a")
		m := s.start()
		most := 0
		for range 1500 {
			pass(time.Millisecond)
			most = max(most, m.Sum().BufferedBytes)
		}
		if most < limit/4 || most > limit+limit/4+5*testkit.Padding {
			s.Errorf("at most %d bytes were buffered", most)
		}
		s.checkAllRanInOrder(m)
		testkit.Equal(s, "values decoded", s.decoder.Values(), 1000)
	})
}

// The flood is small at the broker, and fills the buffer only once it is decoded.
func TestAKeyWhoseDecodedMessagesFillTheBufferHoldsUpNoOther(t *testing.T) {
	for name, ailment := range map[string]weir.Handler{"it fails": fail, "it is slow": takes(time.Second)} {
		t.Run(name, func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.cfg.MaxBufferedBytes, s.cfg.Attempts = 2_000_000, 1000
				var others testkit.Inbox
				s.cfg.Handler = func(ctx context.Context, m *weir.Message) error {
					if strings.HasPrefix(string(m.Key), "bad") {
						return ailment(ctx, m)
					}
					return others.Handle(ctx, m)
				}
				for range 20 {
					s.publish(testkit.PaddedSchema, 100, "bad")
					s.publish(1, 1, "a")
				}
				s.start()
				pass(30 * time.Second)
				testkit.Equal(s, "messages of the other key", len(others.Messages()), 20)
			})
		})
	}
}
