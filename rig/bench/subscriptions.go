package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/verify/testkit"
)

var subscriptionCounts = flag.String("subscriptions", "", `measure "weir run" at rest in place of the other workloads, with each of these numbers of subscriptions, as in 1,100`)

const (
	// settleTime outlasts the connections that only a start needs.
	settleTime = 65 * time.Second

	restTime       = 30 * time.Second
	sampleInterval = 250 * time.Millisecond
)

// A restCost is what a process takes while no message comes.
type restCost struct {
	cores           float64
	descriptors     int // the most at rest
	peakDescriptors int // the most since the start
	peakMB          float64
}

// benchSubscriptions measures "weir run" with subscriptions that are idle. Each has its own topic and group.
func benchSubscriptions(url string) error {
	b, err := drivers.Open(url)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	var rows [][]string
	saved := panel{Name: brokerName(url) + ", idle"}
	for text := range strings.SplitSeq(*subscriptionCounts, ",") {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 {
			return fmt.Errorf("-subscriptions: %q is not a number from 1 up", text)
		}
		cost, err := measureSubscriptions(b, url, n)
		if err != nil {
			return fmt.Errorf("%d subscriptions: %w", n, err)
		}
		saved.Rows = append(saved.Rows, row{
			trial: trial{Name: english.Plural(n, "subscription", "")}, result: result{Cores: cost.cores, PeakMB: cost.peakMB, Descriptors: cost.descriptors},
		})
		rows = append(rows, []string{
			"  " + text, fmt.Sprintf("%.2f%% of a core", 100*cost.cores), fmt.Sprintf("%.0f MB", cost.peakMB),
			strconv.Itoa(cost.descriptors), strconv.Itoa(cost.peakDescriptors),
		})
	}
	heading := []string{"idle subscriptions on " + b.Traits().Name, "CPU at rest", "peak memory", "descriptors at rest", "peak descriptors"}
	fmt.Print("\n", plain.Table(heading, rows))
	return save(saved)
}

// An idleTrial is one process with some subscriptions, and the service that they all post to.
type idleTrial struct {
	broker  broker.Broker
	topics  []string // each also names its subscription and group
	handled sync.Map // the bodies that have reached the service, each after its path
	pid     int
	cost    restCost
}

func measureSubscriptions(b broker.Broker, url string, n int) (_ restCost, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	t := &idleTrial{broker: b}
	defer func() { err = errors.Join(err, t.removeTopics()) }()
	if err := t.createTopics(ctx, n); err != nil {
		return restCost{}, err
	}
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a body that is cut short matches no message
		t.handled.Store(r.URL.Path+" "+string(body), true)
	}))
	defer service.Close()

	cmd, err := t.start(url, service.URL)
	if err != nil {
		return restCost{}, err
	}
	err = t.measure(ctx)
	return t.cost, errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
}

func (t *idleTrial) createTopics(ctx context.Context, n int) error {
	prefix := testkit.Name()
	for i := range n {
		topic := fmt.Sprint(prefix, "-", i)
		if err := t.broker.Ensure(ctx, broker.Destination{Name: topic, Partitions: partitions}); err != nil {
			return err
		}
		t.topics = append(t.topics, topic)
	}
	return nil
}

func (t *idleTrial) removeTopics() (err error) {
	remover := t.broker.(ops.Remover) // every driver is one
	for _, topic := range t.topics {
		err = errors.Join(err, remover.Remove(context.Background(), topic, topic), remover.Remove(context.Background(), t.deadLetterOf(topic), topic))
	}
	return err
}

func (t *idleTrial) deadLetterOf(topic string) string { return t.broker.Traits().Join(topic, "dlq") }

// start writes the config file beside the command, and runs that with its metrics on.
func (t *idleTrial) start(url, service string) (*exec.Cmd, error) {
	path, err := command()
	if err != nil {
		return nil, err
	}
	config := fmt.Appendf(nil, "broker: %q\nadmin: 127.0.0.1:0\nlog-level: error\nsubscriptions:\n", url)
	for _, topic := range t.topics {
		config = fmt.Appendf(config, "  %[1]s: {topic: %[1]s, group: %[1]s, dead-letter: %[2]q, http: \"%[3]s/%[1]s\"}\n", topic, t.deadLetterOf(topic), service)
	}
	file := filepath.Join(filepath.Dir(path), "subscriptions.yaml")
	if err := os.WriteFile(file, config, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(path, "run", "--config", file)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t.pid = cmd.Process.Pid
	return cmd, nil
}

// measure lets the process rest between two messages to each subscription.
func (t *idleTrial) measure(ctx context.Context) error {
	if err := t.checkHandled(ctx, "before"); err != nil {
		return err
	}
	if _, err := t.watchFor(ctx, settleTime); err != nil {
		return err
	}
	began := time.Now()
	before, beforeErr := cpuTime(t.pid)
	descriptors, watchErr := t.watchFor(ctx, restTime)
	after, afterErr := cpuTime(t.pid)
	t.cost.cores = float64(after-before) / float64(time.Since(began))
	t.cost.descriptors = descriptors
	err := errors.Join(beforeErr, watchErr, afterErr, t.checkHandled(ctx, "after"))
	if err == nil {
		t.cost.peakMB, err = peakMB(t.pid)
	}
	return err
}

// checkHandled publishes a message to each topic, and waits until that topic's subscription has posted it.
func (t *idleTrial) checkHandled(ctx context.Context, body string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for _, topic := range t.topics {
		if err := t.broker.Publish(ctx, topic, []broker.Message{{Key: []byte("key"), Value: []byte(body)}}); err != nil {
			return err
		}
	}
	for _, topic := range t.topics {
		for !t.hasHandled(topic, body) {
			if _, err := t.watchFor(ctx, sampleInterval); err != nil {
				return fmt.Errorf("subscription %s has not handled the message %q: %w", topic, body, err)
			}
		}
	}
	return nil
}

func (t *idleTrial) hasHandled(topic, body string) bool {
	_, found := t.handled.Load("/" + topic + " " + body)
	return found
}

// watchFor returns the most descriptors that the process has open during some time.
func (t *idleTrial) watchFor(ctx context.Context, span time.Duration) (most int, _ error) {
	for end := time.Now().Add(span); time.Now().Before(end); {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", t.pid))
		if err != nil {
			return 0, err
		}
		most = max(most, len(open))
		if !pause.For(ctx, sampleInterval) {
			return 0, ctx.Err()
		}
	}
	t.cost.peakDescriptors = max(t.cost.peakDescriptors, most)
	return most, nil
}

// cpuTime adds up the time that Linux has run a process's threads. Its figure for the whole process counts only hundredths of a second.
func cpuTime(pid int) (total time.Duration, _ error) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // the pattern is well formed
	if len(threads) == 0 {
		return 0, errors.New("the process has ended, or Linux keeps no schedstat")
	}
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		if err != nil {
			return 0, err
		}
		var ran time.Duration
		if _, err := fmt.Sscan(string(text), &ran); err != nil {
			return 0, err
		}
		total += ran
	}
	return total, nil
}
