package oncall

import (
	"fmt"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/internal/verify/testkit"
)

// confirmAndSee is confirm, and then waits until a toast has had a text. A slow test would miss the toast itself.
func (b *Browser) confirmAndSee(question, toast string) {
	b.t.Helper()
	b.See("#question", question)
	b.pressAndSee("#yes", toast)
}

// pressAndSee is the same for any control.
func (b *Browser) pressAndSee(selector, toast string) {
	b.t.Helper()
	b.Eval(`(toasts => new MutationObserver(() => toasts.push(byId("toast").textContent)).observe(byId("toast"), {childList: true}))(window.toasts = [])`)
	b.press(selector)
	defer func() { b.t.Logf("the toasts were: %s", b.Eval("toasts")) }()
	b.await(fmt.Sprintf("toasts.some(text => text.includes(%q))", toast))
}

// holdAnswer runs an expression, and holds back the answer to the request that it makes at once. That answer comes when
// the test evaluates letAnswer(), or is lost with letAnswer(false). Both return the expression's promise.
func (b *Browser) holdAnswer(expression string) {
	b.t.Helper()
	b.Eval(fmt.Sprintf(`(() => {
		const realFetch = fetch, gate = Promise.withResolvers();
		window.fetch = (...args) => gate.promise.then(() => realFetch(...args));
		const done = %s;
		window.fetch = realFetch;
		window.letAnswer = (arrives = true) => (arrives ? gate.resolve() : gate.reject(new TypeError()), done);
	})()`, expression))
}

// checkLateAnswerLeavesDialog opens a dialog while the answer to an earlier request for one is still on its way.
func (b *Browser) checkLateAnswerLeavesDialog(earlier, selector, title string) {
	b.t.Helper()
	const dialogs = "[...document.querySelectorAll('dialog[open]')].map(dialog => dialog.textContent)"
	b.holdAnswer(earlier)
	b.press(selector)
	b.See("dialog[open] h2", title)
	before := b.Eval(dialogs)
	b.Eval("void letAnswer()")
	b.await("actionsUnderWay === 0")
	testkit.Equal(b.t, "the open dialog after a late answer", b.Eval(dialogs), before)
	b.do(chromedp.KeyEvent(kb.Escape))
}

// checkLateFailureIsIgnored makes a reading twice. The first fails after the second has ended, and must not undo what that shows.
func (b *Browser) checkLateFailureIsIgnored(reading, selector, text string) {
	b.t.Helper()
	b.holdAnswer(reading)
	b.Eval(reading)
	b.See(selector, text)
	testkit.Contains(b.t, b.Eval(fmt.Sprintf("letAnswer(false).then(() => document.querySelector(%q).textContent)", selector)), text)
}
