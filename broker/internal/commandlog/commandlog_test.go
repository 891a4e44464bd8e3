package commandlog

import (
	"fmt"
	"testing"
)

func TestASnapshotRepeatsNothingAndStandsAlone(t *testing.T) {
	var reader, late Log
	read := func(l *Log, record []byte) string {
		fresh, whole := l.Read("foreign", record)
		var bodies []string
		for _, n := range fresh {
			bodies = append(bodies, string(n.Body))
		}
		return fmt.Sprintf("%q %v", bodies, whole)
	}
	expect := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	expect(read(&reader, new(Log).Record([]byte("a"))), `["a"] true`)
	stale := reader.Record([]byte("c"))
	expect(read(&reader, new(Log).Record([]byte("b"))), `["b"] false`)
	expect(read(&reader, stale), `["c"] false`)
	all := reader.Record()
	expect(read(&reader, all), `[] true`)
	expect(read(&late, all), `["a" "b" "c"] true`)
	expect(read(&late, []byte("{")), `[""] false`)
}

func TestASnapshotKeepsOnlyTheLatestRepairs(t *testing.T) {
	var sender, reader Log
	for seq := range keptRepairs + 2 {
		sender.Read("", sender.Record(fmt.Appendf(nil, `{"repair":{"body":"eA=="},"seq":%d}`, seq)))
	}
	notes, _ := reader.Read("", sender.Record())
	got := fmt.Sprintf("%d %s %s", len(notes), notes[1].Body, notes[2].Body)
	if want := `18 {"seq":1} {"repair":{"body":"eA=="},"seq":2}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
