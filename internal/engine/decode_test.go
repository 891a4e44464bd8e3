package engine_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// An encodedTopic is a topic of encoded events, on which the keys that start with "bad" fail until the handler is mended.
type encodedTopic struct {
	*testing.T
	broker    *memory.Broker
	cfg       weir.Config
	decoder   *testkit.Decoder
	recorder  *history.Recorder
	published map[string]int
	mended    atomic.Bool
}

func onEncodedTopic(t *testing.T, test func(*encodedTopic)) {
	synctest.Test(t, func(t *testing.T) {
		s := &encodedTopic{T: t, recorder: history.NewRecorder(), published: map[string]int{}}
		s.broker, s.cfg = setup(t)
		s.useRegistry(testkit.RegistryUp)
		s.cfg.Load = func() float64 { return 0 }
		s.cfg.Handler = testkit.Record(s.recorder, func(_ context.Context, m *weir.Message) error {
			time.Sleep(time.Millisecond)
			if strings.HasPrefix(testkit.Parse(m.Value).Key, "bad") && !s.mended.Load() {
				return weir.Postpone(time.Minute)
			}
			return nil
		})
		test(s)
	})
}

// useRegistry gives the next member a Decoder that has fetched nothing.
func (s *encodedTopic) useRegistry(state testkit.RegistryState) {
	s.decoder = new(testkit.Decoder)
	s.decoder.Set(state)
	s.cfg.Decoder = s.decoder
}

func (s *encodedTopic) start() *testkit.Member { return testkit.Start(s, s.cfg) }

// publish sends n rounds of one event for each key.
func (s *encodedTopic) publish(schema byte, n int, keys ...string) {
	var msgs []broker.Message
	for range n {
		for _, key := range keys {
			msgs = append(msgs, testkit.EncodedEvent(schema, key, s.published[key]))
			s.published[key]++
		}
	}
	s.send(msgs...)
}

func (s *encodedTopic) send(msgs ...broker.Message) {
	testkit.Must(s, s.broker.Publish(s.Context(), "t", msgs))
}

func (s *encodedTopic) letters() []broker.Message { return s.broker.Messages(dlq) }

// checkAllRanInOrder judges the history, once a mended handler has had time for the rest.
func (s *encodedTopic) checkAllRanInOrder(m *testkit.Member) {
	s.Helper()
	s.mended.Store(true)
	pass(2 * time.Minute)
	h := history.History{Published: s.published, Attempts: s.recorder.Attempts()}
	testkit.Must(s, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	testkit.Equal(s, "left at the end", m.Sum(), weir.ClaimStats{})
	testkit.Equal(s, "failed attempts", m.Count(weir.OutcomeFailed), 0)
}

func (s *encodedTopic) status() status.Status {
	monitor := status.Open(status.Target{Broker: s.broker, Group: "g"})
	defer monitor.Close()
	seen, err := monitor.Look(s.Context())
	testkit.Must(s, err)
	return seen
}

func (s *encodedTopic) wantStuck(cause status.Cause, text string) {
	s.Helper()
	seen := s.status()
	testkit.Equal(s, "verdict", fmt.Sprint(seen.Verdict, " ", seen.Cause), fmt.Sprint(status.Stuck, " ", cause))
	testkit.Contains(s, seen.Summary, text)
}

func TestDecodingAddsNothingToTheSizeOfAMessage(t *testing.T) {
	if unsafe.Sizeof(broker.Message{}) > 208 || unsafe.Sizeof(sched.Arrival{}) > 64 {
		t.Errorf("a Message has %d bytes, and an Arrival %d", unsafe.Sizeof(broker.Message{}), unsafe.Sizeof(sched.Arrival{}))
	}
}

func TestFieldsFilterAndHandlerSeeJSONAndDeadLettersKeepTheBytes(t *testing.T) {
	const body = `{"order":"A-1","id":7}`
	sent := broker.Message{
		Key: testkit.Encoded(2, `"own"`), Value: testkit.Encoded(1, body),
		Properties: []broker.Header{{Name: broker.ContentType, Value: []byte("avro/binary")}},
	}
	for name, c := range map[string]struct {
		key  weir.Field
		raw  bool
		want string
	}{
		"the broker's key": {nil, false, fmt.Sprintf(`7 "own" "" %q application/json`, body)},
		"a field":          {weir.JSONField("order"), false, fmt.Sprintf(`7 "A-1" "own" %q application/json`, body)},
		"a raw body":       {weir.JSONField("order"), true, fmt.Sprintf(`7 "A-1" %q %q avro/binary`, sent.Key, sent.Value)},
	} {
		t.Run(name, func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.send(sent)
				s.cfg.Key, s.cfg.ID, s.cfg.RawBody, s.cfg.Attempts = c.key, weir.JSONField("id"), c.raw, 3
				s.cfg.Filter = func(m *weir.Message) (bool, error) { return string(m.Value) == body, nil }
				s.cfg.Handler = func(_ context.Context, m *weir.Message) error {
					contentType, _ := m.Property(broker.ContentType)
					testkit.Equal(s, "message", fmt.Sprintf("%s %q %q %q %s", m.ID, m.Key, m.BrokerKey, m.Value, contentType), c.want)
					clear(m.Value)
					clear(m.Key)
					clear(m.BrokerKey)
					clear(contentType)
					return errNoRule
				}
				m := s.start()
				pass(time.Minute)
				testkit.Equal(s, "attempts", m.Count(weir.OutcomeFailed), 3)
				testkit.Equal(s, "values decoded", s.decoder.Values(), 1)
				letter := s.letters()[0]
				show := func(m broker.Message) string { return fmt.Sprintf("%q %q %q", m.Key, m.Value, m.Properties[0].Value) }
				testkit.Equal(s, "dead letter", show(letter), show(sent))
			})
		})
	}
}

func TestAnHTTPHandlerGetsADecodedBodyAsJSON(t *testing.T) {
	got := make(chan string, 1)
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- fmt.Sprintf("%s %s %s", r.Header.Get("Content-Type"), r.Header.Get("Weir-Key"), body)
	}))
	defer service.Close()
	sent := testkit.EncodedEvent(1, "a", 0)
	sent.Headers = []broker.Header{{Name: "content-type", Value: []byte("application/avro")}}
	_, cfg := setup(t, sent)
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: service.URL, ContentType: "application/octet-stream"})
	testkit.Must(t, err)
	cfg.Handler, cfg.Decoder = h.Handle, new(testkit.Decoder)
	defer testkit.Start(t, cfg).Stop()
	testkit.Equal(t, "request", <-got, "application/json a "+string(testkit.Event("a", 0).Value))
}

func TestAKeyKeepsItsLaneWhenItsSchemaChanges(t *testing.T) {
	for name, c := range map[string]struct {
		keys []string
		want int
	}{
		"a string":          {[]string{`"a"`, `"a"`, `"a"`}, 1},
		"a record":          {[]string{`{"shop":1,"id":2}`, `{"id":2,"shop":1}`, `{"shop":1,"id":2,"zone":null}`}, 1},
		"different records": {[]string{`{"shop":1,"id":2}`, `{"shop":2,"id":1}`, `{"shop":1,"id":2,"zone":3}`}, 3},
	} {
		onEncodedTopic(t, func(s *encodedTopic) {
			for i, key := range c.keys {
				s.send(broker.Message{Key: testkit.Encoded(byte(1+i), key), Value: []byte("{}")})
			}
			s.cfg.Handler, s.cfg.DrainTimeout = testkit.Hang, time.Second
			m := s.start()
			pass(time.Second)
			testkit.Equal(s, name+", at once", m.Sum().Running, c.want)
		})
	}
}

func TestKeysThatWereParkedWithNoDecoderKeepTheirOrder(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.publish(1, 3, "bad")
		old := s.cfg
		old.Decoder = nil
		old.Handler = func(context.Context, *weir.Message) error { return weir.Postpone(time.Minute) }
		m := testkit.Start(s, old)
		pass(5 * time.Second)
		testkit.Equal(s, "parked", m.Sum().ParkedMessages, 3)
		m.Stop()
		s.publish(1, 3, "bad")
		s.mended.Store(true)
		s.checkAllRanInOrder(s.start())
	})
}

func TestDecodedBytesCountAgainstTheBuffer(t *testing.T) {
	const limit = 2_000_000
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.MaxBufferedBytes, s.cfg.Concurrency = limit, 2
		s.publish(1, 300, "a", "b", "c")
		s.publish(testkit.PaddedSchema, 300, "a", "b", "bad")
		m := s.start()
		most := 0
		watch := func() {
			for range 400 {
				pass(5 * time.Millisecond)
				most = max(most, m.Sum().BufferedBytes)
			}
		}
		watch()
		s.mended.Store(true)
		pass(58 * time.Second)
		watch()
		if most < limit/4 || most > limit+limit/4+2*testkit.Padding {
			s.Errorf("at most %d bytes were buffered", most)
		}
		s.checkAllRanInOrder(m)
	})
}

func TestARegistryThatIsAwayOnlyPostpones(t *testing.T) {
	for state, text := range map[testkit.RegistryState]string{testkit.RegistryDown: "connection refused", testkit.RegistryHangs: "has not answered"} {
		onEncodedTopic(t, func(s *encodedTopic) {
			testkit.Must(s, s.broker.Ensure(s.Context(), broker.Destination{Name: "u"}))
			s.cfg.Topics = []string{"t", "u"}
			s.publish(1, 5, "a", "b")
			m := s.start()
			pass(time.Second)
			s.decoder.Set(state)
			s.publish(2, 1, "a")
			s.publish(1, 2000, "a", "b")
			testkit.Must(s, s.broker.Publish(s.Context(), "u", []broker.Message{testkit.EncodedEvent(1, "other", 0)}))
			s.published["other"] = 1
			pass(15 * time.Second)
			s.wantStuck(status.CauseRegistry, text)
			pass(5 * time.Minute)

			testkit.Equal(s, "done, with the other topic's", s.recorder.Done(), 11)
			testkit.Equal(s, "dead letters", len(s.letters()), 0)
			testkit.Equal(s, "backlog", m.Sum().Backlog, 4001)
			testkit.Equal(s, "little is read ahead", m.Sum().Buffered <= 100, true)
			testkit.Equal(s, "the cause in Stats", errors.Is(m.Stats().Claims[0].DecodeError, weir.ErrDecoderUnavailable), true)
			testkit.Contains(s, m.Log.String(), "the schema registry is unavailable; messages wait")

			began := time.Now()
			m.Stop()
			testkit.Equal(s, "the stop is quick", time.Since(began) < time.Second, true)
			m = s.start()
			pass(time.Minute)
			s.decoder.Set(testkit.RegistryUp)
			s.checkAllRanInOrder(m)
			testkit.Contains(s, m.Log.String(), "messages no longer wait")
		})
	}
}

func TestParkedMessagesKeepTheirBytesAndWaitForTheRegistry(t *testing.T) {
	for state, cause := range map[testkit.RegistryState]status.Cause{
		testkit.RegistryDown: status.CauseRegistry, testkit.RegistryHangs: status.CauseRegistry, testkit.RegistryWrong: status.CauseUndecodable,
	} {
		onEncodedTopic(t, func(s *encodedTopic) {
			s.publish(1, 20, "bad1", "bad2", "a")
			s.publish(2, 20, "bad1", "bad2", "a")
			m := s.start()
			pass(5 * time.Second)
			testkit.Equal(s, "parked", m.Sum().ParkedMessages, 80)
			m.Stop()
			logs, err := s.broker.ParkingLogs(s.Context(), "g", "t")
			testkit.Must(s, err)
			records, err := logs[0].Read(s.Context(), 0)
			testkit.Must(s, err)
			first := testkit.EncodedEvent(1, "bad1", 0)
			hasOriginal := func(r broker.ParkingRecord) bool {
				return bytes.Contains(r.Data, first.Key) && bytes.Contains(r.Data, first.Value)
			}
			testkit.Equal(s, "the original bytes are parked", slices.ContainsFunc(records, hasOriginal), true)

			s.mended.Store(true)
			s.useRegistry(state)
			m = s.start()
			pass(3 * time.Minute)
			s.wantStuck(cause, "registry")
			testkit.Equal(s, "still parked", m.Sum().ParkedMessages, 80)
			s.decoder.Set(testkit.RegistryUp)
			s.publish(1, 5, "bad1", "bad2", "a")
			s.checkAllRanInOrder(m)
			testkit.Equal(s, "dead letters", len(s.letters()), 0)
		})
	}
}

func TestAMessageThatCannotBeDecodedIsADeadLetterThatSaysWhy(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		unknown := broker.Message{Key: testkit.Encoded(1, `"a"`), Value: testkit.Encoded(testkit.UnknownSchema, "{}")}
		misfit := broker.Message{Key: testkit.Encoded(1, `"bad"`), Value: []byte("\x00\x01zz")}
		s.send(slices.Repeat([]broker.Message{unknown}, 5)...)
		s.publish(1, 2, "a", "bad")
		s.send(misfit) // It follows its key into the parking log.
		s.publish(1, 2, "a", "bad")
		m := s.start()
		pass(time.Second)
		testkit.Equal(s, "dead letters of a", len(s.letters()), 5)
		s.checkAllRanInOrder(m)

		letters := s.letters()
		testkit.Equal(s, "dead letters", len(letters), 6)
		for i, want := range map[int]struct {
			broker.Message
			cause string
		}{0: {unknown, "cannot be decoded: the registry has no schema 99"}, 5: {misfit, "cannot be decoded: it does not fit schema 1"}} {
			l := &letters[i]
			got := fmt.Sprintf("%q %q %s %s", l.Key, l.Value, testkit.Header(l, "weir-reason"), testkit.Header(l, "weir-error"))
			testkit.Equal(s, "dead letter", got, fmt.Sprintf("%q %q invalid %s", want.Key, want.Value, want.cause))
		}
	})
}

func TestAMessageThatCannotBeDecodedHoldsItsKeyUnderHold(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.OnExhausted = weir.ExhaustedHold
		s.send(broker.Message{Key: testkit.Encoded(2, `"a"`), Value: []byte("\x00\x01zz")})
		s.publish(1, 3, "a", "b")
		m := s.start()
		pass(time.Minute)
		testkit.Equal(s, "done", s.recorder.Done(), 3)
		testkit.Equal(s, "parked", m.Sum().ParkedMessages, 4)
	})
}

func TestTheWrongRegistryHoldsTheTopic(t *testing.T) {
	for name, c := range map[string]struct {
		before, backlog int // messages from before the registry went wrong, and from before the member starts
		letters         int
	}{"a backlog": {0, 3000, 0}, "a quiet topic": {0, 0, 1}, "after successes": {100, 0, 1}} {
		t.Run(name, func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				s.cfg.MaxBufferedMessages = 1000
				s.publish(1, c.before, "a")
				s.publish(2, c.backlog, "a")
				if c.before == 0 {
					s.decoder.Set(testkit.RegistryWrong)
				}
				m := s.start()
				pass(time.Second)
				s.decoder.Set(testkit.RegistryWrong)
				s.send(broker.Message{Key: []byte("first"), Value: testkit.Encoded(testkit.UnknownSchema, "{}")})
				for i := range 20 {
					pass(7 * time.Second)
					s.publish(byte(2+i%3), 1, "a")
					s.send(broker.Message{Key: []byte("tombstone")})
				}
				testkit.Equal(s, "dead letters", len(s.letters()), c.letters)
				testkit.Equal(s, "the buffer is kept", m.Sum().Buffered <= 1000, true)
				s.wantStuck(status.CauseUndecodable, "the registry has no schema")
				testkit.Contains(s, m.Log.String(), "too many messages cannot be decoded")

				s.decoder.Set(testkit.RegistryUp)
				pass(time.Minute)
				attempts := slices.DeleteFunc(s.recorder.Attempts(), func(a history.Attempt) bool { return a.Key == "" })
				h := history.History{Published: s.published, Attempts: attempts}
				testkit.Must(s, h.NoLoss(), h.KeyOrder())
				testkit.Equal(s, "dead letters in the end", len(s.letters()), 1)
			})
		})
	}
}

func TestAHoldEndsAlthoughItsFirstMessageIsBadAndTheBufferIsFull(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.cfg.MaxBufferedMessages = 100
		s.useRegistry(testkit.RegistryWrong)
		s.send(broker.Message{Value: testkit.Encoded(testkit.UnknownSchema, "{}")})
		s.publish(1, 300, "a")
		m := s.start()
		pass(time.Minute)
		s.decoder.Set(testkit.RegistryUp)
		s.checkAllRanInOrder(m)
		testkit.Equal(s, "dead letters", len(s.letters()), 1)
	})
}

func TestATopicOfPlainMessagesIsNotHeldByAFewThatLookEncoded(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		s.send(slices.Repeat([]broker.Message{{Value: testkit.Encoded(testkit.UnknownSchema, "")}}, 3)...)
		msgs, published := testkit.Events(3, 10)
		s.published = published
		s.send(msgs...)
		s.checkAllRanInOrder(s.start())
		testkit.Equal(s, "dead letters", len(s.letters()), 3)
	})
}

// A changedBroker is a memory broker whose claims open lets a test change.
type changedBroker struct {
	*memory.Broker
	open func(broker.Sink, broker.ClaimInfo, broker.Source) broker.Claim
}

func (b changedBroker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	return b.Broker.Consume(ctx, sub, changedSink{sink, b})
}

type changedSink struct {
	broker.Sink
	broker changedBroker
}

func (s changedSink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	return s.broker.open(s.Sink, info, source)
}

func TestMessagesThatWaitForTheRegistryAreHandedBackBeforeTheAckTimeout(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		const ackTimeout = 5 * time.Minute
		claims := make(chan broker.Claim, 1)
		s.cfg.Broker = changedBroker{s.broker, func(sink broker.Sink, info broker.ClaimInfo, source broker.Source) broker.Claim {
			info.AckTimeout = ackTimeout
			c := sink.Open(info, source)
			claims <- c
			return c
		}}
		s.useRegistry(testkit.RegistryHangs)
		s.publish(1, 3, "a")
		s.start()
		select {
		case <-(<-claims).Ended():
		case <-time.After(ackTimeout):
			s.Error("the claim was not handed back")
		}
	})
}

// A replayingSource delivers some replays when it is asked for them. Their receipts are negative.
type replayingSource struct {
	broker.Source
	claim   chan broker.Claim
	replays []broker.Message
}

func (r *replayingSource) AwaitReplays(context.Context) { (<-r.claim).DeliverReplays(r.replays) }

func (r *replayingSource) Settle(receipts []int64) {
	r.Source.Settle(slices.DeleteFunc(slices.Clone(receipts), func(receipt int64) bool { return receipt < 0 }))
}

func TestAReplayThatWaitsForItsSchemaStillRunsFirst(t *testing.T) {
	onEncodedTopic(t, func(s *encodedTopic) {
		replay := testkit.EncodedEvent(2, "a", 0)
		replay.Topic, replay.Receipt = "t", -1
		s.published["a"] = 1
		s.publish(1, 3, "a")
		_, _, err := s.decoder.Decode(s.Context(), new(testkit.EncodedEvent(1, "a", 0)))
		testkit.Must(s, err)
		s.decoder.Set(testkit.RegistryDown)
		s.cfg.Broker = changedBroker{s.broker, func(sink broker.Sink, info broker.ClaimInfo, source broker.Source) broker.Claim {
			replaying := &replayingSource{source, make(chan broker.Claim, 1), []broker.Message{replay}}
			c := sink.Open(info, replaying)
			replaying.claim <- c
			return c
		}}
		m := s.start()
		pass(time.Minute)
		testkit.Equal(s, "done before the replay", s.recorder.Done(), 0)
		s.decoder.Set(testkit.RegistryUp)
		s.checkAllRanInOrder(m)
	})
}

// Members come and go with empty caches, while the registry fails, schemas change, keys are parked and a filter drops some.
func TestPromisesHoldUnderRandomRegistryFaults(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onEncodedTopic(t, func(s *encodedTopic) {
				r := rand.New(rand.NewPCG(seed, 2))
				s.cfg.MaxBufferedMessages = 5 + r.IntN(200)
				s.cfg.MaxBufferedBytes = 100_000 << r.IntN(5)
				s.cfg.Filter = func(m *weir.Message) (bool, error) {
					time.Sleep(time.Duration(seed%2) * 100 * time.Microsecond) // so that several goroutines screen
					return string(m.Key) != "dropped", nil
				}
				m := s.start()
				for range 25 {
					schema := []byte{1, 2, 3, testkit.PaddedSchema}[r.IntN(4)]
					s.publish(schema, 1+r.IntN(10), "a", "dropped", "b", "bad1", "bad2")
					pass(time.Duration(r.IntN(15_000)) * time.Millisecond)
					switch state := testkit.RegistryState(r.IntN(int(testkit.RegistryWrong))); r.IntN(4) {
					case 0:
						m.Stop()
						s.useRegistry(state)
						m = s.start()
					case 1:
						s.mended.Store(r.IntN(2) == 0)
					default:
						s.decoder.Set(state)
					}
				}
				s.decoder.Set(testkit.RegistryUp)
				delete(s.published, "dropped")
				s.checkAllRanInOrder(m)
				testkit.Equal(s, "dead letters", len(s.letters()), 0)
			})
		})
	}
}
