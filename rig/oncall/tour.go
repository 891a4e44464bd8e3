package oncall

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// tourOfTheDashboard logs in to a member's own dashboard, and replays, skips, pauses and resumes there.
func tourOfTheDashboard(s *Shop) {
	t := s.T
	s.Publish(append(Orders(20, 10, Order{Status: 422}), Order{Key: hostile, Status: 422, Note: "the needle " + hostile})...)
	earlier := s.Member("earlier") // its rate of dead letters goes with it, and leaves the verdict to the stuck key
	s.AwaitDeadLetters(21)
	earlier.Stop(t)
	s.Publish(Order{Key: hostile + "2", Status: 500, Note: hostile})
	s.Publish(Order{Key: "good"})
	token := testkit.Name()
	page := s.Member("one", "--attempts", "1000", "--no-parking", "--admin-token", token).Await(t, `link="?(http[^"\s]+)`)
	link := page + "?token=" + token

	b := Browse(t, page)
	b.See("#login", "needs its token")
	b.do(chromedp.SendKeys("#token", token+kb.Enter))
	b.See("#word", "Stuck")
	b.do(chromedp.Navigate(link))
	b.See("#stuck", "<img src=x")
	testkit.Equal(t, "the address", b.Eval("location.href"), page)
	b.seeFound(21)
	b.Shoot("stuck")

	b.typeOver("#text", "needle"+kb.Enter)
	b.seeFound(1)
	b.do(chromedp.Click("#theme")) // Only the header stays where it is, so the mouse could miss any other control.
	b.press("#letters .action button")
	b.See("#body", "the needle")
	b.Shoot("letter")
	b.pressAndSee("#replay-one", "Sent 1 dead letter back")
	testkit.Wait(t, "the handler to have it", func() bool { return s.Record.Done() == 2 })
	b.seeFound(0)

	b.See("#advice", "use Skip to")
	testkit.Equal(t, "the focus after the advice has changed", b.Eval(`(fill("advice", adviceView("Run weir skip.")), byId("advice").lastElementChild.focus(),
		fill("advice", adviceView("Or run weir skip.")), document.activeElement.ariaLabel)`), "Go to Skip")
	b.press("#advice [aria-label='Go to Skip']")
	b.await("document.activeElement.textContent === 'Skip'")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.confirm("Skip")
	b.See("#word", "Healthy")
	// The button loses the focus before the key comes, and is pressed all the same.
	b.Eval(`addEventListener("keydown", event => event.target.blur(), {capture: true, once: true})`)
	b.press("#pause")
	b.confirm("Pause")
	b.See("#word", "Paused")
	testkit.Equal(t, "elements from a message, and requests to other places",
		b.Eval(fmt.Sprintf("document.images.length + performance.getEntriesByType('resource').filter(r => !r.name.startsWith(%q)).length", page)), "0")

	// Another site's page tries to resume the group and to read its status, even knowing the token.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<!doctype html>")) }))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL))
	tried := b.Eval(fmt.Sprintf(`Promise.all([
		fetch(%[1]q + "api/resume?token=" + %[2]q, {method: "POST", body: "{}", mode: "no-cors"}),
		fetch(%[1]q + "api/resume", {method: "POST", body: "{}", headers: {Authorization: "Bearer " + %[2]q}}),
		fetch(%[1]q + "api/status", {headers: {Authorization: "Bearer " + %[2]q}}),
	].map(f => f.then(r => r.text(), () => "")))`, page, token))
	testkit.Equal(t, "what it could read", tried, ",,")
	known := s.AwaitStatus("a verdict", func(now *status.Status) bool { return now.Verdict != status.Unknown })
	testkit.Equal(t, "afterwards", known.Verdict, status.Paused)

	b.do(chromedp.Navigate(page))
	b.press("#resume")
	b.confirm("Resume")
	b.See("#word", "Healthy")
}
