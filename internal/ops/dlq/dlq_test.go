package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

func TestSortingThroughFilesChangesNoMessage(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	some := func() []byte { return [][]byte{nil, {}, []byte("x")}[r.IntN(3)] }
	s := &externalSort{maxBytes: 20_000}
	defer s.close()
	var want []broker.Message
	for i, offset := range r.Perm(500) {
		m := broker.Message{Offset: int64(offset), Receipt: int64(i), BrokerKey: some(), Value: some(), Headers: []broker.Header{{Name: "h", Value: some()}}}
		want = append(want, m)
		if err := s.add(&replayItem{Message: m.Clone()}); err != nil {
			t.Fatal(err)
		}
	}
	slices.SortFunc(want, func(a, b broker.Message) int { return int(a.Offset - b.Offset) })
	var got []broker.Message
	for p, err := range s.sorted() {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, p.Message)
	}
	if len(s.files) < 10 || !reflect.DeepEqual(got, want) {
		t.Errorf("through %d files, the messages have changed", len(s.files))
	}
}

// A fakeStore is a DeadLetterStore of a log, whose letters are KEY@OFFSET, of group "g" unless /GROUP follows. =BODY or +HEADER may come last.
type fakeStore struct {
	letters []string
	log     []string
	last    broker.Message // that was replayed
}

func (s *fakeStore) CountDeadLetters(context.Context, string) (int64, error) {
	return int64(len(s.letters)), nil
}
func (s *fakeStore) Close() error { return nil }

func (s *fakeStore) ReadDeadLetters(_ context.Context, _ string, each func(*broker.Message) error) error {
	for i, letter := range s.letters {
		letter, body, _ := strings.Cut(letter, "=")
		letter, header, _ := strings.Cut(letter, "+")
		name, group, _ := strings.Cut(letter+"/g", "/")
		key, offset, _ := strings.Cut(name, "@")
		m := broker.Message{Key: []byte(key), Value: []byte(body), Receipt: int64(i), Headers: []broker.Header{{Name: "theirs", Value: []byte(header)}}}
		for header, value := range map[string]string{
			broker.HeaderFormat: "1", broker.HeaderGroup: group[:1], broker.HeaderTopic: "t", broker.HeaderPartition: "0", broker.HeaderOffset: offset, broker.HeaderID: name,
			broker.HeaderError: fmt.Sprintf("HTTP 500: %s has no item %s\nat line 3", key, offset), broker.HeaderFailedAt: time.Unix(int64(i), 0).Format(time.RFC3339),
		} {
			m.Headers = append(m.Headers, broker.Header{Name: header, Value: []byte(value)})
		}
		if err := each(&m); err != nil {
			return err
		}
	}
	return nil
}

func (s *fakeStore) TakeDeadLetters(ctx context.Context, name string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	return s, s.ReadDeadLetters(ctx, name, each)
}

func (s *fakeStore) Replay(_ context.Context, _, _ string, msgs []broker.Message) (int, error) {
	for _, m := range msgs {
		s.log = append(s.log, "replay "+m.ID)
		s.last = m
	}
	return len(msgs), nil
}

func (s *fakeStore) Purge(_ context.Context, receipts []int64) error {
	for _, i := range receipts {
		s.log = append(s.log, "purge "+s.letters[i])
	}
	return nil
}

func (s *fakeStore) client() *Client {
	return &Client{store: s, isLog: true, group: "g", topics: []broker.Topic{{Name: "t", DeadLetter: "d"}}}
}

func TestReplayGoesByTheSourceAndSendsDuplicatesOnce(t *testing.T) {
	s := &fakeStore{letters: []string{"ann@7", "bob@5", "ann@2", "ann@3/other", "ann@7"}}
	r, err := s.client().Replay(t.Context(), Filter{Key: new("ann")}, func(Listing) {})
	if got := fmt.Sprint(s.log, r.Done, r.Duplicates, err); got != "[purge ann@7 replay ann@2 replay ann@7] 3 1 <nil>" {
		t.Error(got)
	}
}

func TestLettersThatOnlyShareAnIDAreAllReplayed(t *testing.T) {
	s := &fakeStore{letters: []string{"ann@7=paid", "ann@7=paid", "ann@7=shipped", "ann@7+urgent=shipped"}}
	r, err := s.client().Replay(t.Context(), Filter{}, func(Listing) {})
	if got := fmt.Sprint(s.log, r.Done, r.Duplicates, err); got != "[purge ann@7=paid replay ann@7 replay ann@7 replay ann@7] 4 1 <nil>" {
		t.Error(got)
	}
}

func TestListGroupsAndFilters(t *testing.T) {
	s := &fakeStore{}
	for i := range 100 {
		s.letters = append(s.letters, fmt.Sprint([]string{"ann", "bob"}[i%2], "@", i))
	}
	l, err := s.client().List(t.Context(), Filter{Error: "NO ITEM #", Since: time.Unix(10, 0), Until: time.Unix(89, 0)}, ListOptions{Latest: 3})
	got := fmt.Sprintln(len(l.Errors), l.Errors[0].Count, l.Errors[0].Pattern, l.Latest[0].Offset, l.Latest[2].Offset, l.Coverage, err)
	if got != "1 80 HTTP 500: # has no item # 89 87 {100 100 true} <nil>\n" {
		t.Error(got)
	}
}

func TestSpringsLettersStayWithTheirGroup(t *testing.T) {
	client := &Client{isLog: true, group: "g", topics: []broker.Topic{{Name: "t", DeadLetter: "dlt"}, {Name: "u", DeadLetter: "dlt"}}}
	for group, want := range map[string]bool{"g": true, "g-retry-1000": true, "other": false} {
		l := parseLetter(&broker.Message{Headers: []broker.Header{
			{Name: "kafka_dlt-original-topic", Value: []byte("u")}, {Name: "kafka_dlt-original-consumer-group", Value: []byte(group)},
			{Name: "kafka_dlt-exception-message", Value: []byte("declined")},
		}})
		if client.owns(&l, "dlt") != want || l.Topic != "u" || l.Error != "declined" {
			t.Errorf("group %s: %+v", group, l)
		}
	}
}

func TestALetterWithNoTopicGetsTheOnlyOneThatFits(t *testing.T) {
	client := &Client{topics: []broker.Topic{{Name: "t", DeadLetter: "shared"}, {Name: "u", DeadLetter: "shared"}, {Name: "v", DeadLetter: "own"}}}
	for destination, want := range map[string]string{"shared": "", "own": "v"} {
		var l Letter
		client.inferTopic(&l, destination)
		if l.Topic != want {
			t.Errorf("in %s: got topic %q, want %q", destination, l.Topic, want)
		}
	}
}

func TestACorrectedBodyIsForOneLetter(t *testing.T) {
	s := &fakeStore{letters: []string{"ann@1=bad", "ann@2=bad", "bob@3=bad"}}
	_, err := s.client().ReplayCorrected(t.Context(), Filter{Key: new("ann")}, []byte("good"), func(Listing) {})
	if !errors.Is(err, errSeveralToCorrect) || len(s.log) > 0 {
		t.Errorf("for two letters: %v, and the error %v", s.log, err)
	}
	if _, err := s.client().ReplayCorrected(t.Context(), Filter{Key: new("bob")}, []byte("good"), func(Listing) {}); err != nil {
		t.Fatal(err)
	}
	edited, _ := s.last.Header(broker.HeaderEdited)
	if got := fmt.Sprintf("%v %s %s", s.log, s.last.Value, edited); got != "[replay bob@3] good true" {
		t.Error(got)
	}
}

func TestARepeatedLetterCountsOnceAndGoesWithItsID(t *testing.T) {
	s := &fakeStore{letters: []string{"ann@7=paid", "ann@7=shipped", "bob@8", "ann@7=paid"}}
	l, err := s.client().List(t.Context(), Filter{}, ListOptions{Latest: 9})
	if got := fmt.Sprint(l.Count, l.Repeats, l.Errors[0].Count, len(l.Latest), l.LastFailure.Unix(), err); got != "3 1 3 3 3 <nil>" {
		t.Fatal(got)
	}
	id := l.Latest[2].ID
	if _, err := s.client().Show(t.Context(), id[:6]); err != nil {
		t.Error(err)
	}
	r, err := s.client().ReplayCorrected(t.Context(), Filter{IDs: []string{id}}, []byte("good"), func(Listing) {})
	if got := fmt.Sprint(s.log, r.Count, r.Done, err); got != "[purge ann@7=paid replay ann@7] 1 2 <nil>" {
		t.Error(got)
	}
}

func TestPagesHaveEachLetterOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		letters := make([]Letter, r.IntN(40))
		for i := range letters {
			letters[i] = Letter{ID: fmt.Sprintf("%012x", r.Uint32()), FailedAt: time.Unix(r.Int64N(5), 0)}
		}
		size := 1 + r.IntN(8)
		var paged []Letter
		for after, isFirst := "", true; isFirst || after != ""; isFirst = false {
			p, err := newPage(size, after)
			if err != nil {
				t.Fatal(err)
			}
			for _, i := range r.Perm(len(letters)) {
				p.add(&letters[i])
			}
			var some []Letter
			some, after = p.finish()
			paged = append(paged, some...)
		}
		slices.SortFunc(letters, func(x, y Letter) int { return positionOf(&x).compare(positionOf(&y)) })
		if !slices.EqualFunc(paged, letters, func(x, y Letter) bool { return x.ID == y.ID }) {
			t.Fatalf("pages of %d have %d of %d letters, or another order", size, len(paged), len(letters))
		}
	}
	if _, err := newPage(1, "2"); err == nil {
		t.Error("a page's number was taken for a place")
	}
}

func TestAListedKeyPicksItsLetters(t *testing.T) {
	long := strings.Repeat("长", 300)
	keys := []string{"Ann", "\x80", "\xc8", " ann", "(none)", "", "base64:gA", long + "a", long + "b"}
	s := &fakeStore{}
	for i, key := range keys {
		s.letters = append(s.letters, fmt.Sprint(key, "@", i))
	}
	all, _ := s.client().List(t.Context(), Filter{}, ListOptions{Latest: 99})
	for _, letter := range all.Latest {
		l, err := s.client().List(t.Context(), Filter{Key: &letter.Key}, ListOptions{Latest: 1})
		if err != nil || l.Count != 1 || l.Latest[0].ID != letter.ID {
			t.Errorf("%q picks %d letters: %v", letter.Key, l.Count, err)
		}
		d, _ := s.client().Show(t.Context(), letter.ID)
		if exported := cmp.Or(string(d.KeyBase64), d.Key); exported != keys[letter.Offset] {
			t.Errorf("%q is exported as %q", keys[letter.Offset], exported)
		}
	}
	if l, _ := s.client().List(t.Context(), Filter{KeyPart: "AN"}, ListOptions{}); l.Count != 2 || len(all.Latest) != len(keys) {
		t.Errorf("%d of %d keys have AN", l.Count, len(all.Latest))
	}
	if _, err := s.client().Purge(t.Context(), Filter{Key: new("base64:!")}, func(Listing) {}); err == nil || len(s.log) > 0 {
		t.Errorf("a key that cannot be read has purged %v", s.log)
	}
}

func TestHeadersAreLabelled(t *testing.T) {
	for value, want := range map[string]string{"blue": "blue", "": "(none)", "\xff1": "base64:/zE=", "\n": "base64:Cg==", "Oops\n\tat a.B": "Oops\n\tat a.B"} {
		if got := FieldsOf([]broker.Header{{Value: []byte(value)}})[0].Shown; got != want {
			t.Errorf("%q is shown as %q", value, got)
		}
	}
}

func TestRepeatsBeyondTheLimitAreCountedAsLetters(t *testing.T) {
	b := newListBuilder(page{})
	b.maxCompared = 2
	for _, id := range []string{"a", "a", "b", "b"} {
		b.add(&Letter{MessageID: id, fromWeir: true, stored: &broker.Message{}})
	}
	if l := b.listing(Coverage{}); l.Count != 3 || l.Letters() != 4 {
		t.Errorf("%d messages in %d letters", l.Count, l.Letters())
	}
}
