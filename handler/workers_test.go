package handler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// A pool is Workers of the fake worker, with their output and the log in one buffer.
type pool struct {
	*handler.Workers
	t       *testing.T
	out     *testkit.Buffer
	version string // the file that the fake worker reads as it starts
}

// newPool returns a pool that has not started.
func newPool(t *testing.T, version string, cfg handler.WorkersConfig) *pool {
	p := &pool{t: t, out: testkit.NewLog(t), version: filepath.Join(t.TempDir(), "version")}
	p.deploy(version)
	if cfg.Args == nil {
		cfg.Args = []string{os.Args[0], "worker", p.version}
	}
	cfg.Stdout, cfg.Stderr = p.out, p.out
	cfg.Logger = slog.New(slog.NewTextHandler(p.out, nil))
	var err error
	p.Workers, err = handler.NewWorkers(cfg)
	testkit.Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// startPool returns a pool whose workers are all ready.
func startPool(t *testing.T, version string, cfg handler.WorkersConfig) *pool {
	p := newPool(t, version, cfg)
	p.start()
	return p
}

func (p *pool) start() {
	testkit.Must(p.t, p.Start(p.t.Context()))
	testkit.Wait(p.t, "all workers to be ready", func() bool { return p.Ready() == p.Count() })
}

func (p *pool) deploy(version string) {
	testkit.Must(p.t, os.WriteFile(p.version, []byte(version), 0o600))
}

// gate returns the path of a file for a worker to wait for, and the function that makes it.
func (p *pool) gate(suffix string) (path string, open func()) {
	path = p.version + suffix
	open = func() { testkit.Must(p.t, os.WriteFile(path, nil, 0o600)) }
	p.t.Cleanup(open)
	return path, open
}

func (o order) message() *weir.Message {
	body, _ := json.Marshal(o) // It has only strings.
	return &weir.Message{Topic: "t", Key: []byte(o.Name), Value: body, Attempt: 1}
}

func (p *pool) do(o order) error { return p.Handle(p.t.Context(), o.message()) }

// begin hands over an order, and waits until a worker is at it. The function that it returns waits for the outcome.
func (p *pool) begin(ctx context.Context, o order) (outcome func() error) {
	result := make(chan error, 1)
	go func() { result <- p.Handle(ctx, o.message()) }()
	p.find(`began ` + o.Name + ` in (\d+)\.`)
	return func() error { return <-result }
}

// find waits for a pattern in the output, and returns the last match of its group.
func (p *pool) find(pattern string) string {
	var found [][]string
	testkit.Wait(p.t, pattern, func() bool {
		found = regexp.MustCompile(pattern).FindAllStringSubmatch(p.out.String(), -1)
		return len(found) > 0
	})
	return found[len(found)-1][1]
}

func (p *pool) pidOf(name string) string { return p.find(`began ` + name + ` in (\d+)\.`) }

func (p *pool) awaitRestarts(cause string, n int64) {
	testkit.Wait(p.t, fmt.Sprint(n, " restarts for ", cause), func() bool { return p.Restarts()[cause] >= n })
}

func isAlive(pid string) bool {
	state, _ := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
	return len(state) > 0 && !strings.HasPrefix(strings.TrimSpace(string(state)), "Z")
}

func timeoutOf(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// expect checks the outcome that an error asks for, and its words.
func expect(t *testing.T, err error, outcome weir.Outcome, words ...string) {
	t.Helper()
	testkit.Equal(t, fmt.Sprint("the outcome of ", err), weir.OutcomeOf(err), outcome)
	testkit.Contains(t, fmt.Sprint(err), words...)
}

func TestWorkerOutcomes(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{})
	for reply, want := range map[string]struct {
		outcome weir.Outcome
		is      error
		text    string
	}{
		`{"seq":SEQ,"outcome":"done","error":null,"delay":null,"mine":[1]}`: {outcome: weir.OutcomeDone},
		"\r\n\uFEFF { \"outcome\": \"DONE\", \"seq\": \"SEQ\" }\r":          {outcome: weir.OutcomeDone},
		`{"seq":SEQ,"outcome":"failed","error":"no stock"}`:                 {outcome: weir.OutcomeFailed, text: "failed: no stock"},
		`{"seq":SEQ,"outcome":"permanent","error":{"code":7}}`:              {outcome: weir.OutcomePermanent, text: `{"code":7}`},
		`{"seq":SEQ,"outcome":"too_early"}`:                                 {outcome: weir.OutcomeTooEarly},
		`{"seq":SEQ,"outcome":"postponed"}`:                                 {outcome: weir.OutcomePostponed, is: weir.Postpone(0)},
		`{"seq":SEQ,"outcome":"postponed","delay":-3}`:                      {outcome: weir.OutcomePostponed, is: weir.Postpone(0)},
		`{"seq":SEQ,"outcome":"postponed","delay":1.5,"error":"busy"}`:      {weir.OutcomePostponed, weir.Postpone(1500 * time.Millisecond), "busy"},
		`{"seq":SEQ,"outcome":"scheduled","delay":60}`:                      {outcome: weir.OutcomePostponed, is: weir.Scheduled(time.Minute)},
		`{"seq":SEQ,"outcome":"postponed","delay":"1m30s"}`:                 {outcome: weir.OutcomePostponed, is: weir.Postpone(90 * time.Second)},
		`{"seq":SEQ,"outcome":"postponed","delay":1e300}`:                   {outcome: weir.OutcomePostponed, is: weir.Postpone(weir.MaxDelay)},
		`{"seq":SEQ,"outcome":"throttled","delay":"2"}`:                     {outcome: weir.OutcomePostponed, is: weir.Throttled(2 * time.Second)},
	} {
		err := p.do(order{Reply: reply})
		expect(t, err, want.outcome, want.text)
		if want.is != nil && !errors.Is(err, want.is) {
			t.Errorf("%s: %v is not %v", reply, err, want.is)
		}
	}
	testkit.Equal(t, "the processes", p.out.Count("starting"), 1)

	testkit.Equal(t, "the load", p.Load(), -1)
	testkit.Must(t, p.do(order{Reply: `{"seq":SEQ,"outcome":"done","load":0.75}`}))
	testkit.Equal(t, "the load", p.Load(), 0.75)
}

func TestAWorkerAnswersABatch(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{})
	answer := func(reply string) error {
		return p.HandleBatch(t.Context(), []*weir.Message{order{Reply: reply}.message(), order{}.message(), order{}.message()})
	}
	testkit.Must(t, answer(""), answer(`{"seq":SEQ,"failed":[]}`), answer(`{"seq":SEQ,"failed":[{"index":1,"outcome":"done"}]}`))

	err := answer(`{"seq":SEQ,"outcome":"done","failed":[{"index":2,"outcome":"permanent","error":"no such customer"},{"index":0,"outcome":"postponed","delay":9}]}`)
	singles, _ := errors.AsType[weir.BatchError](err)
	testkit.Equal(t, "the failures", len(singles), 2)
	expect(t, singles[2], weir.OutcomePermanent, "no such customer")
	testkit.Equal(t, "the first", singles[0], weir.Postpone(9*time.Second))

	err = answer(`{"seq":SEQ,"outcome":"failed","error":"no commit","failed":[{"index":2,"outcome":"permanent"}]}`)
	expect(t, err, weir.OutcomeFailed, "no commit")
	_, isItemized := errors.AsType[weir.BatchError](err)
	testkit.Equal(t, "a failure of the whole batch leaves some messages done", isItemized, false)

	for reply, words := range map[string]string{
		`{"seq":SEQ,"failed":[{"index":3,"outcome":"failed"}]}`: `"index" from 0 to 2`,
		`{"seq":SEQ,"failed":[{"index":0,"status":422}]}`:       `needs one "outcome"`,
		`{"seq":SEQ,"outcome":"done","failed":{"index":0}}`:     `one list named "failed"`,
	} {
		expect(t, answer(reply), weir.OutcomeCrashed, words)
	}
}

func TestABadReplyEndsItsWorkerAndSettlesNothing(t *testing.T) {
	t.Parallel()
	for reply, words := range map[string]string{
		`all good`:                         `"all good": the reply is not JSON`,
		`{"seq":999,"outcome":"done"}`:     "no running message with the seq 999",
		`{"outcome":"done"}`:               `needs a "seq"`,
		`[SEQ]`:                            `needs a "seq"`,
		`{"seq":SEQ}`:                      `needs one "outcome"`,
		`{"seq":SEQ,"outcome":"permanen"}`: `did you mean "permanent"`,
		`{"seq":SEQ,"outcome":"done","outcome":"fail"}`:                               `needs one "outcome"`,
		`{"seq":SEQ,"outcome":"done","failed":[]}`:                                    "is for a batch",
		`{"seq":SEQ,"outcome":"postponed","delay":"x"}`:                               `"delay" takes seconds`,
		`{"seq":SEQ,"outcome":"done","error":"` + strings.Repeat("x", 300<<10) + `"}`: "more than 262144 bytes",
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			p := startPool(t, "", handler.WorkersConfig{})
			// Until the program has shown that it can reply, no message is blamed.
			expect(t, p.do(order{Name: "a", Reply: reply}), weir.OutcomePostponed, words, "handlers.md#workers")
			testkit.Equal(t, "the worker is alive", isAlive(p.pidOf("a")), false)
			testkit.Must(t, p.do(order{}))
			err := p.do(order{Reply: reply})
			expect(t, err, weir.OutcomeCrashed, words)
			testkit.Equal(t, "the error is short", len(err.Error()) < 600, true)
			p.awaitRestarts("bad-reply", 2)
		})
	}
}

func TestAWorkerGetsTheEventOfAnHTTPBatchOnOneLine(t *testing.T) {
	t.Parallel()
	p := startPool(t, "echo", handler.WorkersConfig{})
	ctx := timeoutOf(t, time.Hour)
	testkit.Must(t, p.Handle(ctx, &weir.Message{
		Topic: "t", ID: "id-1", Key: []byte("k"), Attempt: 2, Value: []byte("{\r\n \"Pad\": \"a\u2028b\u0085\"\n}\n"),
		Headers: headers("traceparent", "00-1-2-01", "tracestate", "a=b"),
	}))
	line := p.find(`line (.*)\n`)
	testkit.Contains(t, line, `"specversion":"1.0"`, `"id":"id-1"`, `"weirkey":"k"`, `"weirattempt":2`, `"weirseq":1`,
		`"traceparent":"00-1-2-01"`, `"tracestate":"a=b"`, `"data":{"Pad":"a\u2028b\u0085"}}`)
	var event struct{ WeirDeadline time.Time }
	testkit.Must(t, json.Unmarshal([]byte(line), &event))
	deadline, _ := ctx.Deadline()
	testkit.Equal(t, "the deadline is the attempt's", event.WeirDeadline.Sub(deadline).Abs() < time.Minute, true)
}

func TestLargeMessagesAndRepliesDoNotBlockThePipes(t *testing.T) {
	t.Parallel()
	p := startPool(t, "in-turn", handler.WorkersConfig{Concurrency: 8})
	random := rand.New(rand.NewPCG(1, 2))
	var calls sync.WaitGroup
	for i := range 40 {
		name := fmt.Sprint("m", i, ".")
		o := order{Pad: strings.Repeat("x", random.IntN(1<<random.IntN(22))), Reply: `{"seq":SEQ,"outcome":"failed","error":"` + name + strings.Repeat("y", random.IntN(200<<10)) + `"}`}
		calls.Go(func() { expect(t, p.do(o), weir.OutcomeFailed, name) })
	}
	calls.Wait()
	testkit.Equal(t, "the processes", p.out.Count("starting"), 1)
}

func TestAStartingWorkerCostsNoTimeout(t *testing.T) {
	t.Parallel()
	p := newPool(t, "slow echo", handler.WorkersConfig{})
	p.SetPatience(time.Millisecond)
	_, finishStart := p.gate(".go")
	err := p.Handle(timeoutOf(t, 20*time.Millisecond), order{}.message())
	expect(t, err, weir.OutcomePostponed, "still starting")
	testkit.Equal(t, "the pool is away", errors.Is(p.Check(t.Context()), handler.ErrAway), true)

	// A message that has waited for the start still gets its whole timeout.
	result := make(chan error)
	go func() { result <- p.Handle(timeoutOf(t, time.Hour), order{}.message()) }()
	testkit.Wait(t, "the message to wait", func() bool { return p.Waiting() == 1 })
	p.find(`(has not read its standard input yet)`)
	startedAfter := time.Now().Truncate(time.Millisecond)
	finishStart()
	testkit.Must(t, <-result, p.Check(t.Context()))
	deadline, err := time.Parse(time.RFC3339, p.find(`"weirdeadline":"(.*?)"`))
	testkit.Must(t, err)
	testkit.Equal(t, "the timeout counts from the start", deadline.After(startedAfter.Add(time.Hour-time.Second)), true)
	testkit.Equal(t, "the processes", p.out.Count("starting "), 1)
}

func TestProgramsThatAreNoWorkersAreNamed(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]struct {
		outcome weir.Outcome
		words   string
	}{
		"exec sleep 600":                    {weir.OutcomePostponed, "has not read its standard input within"},
		`printf "oops:\n  no module\n" >&2`: {weir.OutcomePostponed, "ended while it was starting: exit status 0: oops: no module;"},
		"cat":                               {weir.OutcomePostponed, "the program has never replied"},
		"cat >&3":                           {weir.OutcomePostponed, `needs a "seq"`},
		"read a; exec 3>&-; exec sleep 600": {weir.OutcomeCrashed, "has closed file descriptor 3"},
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			cfg := handler.WorkersConfig{Args: []string{"sh", "-c", script}}
			timeout := time.Hour
			switch script {
			case "exec sleep 600":
				cfg.StartTimeout = 50 * time.Millisecond
			case "cat":
				timeout = time.Second
			}
			p := newPool(t, "", cfg)
			_ = p.Start(t.Context()) // Some of them start.
			expect(t, p.Handle(timeoutOf(t, timeout), order{}.message()), want.outcome, want.words, "handlers.md#workers")
		})
	}
}

func TestAWorkerThatDiesIsReplacedAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Concurrency: 2})
	neighbour := p.begin(t.Context(), order{Name: "neighbour", Do: "hang"})
	expect(t, p.do(order{Do: "die"}), weir.OutcomeCrashed, "exit status 3: out of luck")
	expect(t, neighbour(), weir.OutcomeCrashed)

	expect(t, p.do(order{Do: "orphan"}), weir.OutcomeCrashed)
	child := p.find(`child (\d+)\.`)
	testkit.Wait(t, "the child to end", func() bool { return !isAlive(child) })
	testkit.Must(t, p.do(order{}))
	testkit.Equal(t, "the crashes", p.Restarts()["crash"], 2)
	p.find(`(msg="a worker has failed" pid=\d+ cause=crash messages=2)`)
}

func TestAMessageThatADeadWorkerNeverReadIsNotBlamed(t *testing.T) {
	t.Parallel()
	p := startPool(t, "in-turn", handler.WorkersConfig{Concurrency: 2})
	gate, open := p.gate("gate")
	killer := p.begin(t.Context(), order{Name: "killer", Await: gate, Do: "die"})
	unread := make(chan error)
	go func() { unread <- p.do(order{}) }()
	testkit.Wait(t, "the second message to be handed over", func() bool { return p.Running() == 2 })
	open()
	expect(t, killer(), weir.OutcomeCrashed)
	expect(t, <-unread, weir.OutcomePostponed, "never read the message")
}

func TestAProgramThatCannotStartIsAnOutageUntilItIsMended(t *testing.T) {
	t.Parallel()
	p := newPool(t, "no-start", handler.WorkersConfig{})
	began := time.Now()
	testkit.Contains(t, fmt.Sprint(p.Start(t.Context())), "ImportError")
	err := p.do(order{})
	expect(t, err, weir.OutcomePostponed, "ImportError")
	testkit.Equal(t, "the handler is away", errors.Is(err, handler.ErrAway), true)
	p.awaitRestarts("failed-start", 4)
	testkit.Equal(t, "the waits have doubled", time.Since(began) >= 700*time.Millisecond, true)

	p.deploy("")
	testkit.Wait(t, "a worker", func() bool { return p.Check(t.Context()) == nil })
	testkit.Must(t, p.do(order{}))
}

func TestAProgramThatDiesSoonAfterItsFirstReadIsAnOutageToo(t *testing.T) {
	t.Parallel()
	p := newPool(t, "short-lived", handler.WorkersConfig{})
	var err error
	testkit.Wait(t, "an outage", func() bool {
		err = p.do(order{})
		return errors.Is(err, handler.ErrAway)
	})
	expect(t, err, weir.OutcomePostponed, "ended while it was starting")
}

func TestATimeoutStopsTheWorkerAndChargesOnlyItsMessage(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", "stubborn"} {
		p := newPool(t, version, handler.WorkersConfig{Concurrency: 3})
		p.SetPatience(200 * time.Millisecond)
		p.start()
		testkit.Must(t, p.do(order{}))
		neighbour := p.begin(timeoutOf(t, time.Hour), order{Name: "neighbour", Do: "hang"})
		err := p.Handle(timeoutOf(t, time.Second), order{Do: "hang"}.message())
		expect(t, err, weir.OutcomeFailed, "did not reply in time")
		testkit.Equal(t, "it is a timeout", errors.Is(err, context.DeadlineExceeded), true)
		testkit.Equal(t, "the worker could still run the key", isAlive(p.pidOf("neighbour")), false)
		expect(t, neighbour(), weir.OutcomePostponed, "because of another message")
		testkit.Must(t, p.do(order{}))
		testkit.Equal(t, "the timeouts", p.Restarts()["timeout"], 1)
	}
}

func TestAReplyThatComesBeforeTheKillCounts(t *testing.T) {
	t.Parallel()
	p := newPool(t, "stubborn", handler.WorkersConfig{Concurrency: 2})
	p.SetPatience(time.Hour)
	p.gate(".exit")
	p.start()
	gate, open := p.gate("gate")
	p.deploy("")
	neighbour := p.begin(t.Context(), order{Name: "neighbour", Await: gate, Reply: `{"seq":SEQ,"outcome":"failed"}`})
	late := p.begin(timeoutOf(t, 100*time.Millisecond), order{Name: "late", Await: gate})
	testkit.Wait(t, "a successor", func() bool { return p.out.Count("starting ") == 2 })
	open()
	testkit.Must(t, late())
	expect(t, neighbour(), weir.OutcomePostponed)
}

func TestACancelledMessageTakesItsWorkerWithIt(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Concurrency: 2})
	ctx, cancel := context.WithCancel(t.Context())
	neighbour := p.begin(t.Context(), order{Name: "neighbour", Do: "hang"})
	cancelled := p.begin(ctx, order{Name: "cancelled", Do: "hang"})
	cancel()
	testkit.Equal(t, "it is cancelled", errors.Is(cancelled(), context.Canceled), true)
	testkit.Equal(t, "the worker is alive", isAlive(p.pidOf("cancelled")), false)
	expect(t, neighbour(), weir.OutcomePostponed)
}

func TestAWorkerIsRecycledAfterItsMessages(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Count: 2, Concurrency: 4, MaxMessages: 3})
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { expect(t, p.do(order{Name: "m"}), weir.OutcomeDone) })
	}
	calls.Wait()
	p.Close()
	byWorker := map[string]int{}
	for _, line := range regexp.MustCompile(`began m in \d+`).FindAllString(p.out.String(), -1) {
		byWorker[line]++
		testkit.Equal(t, line+": within the limit", byWorker[line] <= 3, true)
	}
	testkit.Equal(t, "the attempts", p.out.Count("began m"), 20)
	testkit.Equal(t, "the restarts", p.Restarts()["max-messages"], 6)
}

func TestAWorkerIsRecycledPastItsMemoryOnceItHasFinished(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Concurrency: 2, MaxMemory: 150 << 20})
	gate, open := p.gate("gate")
	running := p.begin(t.Context(), order{Name: "running", Await: gate})
	testkit.Must(t, p.do(order{Do: "grow"}))
	testkit.Wait(t, "a successor", func() bool { return p.out.Count("starting ") == 2 })
	testkit.Must(t, p.do(order{Name: "next"}))
	testkit.Equal(t, "the same worker has both", p.pidOf("next") == p.pidOf("running"), false)
	open()
	testkit.Must(t, running())
	p.awaitRestarts("max-memory", 1)
}

// keepBusy sends orders from a few goroutines, until the function that it returns is called. That returns how many were sent, and were not done.
func (p *pool) keepBusy() (stop func() (sent, undone int)) {
	ctx, cancel := context.WithCancel(p.t.Context())
	var senders sync.WaitGroup
	var mu sync.Mutex
	var sent, undone int
	for range 3 {
		senders.Go(func() {
			for ctx.Err() == nil {
				err := p.do(order{Name: "load"})
				mu.Lock()
				sent++
				if err != nil {
					undone++
				}
				mu.Unlock()
				time.Sleep(time.Millisecond)
			}
		})
	}
	return func() (int, int) {
		cancel()
		senders.Wait()
		return sent, undone
	}
}

func TestAReloadReplacesAllWorkersAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Count: 3, Concurrency: 2})
	gate, open := p.gate("gate")
	long := p.begin(t.Context(), order{Name: "long", Await: gate})
	stop := p.keepBusy()
	testkit.Must(t, p.Reload(t.Context()))
	sent, undone := stop()
	open()
	testkit.Must(t, long())
	p.awaitRestarts("reload", 3)
	p.Close()
	testkit.Equal(t, "not done", undone, 0)
	testkit.Equal(t, "the attempts", p.out.Count("began load"), sent)
	testkit.Equal(t, "the processes", p.out.Count("starting "), 6)
}

func TestABrokenVersionLeavesTheOldWorkersAtWork(t *testing.T) {
	t.Parallel()
	for version, words := range map[string]string{"no-start": "ImportError", "dies-on-all": "exit status 2", "fails-all": "finished none of its messages"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			p := startPool(t, "", handler.WorkersConfig{Count: 2})
			stop := p.keepBusy()
			p.deploy(version)
			testkit.Contains(t, fmt.Sprint(p.Reload(t.Context())), words)
			stop()
			for range 4 {
				testkit.Must(t, p.do(order{}))
			}
			testkit.Equal(t, "ready", p.Ready(), 2)
			testkit.Equal(t, "the processes", p.out.Count("starting "), 3)
			testkit.Equal(t, "the failed reloads", p.FailedReloads(), 1)

			p.deploy("")
			p.SetTrial(time.Millisecond)
			testkit.Must(t, p.Reload(t.Context()))
			p.awaitRestarts("reload", 2)
		})
	}
}

func TestCloseLetsWorkersFinishAndLeavesNone(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", "stubborn"} {
		p := newPool(t, version, handler.WorkersConfig{})
		if version == "stubborn" {
			p.SetPatience(50 * time.Millisecond)
		}
		p.start()
		gate, open := p.gate("gate")
		running := p.begin(t.Context(), order{Name: "running", Await: gate})
		var closing sync.WaitGroup
		closing.Go(p.Close)
		expect(t, p.do(order{}), weir.OutcomePostponed, "have been stopped")
		open()
		testkit.Must(t, running())
		closing.Wait()
		testkit.Equal(t, "the worker is alive", isAlive(p.pidOf("running")), false)
		testkit.Equal(t, "it needed a signal", p.out.Has("did not exit"), version == "stubborn")
	}
}

// consume starts a member on the orders, with more concurrency than the pool has room for.
func (p *pool) consume(timeout time.Duration, orders ...order) *testkit.Member {
	b := memory.New()
	testkit.Must(p.t, b.Ensure(p.t.Context(), broker.Destination{Name: "t", Partitions: 1}))
	for _, o := range orders {
		testkit.Must(p.t, b.Publish(p.t.Context(), "t", []broker.Message{*o.message()}))
	}
	return testkit.Start(p.t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: p.Handle, Order: weir.OrderNone, Timeout: timeout})
}

func TestMessagesThatWaitForAWorkerDoNotStartInADrain(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{})
	gate, open := p.gate("gate")
	m := p.consume(time.Hour, slices.Repeat([]order{{Name: "m", Await: gate}}, 20)...)
	testkit.Wait(t, "the others to wait", func() bool { return p.Waiting() == 19 })
	var stopping sync.WaitGroup
	stopping.Go(m.Stop)
	testkit.Wait(t, "the drain", func() bool { return m.Ready() != nil })
	open()
	stopping.Wait()
	testkit.Equal(t, "the attempts", p.out.Count("began m"), 1)
	testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 1)
	testkit.Equal(t, "postponed", m.Count(weir.OutcomePostponed), 0)
}

func TestWaitingForAWorkerPastTheTimeoutIsNoAttempt(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{})
	gate, open := p.gate("gate")
	occupant := p.begin(t.Context(), order{Name: "occupant", Await: gate})
	m := p.consume(500*time.Millisecond, order{Name: "m"})
	testkit.Wait(t, "the message to wait", func() bool { return p.Waiting() == 1 })
	first := p.FirstWaiting()
	testkit.Wait(t, "its wait to begin anew", func() bool { return p.Waiting() == 1 && p.FirstWaiting() != first })
	testkit.Equal(t, "postponed", m.Count(weir.OutcomePostponed), 0)
	testkit.Equal(t, "failed", m.Count(weir.OutcomeFailed), 0)
	open()
	testkit.Must(t, occupant())
	testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
}

func TestAWorkerWithNoMessageGetsNoBlankLineAtItsEnd(t *testing.T) {
	t.Parallel()
	p := startPool(t, "", handler.WorkersConfig{Args: []string{"sh", "-c", `while read -r line; do :; done; echo "the input has ended"`}})
	p.Close()
	testkit.Equal(t, "it has seen the end of its input", p.out.Has("the input has ended"), false)
}

func TestACrashDoesNotShowTheOutputOfEarlierMessages(t *testing.T) {
	t.Parallel()
	script := `read -r a; echo "an old traceback" >&2; echo '{"seq":1,"outcome":"failed"}' >&3; read -r b; echo "its own" >&2; exit 3`
	p := startPool(t, "", handler.WorkersConfig{Args: []string{"sh", "-c", script}})
	expect(t, p.do(order{}), weir.OutcomeFailed)
	p.find("(an old traceback)")
	err := p.do(order{})
	expect(t, err, weir.OutcomeCrashed, "its own")
	testkit.Equal(t, "the error has the old traceback", strings.Contains(err.Error(), "old traceback"), false)
}

func TestAMissingReplyIsNamedBeforeTheTimeout(t *testing.T) {
	t.Parallel()
	p := newPool(t, "", handler.WorkersConfig{Args: []string{"cat"}})
	p.SetPatience(50 * time.Millisecond)
	p.start()
	ctx, cancel := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() { _ = p.Handle(ctx, order{}.message()) })
	p.find("(no worker has replied yet)")
	cancel()
	caller.Wait()
}
