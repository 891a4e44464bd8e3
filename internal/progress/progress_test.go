package progress

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const testSize = 4096

var testMarker = []byte("a usual marker")

func finished(s Snapshot, offset int64) bool {
	_, listed := slices.BinarySearch(s.Unfinished, offset)
	return offset < s.Position || offset < s.Through && !listed
}

func roundTrip(t *testing.T, s Snapshot, size int) Snapshot {
	t.Helper()
	text := Metadata{Snapshot: s, TopicID: 7, Epoch: 3, Marker: testMarker}.Encode(size)
	if len(text) > size {
		t.Fatalf("%d bytes of metadata, with a limit of %d", len(text), size)
	}
	m, ok := Decode(text, s.Position, 7)
	if !ok || m.Epoch != 3 || !slices.Equal(m.Marker, testMarker) {
		t.Fatalf("cannot read back %q", text)
	}
	return m.Snapshot
}

// Owners take turns on a log, finish random messages, and hand over through
// encoded metadata. Each message must be handled exactly once.
func TestHandoverRepeatsAndLosesNothing(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 0))
		maxGap := []int64{1, 1, 3, 200}[r.IntN(4)]
		stuck := []float64{0, 0.001, 0.05, 0.5}[r.IntN(4)]
		log := make([]int64, 30_000)
		for i := 1; i < len(log); i++ {
			log[i] = log[i-1] + 1 + r.Int64N(maxGap)
		}

		handled := map[int64]bool{}
		var saved Snapshot
		for len(handled) < len(log) {
			l := NewLedger(saved)
			next, _ := slices.BinarySearch(log, saved.Position)
			var open []int64
			for range 1 + r.IntN(40) {
				for n := 0; next < len(log) && (n%512 != 0 || n < 4096 && l.HasRoom(512, SizeBeside(testMarker, testSize))); n, next = n+1, next+1 {
					if l.Read(log[next]) {
						open = append(open, log[next])
					}
				}
				open = slices.DeleteFunc(open, func(offset int64) bool {
					if float64(offset*2654435761%1000) < 1000*stuck && r.IntN(20) > 0 || r.IntN(3) == 0 {
						return false
					}
					if handled[offset] {
						t.Fatalf("seed %d: offset %d was handled twice", seed, offset)
					}
					handled[offset] = true
					l.Finish(offset)
					return true
				})
			}
			if l.Unfinished() != len(open) {
				t.Fatalf("seed %d: %d unfinished, want %d", seed, l.Unfinished(), len(open))
			}
			saved = roundTrip(t, l.Snapshot(), testSize)
			for _, offset := range log {
				if finished(saved, offset) != handled[offset] {
					t.Fatalf("seed %d: offset %d saved as finished=%v", seed, offset, !handled[offset])
				}
			}
		}
	}
}

func TestStuckMessageAtAnyDistanceStaysSmall(t *testing.T) {
	l := NewLedger(Snapshot{})
	l.Read(0)
	for offset := int64(1); offset < 1_000_000; offset++ {
		l.Read(offset)
		l.Finish(offset)
	}
	if !l.HasRoom(20_000, testSize) || cap(l.read) > 4096 {
		t.Errorf("no room, or %d slots, for one unfinished message", cap(l.read))
	}
	next := NewLedger(roundTrip(t, l.Snapshot(), testSize))
	if got := next.Unread(1_000_005); got != 6 {
		t.Errorf("Unread = %d, want 6", got)
	}
	if !next.Read(0) || next.Wanted() != 1_000_000 {
		t.Errorf("after the stuck message, Wanted = %d", next.Wanted())
	}
}

// The docs quote these capacities.
func TestCapacity(t *testing.T) {
	for _, c := range []struct{ every, atLeast int64 }{{1, 20_000}, {10, 4000}, {100, 2300}, {1000, 1700}} {
		l := NewLedger(Snapshot{})
		for offset := int64(0); offset%1024 != 0 || l.HasRoom(1024, testSize); offset++ {
			if l.Read(offset); offset%c.every != 0 {
				l.Finish(offset)
			}
		}
		if got := int64(l.Unfinished()); got < c.atLeast {
			t.Errorf("one in %d stuck: room for %d, want %d", c.every, got, c.atLeast)
		}
	}
}

func TestTooLongListIsCutFromTheTop(t *testing.T) {
	s := Snapshot{Position: 10, Through: 1_000_000}
	for offset := int64(10); offset < s.Through; offset += 37 {
		s.Unfinished = append(s.Unfinished, offset)
	}
	got := roundTrip(t, s, 500)
	if want := s.CutAt(got.Through); got.Through < 1000 || !slices.Equal(got.Unfinished, want.Unfinished) {
		t.Errorf("kept %d offsets through %d, want %d", len(got.Unfinished), got.Through, len(want.Unfinished))
	}
}

func TestDecodeIgnoresWhatIsNotOurs(t *testing.T) {
	text := Metadata{Snapshot: Snapshot{5, 90, []int64{5, 40, 41}}, TopicID: 7}.Encode(testSize)
	bad := []string{"", "kgo-6f1c", "weir2:" + text[len(prefix):], text + "AAAA"}
	for i := range text {
		bad = append(bad, text[:i])
	}
	for _, other := range bad {
		if _, ok := Decode(other, 5, 7); ok {
			t.Errorf("accepted %q", other)
		}
	}
	if _, ok := Decode(text, 6, 7); ok {
		t.Error("accepted the metadata of another offset")
	}
	if _, ok := Decode(text, 5, 8); ok {
		t.Error("accepted the metadata of another topicID of the log")
	}
}

// FuzzDecode goes in behind the checksum, which no mutation would get past.
func FuzzDecode(f *testing.F) {
	f.Add([]byte{5, 85, 1, 1, 0, 50, 1, 9, 0b111})
	f.Add([]byte{5, 0xff, 0xff, 0x7f, 1, 2, 9, 0, 0, 1, 0x44, 0x12})
	f.Fuzz(func(t *testing.T, b []byte) {
		Decode(string(b), 5, 7)
		m, ok := decodeFields(b, 5, 7)
		if !ok {
			return
		}
		last := m.Position - 1
		for _, offset := range m.Unfinished {
			if offset <= last || offset >= m.Through {
				t.Fatalf("offset %d is out of order or range in %+v", offset, m)
			}
			last = offset
		}
		if again := roundTrip(t, m.Snapshot, 1<<20); again.Through != m.Through || !slices.Equal(again.Unfinished, m.Unfinished) {
			t.Fatalf("%+v came back as %+v", m.Snapshot, again)
		}
	})
}
