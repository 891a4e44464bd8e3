package oncall

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/verify/testkit"
)

// heldOrders returns three orders for each key, of which the second fails for good with the key's note.
func heldOrders(notes map[string]string) (orders []Order) {
	for key, note := range notes {
		orders = append(orders, Order{Key: key}, Order{Key: key, Seq: 1, Status: 422, Note: note}, Order{Key: key, Seq: 2})
	}
	return orders
}

// awaitParked waits until so many keys wait, all parked with two messages.
func (s *Shop) awaitParked(n int64) (l keys.Listing) {
	s.T.Helper()
	testkit.Wait(s.T, fmt.Sprint(n, " parked keys"), func() bool {
		l = JSON[keys.Listing](s, "keys", "list")
		return l.Count == n && l.Parked == n && l.Messages == 2*n
	})
	return l
}

func (s *Shop) awaitDone(n int) {
	s.T.Helper()
	testkit.Wait(s.T, fmt.Sprint(n, " orders to be done"), func() bool { return s.Record.Done() == n })
}

// doneOf returns the numbers of a key's orders that have succeeded, in that order.
func (s *Shop) doneOf(key string) string {
	var seqs []int
	for _, a := range s.Record.Attempts() {
		if a.Key == key {
			seqs = append(seqs, a.Seq)
		}
	}
	return fmt.Sprint(seqs)
}

func bodyFile(t *testing.T, o Order) string {
	body, err := json.Marshal(o)
	path := filepath.Join(t.TempDir(), "order.json")
	testkit.Must(t, err, os.WriteFile(path, body, 0o600))
	return path
}

func waitingKeys(s *Shop) {
	t := s.T
	s.Publish(heldOrders(map[string]string{"cart": "the amount", "letter": "the coupon", "a": "the country", "b": "the country"})...)
	first := s.Member("one", "--on-exhausted", "hold")
	s.awaitParked(4)
	first.Stop(t)
	s.Expect(0, "keys show cart", "HTTP 422", "parked at the broker", `"seq":1`, `"seq":2`)
	s.Expect(1, "keys retry cart --yes", "no running member")

	s.Member("two", "--on-exhausted", "hold")
	corrected := bodyFile(t, Order{Key: "cart", Seq: 1})
	// The new member first has to get its claims, and tries each held message once.
	testkit.Wait(t, "the correction to be taken", func() bool {
		_, _, code := s.try("keys", "retry", "cart", "--body", corrected, "--yes")
		return code == 0
	})
	s.awaitDone(4 + 2)

	s.Expect(0, "pause")
	s.Expect(0, "keys dead-letter letter --yes", "1 message of 1 key")
	var letters dlq.Listing
	testkit.Wait(t, "the dead letter", func() bool {
		letters = JSON[dlq.Listing](s, "dlq", "list")
		return letters.Count == 1
	})
	s.Expect(0, "dlq replay --yes "+letters.Latest[0].ID+" --body "+bodyFile(t, Order{Key: "letter", Seq: 1}), "replayed 1")
	s.Expect(0, "resume")
	s.awaitDone(4 + 2 + 2)
	testkit.Equal(t, "the orders of the two keys", s.doneOf("cart")+" "+s.doneOf("letter"), "[0 1 2] [0 1 2]")

	s.Expect(0, "keys dead-letter --error country --all --yes", "4 messages of 2 keys")
	s.AwaitDeadLetters(4)
	s.awaitParked(0)
}

func keysInTheDashboard(s *Shop) {
	t := s.T
	s.Publish(heldOrders(map[string]string{"cart": "the amount", "<img src=x>": hostile, "a": "the country", "b": "the country"})...)
	token := testkit.Name()
	page := s.Member("one", "--on-exhausted", "hold", "--admin-token", token).Await(t, `link="?(http[^"\s]+)`)
	s.awaitParked(4)
	b := Browse(t, page+"?token="+token)
	b.See("#waiting-found", "4 keys with 8 messages")
	b.See("#waiting", "<img src=x>")
	b.Shoot("keys")
	b.checkLateFailureIsIgnored("searchKeys()", "#waiting-found", "4 keys")
	b.checkLateAnswerLeavesDialog("repair('dead-letter-all', {})", "#pause", "Pause")

	b.typeOver("#waiting-key", "R"+kb.Enter) // as in cart, and in src
	b.See("#waiting-found", "2 keys with 4 messages")
	b.See("#waiting-hint", "by error or tenant")
	testkit.Equal(t, "repairs for a part of several keys", b.count("#retry-keys:enabled, #give-up-keys:enabled"), 0)
	b.Shoot("key-part")
	b.typeOver("#waiting-key", "CAR"+kb.Enter)
	b.press("#retry-keys")
	b.See("#question", "Retry key cart?")
	b.do(chromedp.KeyEvent(kb.Escape))
	b.typeOver("#waiting-key", "car"+kb.Tab+"w") // which picks "whole key"
	b.See("#waiting", "No key matches, out of 4")
	b.typeOver("#waiting-key", kb.Backspace+kb.Enter)

	b.press("#waiting button[aria-label^='Open key cart']")
	b.See("#waiter-messages", `"seq":2`)
	testkit.Contains(t, b.Eval("document.querySelector('#correction').value"), `"status":422`)
	b.Shoot("key")
	b.typeOver("#correction", `{"key":"cart","seq":1}`)
	b.press("#waiter-retry")
	b.See("#consequence", "Its body is replaced")
	testkit.Equal(t, "done before the yes", s.Record.Done(), 4)
	b.pressAndSee("#yes", "has retried it")
	s.awaitDone(4 + 2)

	b.typeOver("#waiting-text", "country"+kb.Enter)
	b.See("#waiting-found", "2 keys with 4 messages")
	refusals := s.refusals.Load()
	b.press("#retry-keys")
	b.confirmAndSee("Retry 2 keys?", "retrying 2 keys")
	// A repair leaves a key alone while its retry runs.
	testkit.Wait(t, "both keys to be held again", func() bool {
		return s.refusals.Load() >= refusals+2 && !slices.ContainsFunc(s.awaitParked(3).Keys, func(k keys.Key) bool { return !k.Stopped })
	})
	b.press("#give-up-keys")
	b.confirmAndSee("first message of 2 keys", "2 messages of 2 keys")
	s.awaitDone(4 + 2 + 2)
	testkit.Equal(t, "the key that is left", s.awaitParked(1).Keys[0].Key, "<img src=x>")
	testkit.Equal(t, "elements from a message", b.Eval("document.images.length"), "0")
}
