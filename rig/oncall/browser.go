package oncall

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/verify/testkit"
)

// phoneWidth and deskWidth are the widths, in pixels, at which the page is checked.
const phoneWidth, deskWidth = 390, 1440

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
	b.do(chromedp.EmulateViewport(deskWidth, 900), chromedp.Navigate(link))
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

// wait is testkit.Wait at a slower pace, since each question costs the browser work.
func (b *Browser) wait(what string, cond func() bool) {
	b.t.Helper()
	testkit.Wait(b.t, what, func() bool {
		if cond() {
			return true
		}
		time.Sleep(100 * time.Millisecond)
		return false
	})
}

// text returns what an element shows, or "" if it is hidden or missing, or the page is loading.
func (b *Browser) text(selector string) string {
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("(e => e?.checkVisibility() ? e.textContent : '')(document.querySelector(%q))", selector)))
	return text
}

// awaitText waits until cond holds for what an element shows. If it never does, the log has the last text.
func (b *Browser) awaitText(selector, what string, cond func(string) bool) {
	b.t.Helper()
	var shown string
	defer func() {
		if !cond(shown) {
			b.t.Logf("%s shows %.2000q", selector, shown)
		}
	}()
	b.wait(selector+" to show "+what, func() bool {
		shown = b.text(selector)
		return cond(shown)
	})
}

// See waits until an element shows a text.
func (b *Browser) See(selector, text string) {
	b.t.Helper()
	b.awaitText(selector, strconv.Quote(text), func(shown string) bool { return strings.Contains(shown, text) })
}

// seeFound waits until the list of dead letters has exactly so many.
func (b *Browser) seeFound(n int) {
	b.t.Helper()
	found := fmt.Sprint(n, " found")
	b.awaitText("#found", found, func(shown string) bool { return strings.HasPrefix(shown, found) })
}

// await waits until an expression is true.
func (b *Browser) await(expression string) {
	b.t.Helper()
	b.wait(expression, func() bool { return b.Eval(expression) == "true" })
}

// count returns how many elements can be seen.
func (b *Browser) count(selector string) int {
	b.t.Helper()
	n, err := strconv.Atoi(b.Eval(fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).length", selector)))
	testkit.Must(b.t, err)
	return n
}

// press waits until a control can take the focus, and uses the keyboard on it. It tries again if the page has
// taken the control away between the two, as it does when its data is stale for a moment.
func (b *Browser) press(selector string) {
	b.t.Helper()
	b.Eval(`(window.isPressed = false, addEventListener("click", () => isPressed = true, {capture: true, once: true}))`)
	b.wait("a press of "+selector, func() bool {
		b.await(fmt.Sprintf("(e => { e?.focus(); return e === document.activeElement; })(document.querySelector(%q))", selector))
		b.do(chromedp.KeyEvent(kb.Enter))
		return b.Eval("isPressed") == "true"
	})
}

// confirm waits for a question, and says yes.
func (b *Browser) confirm(question string) {
	b.t.Helper()
	b.See("#question", question)
	b.press("#yes")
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
	for _, width := range []int64{phoneWidth, deskWidth} {
		b.do(chromedp.EmulateViewport(width, 900))
		b.Eval("scrollTo(0, 0)")
		b.await("document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll('dialog[open]')].every(e => e.scrollWidth <= e.clientWidth)")
		if dir := os.Getenv("RIG_SHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			testkit.Must(b.t, err, os.WriteFile(filepath.Join(dir, fmt.Sprint(name, "-", width, ".png")), picture, 0o600))
		}
	}
}
