package oncall

import (
	"archive/tar"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// CheckListingKeeps lists n dead letters 25 times, which is past a quorum queue's delivery limit.
func (s *Shop) CheckListingKeeps(n int64) {
	s.T.Helper()
	for i := range 25 {
		listing := JSON[dlq.Listing](s, "dlq", "list")
		testkit.Equal(s.T, fmt.Sprint("dead letters at listing ", i+1), listing.Count, n)
		s.Expect(0, "dlq show "+listing.Latest[i%len(listing.Latest)].ID) // which stops half way
	}
}

// CheckReplay replays n dead letters over 10 keys, and sees each handled once and in order.
func (s *Shop) CheckReplay(n int64) {
	s.T.Helper()
	s.Expect(0, "dlq replay", fmt.Sprint(n, " dead letters"), "Nothing was changed")
	testkit.Equal(s.T, "replayed", JSON[dlq.Result](s, "dlq", "replay", "--yes").Done, n)
	s.Expect(0, "dlq replay --yes", "replayed 0 dead letters")
	testkit.Wait(s.T, "the replayed messages", func() bool { return s.Record.Done() >= int(n) })
	s.AwaitDeadLetters(0)
	h := history.History{Published: map[string]int{}, Attempts: s.Record.Attempts()}
	for _, o := range Orders(int(n), 10, Order{}) {
		h.Published[o.Key]++
	}
	testkit.Must(s.T, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func deadLetters(s *Shop) {
	s.Expect(0, "dlq list", "0 dead letters", "check the names")
	s.Expect(1, "dlq replay", "check the names")
	s.Publish(Orders(100, 10, Order{Status: 422, TakeMS: 2})...)
	s.Member("one")
	s.Member("two")
	s.AwaitDeadLetters(100)
	s.CheckListingKeeps(100)
	s.Expect(0, "dlq list --key k3 --reason Permanent --since 1h --error REFUSED", "10 dead letters", "HTTP 422: refused")
	s.Expect(0, "dlq list --until 1h", "0 dead letters")
	testkit.Equal(s.T, "lines exported", strings.Count(s.Expect(0, "dlq export"), "\n"), 100)
	s.CheckReplay(100)

	s.Publish(Order{Key: "x", Status: 422}, Order{Key: "y", Status: 422})
	s.AwaitDeadLetters(2)
	s.Expect(0, "dlq purge --key y", "Nothing was changed")
	s.Expect(0, "dlq purge --key y --yes", "purged 1 dead letter")
	left := JSON[dlq.Listing](s, "dlq", "list").Latest
	testkit.Equal(s.T, "what is left", fmt.Sprint(len(left), " ", left[0].Key), "1 x")
	s.Expect(0, "dlq purge --yes "+left[0].ID[:8], "purged 1 dead letter")
	s.Expect(1, "dlq show "+left[0].ID, "replayed or purged")
}

const hostile = "=1+1<img src=x onerror=\"document.title='owned'\">\x1b[2J\u009b\u202e\nHEALTHY: fake"

func hostileText(s *Shop) {
	s.Publish(Order{Key: hostile, Status: 422, Note: hostile}, Order{Key: hostile + "2", Status: 500, Note: hostile}, Order{Key: "good"})
	s.Member("one", "--attempts", "1000")
	now := s.AwaitStatus("the stuck key", func(now *status.Status) bool { return len(now.Stuck) == 1 && countsDeadLetters(now, 1) })
	letter := JSON[dlq.Detail](s, "dlq", "show", JSON[dlq.Listing](s, "dlq", "list").Latest[0].ID)
	var order Order
	testkit.Must(s.T, json.Unmarshal([]byte(*letter.Body), &order))
	testkit.Equal(s.T, "the keys and the body, in JSON", [3]string{now.Stuck[0].Key, letter.Key, order.Note}, [3]string{spell.Bytes(hostile + "2"), spell.Bytes(hostile), hostile})

	for _, args := range []string{"status", "status --json", "skip", "dlq list", "dlq list --json", "dlq show " + letter.ID, "dlq export", "dlq export --format csv", "dlq replay"} {
		text := s.Expect(0, args, "img src=x")
		testkit.Equal(s.T, args+" can steer a terminal, or fake a line", strings.ContainsAny(text, "\x1b\u009b\u202e") || strings.Contains(text, "\nHEALTHY"), false)
	}
	rows, err := csv.NewReader(strings.NewReader(s.Expect(0, "dlq export --format csv"))).ReadAll()
	testkit.Must(s.T, err)
	testkit.Equal(s.T, "a cell is a formula", slices.ContainsFunc(rows[1], func(cell string) bool { return strings.HasPrefix(cell, "=") }), false)
}

func report(s *Shop) {
	const secret, private = "sk-9f8e7d6c5b4a", "Zebulon4111"
	s.Publish(Order{Key: "dead", Status: 422, Note: private}, Order{Key: "stuck", Status: 500, Note: private}, Order{Key: "good"})
	member := s.Member("one", "--attempts", "1000", "--header", "X-Api-Key: "+secret, "--admin-token", "token-"+secret)
	s.AwaitStatus("the stuck key", func(now *status.Status) bool { return len(now.Stuck) == 1 && countsDeadLetters(now, 1) })
	s.Expect(0, "doctor", "ok       connection")
	name := filepath.Join(s.T.TempDir(), "r.tar.gz")
	s.Weir(0, "report", "-o", name)

	file, err := os.Open(name)
	testkit.Must(s.T, err)
	defer func() { _ = file.Close() }()
	packed, err := gzip.NewReader(file)
	testkit.Must(s.T, err)
	files := map[string]string{}
	for archive := tar.NewReader(packed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		testkit.Must(s.T, err)
		files[path.Base(header.Name)] += readAll(s.T, archive)
	}
	for name, part := range map[string]string{
		"status.txt": "HTTP 500: refused ***", "status.json": `"verdict": "stuck"`, "doctor.txt": "connection", "dead-letters.json": "HTTP 422: refused ***",
		"events.log": "handler failed", "stacks.txt": "engine.(*watchdog).run", "settings.json": `"attempts": 1000`, "members.json": "default-one-",
	} {
		testkit.Contains(s.T, files[name], part)
	}
	all := strings.Join(slices.Collect(maps.Values(files)), "")
	for _, text := range []string{secret, private, "guest:guest"} {
		testkit.Equal(s.T, "the archive has "+strconv.Quote(text), strings.Contains(all, text), false)
	}
	testkit.Equal(s.T, "the log has the secret", member.Log.Has(secret), false)
}
