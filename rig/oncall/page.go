package oncall

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// pageTests check what the dashboard shows and offers.
var pageTests = map[string]func(*Shop){
	"dashboard/a frozen server": frozenServer, "dashboard/members": membersAndControls,
	"dashboard/dead letters": browsingDeadLetters, "dashboard/stuck keys and a wall screen": stuckKeysAndAWallScreen,
}

const adminToken, readOnlyToken = "the-admin-token-of-a-test", "the-read-only-token-of-a-test"

// openDashboard starts "weir dashboard", and opens its page with the admin token.
func (s *Shop) openDashboard() (*harness.Process, *Browser) {
	server := harness.Weir(s.T, "dashboard", "--topic", s.Topic, "--group", s.Topic, "--listen", "127.0.0.1:0", "--admin-token", adminToken, "--read-only-token", readOnlyToken)
	return server, Browse(s.T, server.Await(s.T, `http://\S+`)+"?token="+adminToken)
}

func membersAndControls(s *Shop) {
	t := s.T
	first := s.Member("one", "--app-version", "1.4", "--session-timeout", "6s")
	server, b := s.openDashboard()
	b.See("#members", "default-one-")
	second := s.Member("two", "--app-version", "1.5")
	b.See("#events", "deployed")
	b.See("#app-versions", "1.5")

	b.press("#members [aria-label^='Drain default-two-']")
	b.confirm("Drain default-two-")
	b.See("#events", "drained")
	b.See("#pause", "Pause")
	b.press("#resume")
	b.See("#consequence", "ends the drain of default-two-")
	// The next question is asked before the browser has sent the close event of this one.
	b.Eval("(byId('confirm').close(), byId('pause').click())")
	b.Eval("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
	b.confirm("Pause")
	b.See("#word", "Paused")
	b.See("#advice", "Use Resume to")
	b.See("#events", "paused")

	second.Stop(t)
	first.Kill()
	b.See("#members", "dead")
	b.See("#events", "died")
	b.See("#word", "No members")
	b.Shoot("members")
	b.press("#resume")
	b.confirm("Resume")
	b.See("#pause", "Pause")
	s.Member("three", "--app-version", "1.5")
	s.Publish(Order{Key: "after"})
	s.awaitDone(1)
	b.See("#events", "joined")
	b.See("#members", "default-one-")

	testkit.Contains(t, server.Log.String(), "action=drain from=127.0.0.1:", "member=default-two-", "action=pause from=127.0.0.1:")
	testkit.Equal(t, "resumes, of which one was cancelled", server.Log.Count("action=resume from=127.0.0.1:"), 1)
}

// publishBytes publishes an order that fails for good, under a key and with headers that need not be text.
func (s *Shop) publishBytes(key, padding string, headers ...broker.Header) {
	body, err := json.Marshal(Order{Status: 422})
	message := broker.Message{Key: []byte(key), Value: append(body, padding...), Headers: headers}
	testkit.Must(s.T, err, s.target.Open(s.T).Publish(s.T.Context(), s.Topic, []broker.Message{message}))
}

func browsingDeadLetters(s *Shop) {
	t := s.T
	const total = 60
	s.Publish(Orders(total-3, total-3, Order{Status: 422})...)
	s.publishBytes("\x00\x00\x00\x80", "")
	s.publishBytes("\x00\x00\x00\xc8", "")
	s.publishBytes("\x12\x3e\x45\x67\xe8\x9b\x12\xd3\xa4\x56\x42\x66\x14\x17\x40\x00", strings.Repeat(" ", 300_000),
		broker.Header{Name: "trace", Value: []byte{0xff, 0}}, broker.Header{Name: "blank", Value: []byte{}})
	s.Member("one", "--app-version", "1.5")
	_, b := s.openDashboard()
	b.seeFound(total)
	b.See("#versions", fmt.Sprint("1.5: ", total))
	b.Shoot("letters")
	b.checkLateAnswerLeavesDialog("openLetter(letterListing.letters[1].id)", "#letters .action button", "Dead letter")

	listed := map[string]bool{}
	for page := 1; page <= 3; page++ {
		if page > 1 {
			b.press("#pages [aria-label^=Older]")
		}
		b.See("#pages", fmt.Sprint("Page ", page))
		for key := range strings.SplitSeq(b.Eval("[...document.querySelectorAll('#letters td.key')].map(cell => cell.textContent)"), ",") {
			listed[key] = true
		}
	}
	testkit.Equal(t, "different keys on all pages", len(listed), total)
	testkit.Equal(t, "128 and 200 are listed", listed["base64:AAAAgA=="] && listed["base64:AAAAyA=="], true)

	search := func(text string, found int) {
		t.Helper()
		b.typeOver("#key", text+kb.Enter)
		b.See("#filters", text)
		b.seeFound(found)
	}
	search("K1", 11) // k1, and k10 to k19
	search("base64:AAAAgA==", 1)
	search("123e4567-e89b-12d3-a456-426614174000", 1)
	b.press("#letters .action button")
	b.See("#headers", "tracebase64:/wA=")
	b.See("#headers", "blank(none)")
	b.See("#body", "Only the first 262,144 of its 300,0")
	b.Shoot("bytes")
	b.do(chromedp.KeyEvent(kb.Escape))

	b.press("#kinds .action button")
	b.See("#filters", "the error “HTTP 422: refused”")
	search("nothing", 0)
	b.See("#letters-empty", "No dead letter matches")
	b.Shoot("filters")
	b.press("#filters [aria-label*='in the key']")
	b.seeFound(total)

	b.typeOver("#key", "k1"+kb.Tab+"w") // which picks "whole key"
	b.See("#filters", "the key k1")
	b.seeFound(1)
	b.press("#replay-all")
	b.confirm("Replay 1 dead letter?")
	s.awaitDone(1)
	b.See("#replayed", "None has come back")
	b.checkLateFailureIsIgnored("checkReplay()", "#replayed", "None has come back")
}

func stuckKeysAndAWallScreen(s *Shop) {
	t := s.T
	const private = "Zebulon4111"
	note := private + strings.Repeat(" and so on", 12) + " to the end"
	longKey := strings.Repeat("long-", 12)
	var orders []Order
	for i := range 14 {
		orders = append(orders, Order{Key: fmt.Sprint(longKey, i, "-end"), Status: 500, Note: note})
	}
	s.Member("one", "--attempts", "1000", "--no-parking")
	s.trickle() // so that the failures are the keys' own, and no outage
	s.Publish(orders...)
	s.AwaitStatus("14 stuck keys", func(now *status.Status) bool { return len(now.Stuck)+now.MoreStuck == 14 })
	server, b := s.openDashboard()
	b.See("#stuck-found", "The oldest 10 of 14")
	b.Shoot("many-stuck")

	b.do(chromedp.EmulateViewport(phoneWidth, 700))
	for cell, end := range map[string]string{"key": "-end", "code": "to the end"} {
		b.press("#stuck td." + cell + " button")
		b.See("#full-text", end)
		b.do(chromedp.KeyEvent(kb.Escape))
	}

	b.do(chromedp.Navigate(server.Await(t, `http://\S+`) + "?token=" + readOnlyToken))
	b.See("header .for-read-only", "read-only")
	b.See("#stuck", "HTTP 500")
	b.See("#stuck-found", "of 14")
	b.Shoot("wall")
	testkit.Equal(t, "controls, but for the theme and long keys", b.count("input, button:not(#theme, .abridged)"), 0)
	testkit.Equal(t, "the page or its data has a part of a body", strings.Contains(b.Eval("document.body.textContent + JSON.stringify(latest)"), private), false)
	testkit.Contains(t, b.Eval("api('pause', {}).catch(error => error.message)"), "read-only")
}
