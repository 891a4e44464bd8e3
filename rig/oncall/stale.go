package oncall

import (
	"log/slog"
	"net/http/httptest"
	"syscall"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// seeUnknown waits for the page to own up that its data is old, also at the foot of the page on a phone.
// In a full run that must come within 10 s of the loss.
func (b *Browser) seeUnknown(lostAt time.Time, why string) {
	b.t.Helper()
	b.See("#staleness", "Unknown: the data is")
	took := time.Since(lostAt)
	b.t.Logf("the page said Unknown after %v", took.Round(100*time.Millisecond))
	if took > 10*time.Second && harness.Scaled(1, 0) == 1 {
		b.t.Error("that is more than 10 s")
	}
	b.See("#summary", why)
	// An answer that was on its way may still come, so this is a wait.
	b.await(`byId("word").textContent === "Unknown" && document.title.startsWith("Unknown")`)
	b.do(chromedp.EmulateViewport(phoneWidth, 700))
	b.await(`(scrollTo(0, 1e6), scrollY > 0 && document.elementFromPoint(innerWidth / 2, byId("staleness").getBoundingClientRect().top + 9).id === "staleness")`)
	b.Eval("scrollTo(0, 0)")
}

// losingTheBroker lists and replays dead letters in the page, and then takes the broker from its server for a while.
func losingTheBroker(s *Shop) {
	t := s.T
	s.Member("one", "--dead-letter", harness.DeadLetters(s.Topic)) // on a log, a name of one's own has the letters read to count them
	driver, link := openLinked(t)
	token := testkit.Name()
	log := slog.New(slog.NewTextHandler(testkit.NewLog(t), nil))
	board, err := dashboard.New(dashboard.Config{Broker: driver, Group: s.Topic, Topics: []string{s.Topic}, Token: token, Logger: log})
	testkit.Must(t, err)
	server := httptest.NewServer(board)
	t.Cleanup(func() { link.mend(); server.Close(); board.Close() })
	b := Browse(t, server.URL+"/?token="+token)
	b.See("#letters-empty", "There are no dead letters")

	// More dead letters would make the verdict Degraded for a minute.
	s.Publish(append(Orders(2, 2, Order{Status: 422}), Order{Key: "hopeless", Status: 422, Always: true})...)
	b.seeFound(3)
	b.press("#replay-all")
	b.confirm("Replay 3 dead letters?")
	s.awaitDone(2)
	b.See("#replayed", "1 failed again")
	b.seeFound(1)
	b.See("#letters", "hopeless")
	b.See("#letters", "failed again")

	b.See("#word", "Healthy")
	link.cut()
	b.seeUnknown(time.Now(), "cannot be read from the broker")
	b.do(chromedp.Navigate(server.URL + "/?token=" + token))
	b.See("#staleness", "Unknown: the data is")
	// The page adds its request's time to the data's age, and so can be the first to say it.
	b.wait("the verdict to be unknown in a new page, and for the metric", func() bool {
		verdict, _ := board.Verdict()
		return b.text("#word")+" "+verdict == "Unknown unknown"
	})
	b.Shoot("lost")

	link.mend()
	b.await(`byId("word").textContent === "Healthy" && byId("staleness").textContent === ""`)
	b.await("plots[0].plot.data[1].includes(null)")
}

// frozenServer stops the process that serves the page, which then neither answers nor refuses.
func frozenServer(s *Shop) {
	s.Member("one")
	server, b := s.openDashboard()
	b.See("#word", "Healthy")
	server.Signal(syscall.SIGSTOP)
	b.seeUnknown(time.Now(), "serves this page does not answer")
	server.Signal(syscall.SIGCONT)
	b.See("#word", "Healthy")
}
