package oncall

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// A Browser is headless Chromium, which can reach only loopback.
type Browser struct {
	t   *testing.T
	ctx context.Context
}

// Browse opens a page, 1,440 pixels wide.
func Browse(t *testing.T, link string) *Browser {
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("disable-component-update", true))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), opts...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); closeBrowser() })
	b := &Browser{t, ctx}
	b.do(chromedp.EmulateViewport(1440, 900), chromedp.Navigate(link))
	return b
}

func (b *Browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testkit.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// Eval returns what an expression comes to, as text.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	testkit.Must(b.t, err)
	return text
}

// See waits until an element shows a text.
func (b *Browser) See(selector, text string) {
	b.t.Helper()
	testkit.Wait(b.t, fmt.Sprintf("%s to show %q", selector, text), func() bool {
		return strings.Contains(b.Eval(fmt.Sprintf("(e => e?.checkVisibility() ? e.textContent : '')(document.querySelector(%q))", selector)), text)
	})
}

// press uses the keyboard.
func (b *Browser) press(selector string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf("document.querySelector(%q).focus()", selector))
	b.do(chromedp.KeyEvent(kb.Enter))
}

// typeOver types a text in place of what a field has.
func (b *Browser) typeOver(selector, text string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf("(e => { e.focus(); e.select(); })(document.querySelector(%q))", selector))
	b.do(chromedp.KeyEvent(text))
}

// Shoot checks that the page fits at both widths. With RIG_SHOTS, it saves pictures in that folder.
func (b *Browser) Shoot(name string) {
	b.t.Helper()
	for _, width := range []int64{390, 1440} {
		b.do(chromedp.EmulateViewport(width, 900))
		testkit.Wait(b.t, fmt.Sprint("the page to fit in ", width), func() bool { return b.Eval("document.documentElement.scrollWidth <= innerWidth") == "true" })
		if dir := os.Getenv("RIG_SHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			testkit.Must(b.t, err, os.WriteFile(filepath.Join(dir, fmt.Sprint(name, "-", width, ".png")), picture, 0o600))
		}
	}
}

func dashboard(s *Shop) {
	t := s.T
	s.Publish(append(Orders(20, 10, Order{Status: 422}), Order{Key: hostile, Status: 422, Note: "the needle " + hostile}, Order{Key: hostile + "2", Status: 500, Note: hostile})...)
	s.Publish(Order{Key: "good"})
	token := testkit.Name()
	page := s.Member("one", "--attempts", "1000", "--admin-token", token).Await(t, `link="?(http[^"\s]+)`)
	link := page + "?token=" + token

	b := Browse(t, page)
	b.See("#login", "needs its token")
	b.do(chromedp.SendKeys("#token", token+kb.Enter))
	b.See("#word", "Stuck")
	b.do(chromedp.Navigate(link))
	b.See("#stuck", "<img src=x")
	testkit.Equal(t, "the address", b.Eval("location.href"), page)
	b.See("#found", "21 found")
	b.Shoot("stuck")

	b.do(chromedp.SendKeys("#text", "needle"+kb.Enter))
	b.See("#replay-all", "Replay")
	testkit.Wait(t, "one match", func() bool { return b.Eval("document.querySelector('#found').textContent") == "1 found" })
	b.do(chromedp.Click("#theme"), chromedp.Click("#letters button"))
	b.See("#body", "the needle")
	b.Shoot("letter")
	b.do(chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Enter))
	b.See("#toast", "Replayed 1 dead letter")
	testkit.Wait(t, "the handler to have it", func() bool { return s.Record.Done() == 2 })
	b.See("#found", "0 found")

	b.press("#stuck button")
	b.See("#question", "Skip")
	b.press("#yes")
	b.See("#word", "Healthy")
	b.press("#pause")
	b.See("#question", "Pause")
	b.press("#yes")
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
	testkit.Equal(t, "afterwards", JSON[status.Status](s, "status").Verdict, status.Paused)

	b.do(chromedp.Navigate(page))
	b.See("#pause", "Resume")
	b.press("#pause")
	b.See("#word", "Healthy")
}
