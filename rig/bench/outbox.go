package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/store"
)

var (
	ofOutbox     = flag.Bool("outbox", false, "measure the relay, from the PostgreSQL in RIG_STORE to the broker in WEIR_BROKER")
	outboxEvents = flag.Int("events", 300_000, "with -outbox: the size of the backlog")
)

// An outboxBench has a database, a topic and the weir command.
type outboxBench struct {
	weir             string
	dbURL, brokerURL string
	db               *store.SQL
	broker           broker.Broker
	topic            string
}

// A drain is one way to empty a backlog of events, with how long that took and the CPU time of the program that did it.
type drain struct {
	name string
	run  func(ctx context.Context) (took, cpu time.Duration, err error)
}

func benchOutbox() (err error) {
	ctx := context.Background()
	o := &outboxBench{dbURL: os.Getenv("RIG_STORE"), brokerURL: os.Getenv("WEIR_BROKER")}
	if o.weir, err = command(); err != nil {
		return err
	}
	if o.db, err = store.OpenSQL(o.dbURL); err != nil {
		return fmt.Errorf("RIG_STORE: %w", err)
	}
	defer func() { _ = o.db.Pool.Close() }()
	if o.broker, err = drivers.Open(o.brokerURL); err != nil {
		return err
	}
	defer func() { _ = o.broker.Close() }()
	if err := outbox.Prepare(ctx, o.db); err != nil {
		return err
	}
	if state, err := outbox.Inspect(ctx, o.db); err != nil || state.Backlog > 0 {
		return errors.Join(err, errors.New("this needs an empty outbox"))
	}
	defer func() { _, _ = o.db.Exec(ctx, "TRUNCATE weir_outbox") }()

	names, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if names.MatchString("backlog") {
		if err := o.compareDrains(ctx); err != nil {
			return err
		}
	}
	if names.MatchString("idle") {
		return o.withTopic(ctx, func() error { return o.measureIdle(ctx) })
	}
	return nil
}

// withTopic runs fn with a new topic.
func (o *outboxBench) withTopic(ctx context.Context, fn func() error) error {
	o.topic = testkit.Name()
	if err := o.broker.Ensure(ctx, broker.Destination{Name: o.topic, Partitions: 6}); err != nil {
		return err
	}
	if remover, ok := o.broker.(ops.Remover); ok {
		defer func() { _ = remover.Remove(ctx, o.topic, o.topic) }()
	}
	return fn()
}

func (o *outboxBench) compareDrains(ctx context.Context) error {
	drains := []drain{
		{"weir publish", o.publishLines},
		{"PostgreSQL reads and deletes the rows", o.readAndDelete},
		{"weir relay", func(ctx context.Context) (_, _ time.Duration, _ error) { return o.relayBacklog(ctx, keys) }},
		{"the same, beside a long transaction", o.relayBesideTransaction},
	}
	if _, ok := o.broker.(broker.KeyOrderPublisher); ok {
		drains = append(drains, drain{"weir relay, all of one key", func(ctx context.Context) (_, _ time.Duration, _ error) { return o.relayBacklog(ctx, 1) }})
	}
	rates := make([][]float64, len(drains))
	cpus := make([][]time.Duration, len(drains))
	for range *rounds {
		for i, d := range drains {
			err := o.withTopic(ctx, func() error {
				took, cpu, err := d.run(ctx)
				rates[i] = append(rates[i], float64(*outboxEvents)/took.Seconds())
				cpus[i] = append(cpus[i], cpu/time.Duration(*outboxEvents))
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", d.name, err)
			}
		}
	}

	middle := *rounds / 2
	for i := range drains {
		slices.Sort(rates[i])
		slices.Sort(cpus[i])
	}
	target := min(rates[0][middle]/2, rates[1][middle])
	var rows [][]string
	for i, d := range drains {
		rows = append(rows, []string{
			"  " + d.name, fmt.Sprintf("%.0f", rates[i][middle]), fmt.Sprintf("%.0f to %.0f", rates[i][0], rates[i][*rounds-1]),
			fmt.Sprintf("%.0f%%", 100*rates[i][middle]/target), cpus[i][middle].String(),
		})
	}
	title := fmt.Sprintf("backlog of %d events to %s; median of %d", *outboxEvents, o.broker.Traits().Name, *rounds)
	fmt.Print("\n", plain.Table([]string{title, "events/s", "lowest to highest", "of the target", "client's CPU/event"}, rows))
	fmt.Println("The target is half of the first rate, or the second, whichever is lower.")
	return save(panel{fmt.Sprintf("The relay, with %s events for %s", humanize.Comma(int64(*outboxEvents)), brokerName(o.brokerURL)), []row{
		{trial: trial{Name: drains[0].name}, result: result{Rate: rates[0][middle]}},
		{trial: trial{Name: drains[2].name, Ranked: true}, result: result{Rate: rates[2][middle]}},
	}})
}

// eventsQuery gives the key and body of each event. Its arguments are the numbers of events and of keys.
var eventsQuery = fmt.Sprintf(`SELECT key, rpad('{"key":"' || key || '","text":"' || repeat(md5(n::text), %d), %d) || '"}' AS body
	FROM generate_series(1, ?::int) AS n, concat('key-', n %% ?::int) AS key ORDER BY n`, valueSize/32, valueSize-2)

// fill leaves the table as a queue mostly is, with statistics from when it was empty.
func (o *outboxBench) fill(ctx context.Context, keys int) error {
	if _, err := o.db.Exec(ctx, "TRUNCATE weir_outbox; ANALYZE weir_outbox"); err != nil {
		return err
	}
	_, err := o.db.Exec(ctx, "INSERT INTO weir_outbox (topic, msg_key, body) SELECT ?::text, key, body FROM ("+eventsQuery+") AS events", o.topic, *outboxEvents, keys)
	return err
}

func cpuOf(cmd *exec.Cmd) time.Duration {
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

func (o *outboxBench) publishLines(ctx context.Context) (took, cpu time.Duration, err error) {
	var lines bytes.Buffer
	var key, body string
	if err := o.db.Query(ctx, eventsQuery, []any{*outboxEvents, keys}, []any{&key, &body}, func() { lines.WriteString(body + "\n") }); err != nil {
		return 0, 0, err
	}
	cmd := exec.Command(o.weir, "publish", "--broker", o.brokerURL, "--topic", o.topic, "--key", "json:key")
	cmd.Stdin = &lines
	began := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		return 0, 0, fmt.Errorf("%w: %s", err, out)
	}
	return time.Since(began), cpuOf(cmd), nil
}

// readAndDelete is the least that a relay has to do: it reads each batch, and then deletes it. It publishes nothing, and would miss a late commit.
func (o *outboxBench) readAndDelete(ctx context.Context) (took, cpu time.Duration, err error) {
	if err := o.fill(ctx, keys); err != nil {
		return 0, 0, err
	}
	const read = "SELECT seq, id, topic, msg_key, body, headers FROM weir_outbox WHERE held = 0 AND seq > ? ORDER BY seq LIMIT (SELECT 5000)"
	var seq int64
	var id, topic string
	var key, body, headers []byte
	began, cpuBefore := time.Now(), ownCPU()
	for deleted := int64(0); deleted < int64(*outboxEvents); {
		after := seq
		if err := o.db.Query(ctx, read, []any{after}, []any{&seq, &id, &topic, &key, &body, &headers}, nil); err != nil {
			return 0, 0, err
		}
		n, err := o.db.Exec(ctx, "DELETE FROM weir_outbox WHERE held = 0 AND seq > ? AND seq <= ?", after, seq)
		if err != nil {
			return 0, 0, err
		}
		deleted += n
	}
	return time.Since(began), ownCPU() - cpuBefore, nil
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for another argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// withRelay runs fn beside "weir relay", and returns the CPU time of that.
func (o *outboxBench) withRelay(fn func() error) (time.Duration, error) {
	cmd := exec.Command(o.weir, "relay", "--outbox", o.dbURL, "--broker", o.brokerURL, "--log-level", "warn")
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	err := errors.Join(fn(), cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	return cpuOf(cmd), err
}

func (o *outboxBench) relayBacklog(ctx context.Context, keys int) (took, cpu time.Duration, err error) {
	if err := o.fill(ctx, keys); err != nil {
		return 0, 0, err
	}
	return o.timeRelay(ctx)
}

// relayBesideTransaction has a snapshot keep each deleted row in the table and its indexes.
func (o *outboxBench) relayBesideTransaction(ctx context.Context) (took, cpu time.Duration, err error) {
	if err := o.fill(ctx, keys); err != nil {
		return 0, 0, err
	}
	tx, err := o.db.Pool.BeginTx(ctx, nil)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()"); err != nil {
		return 0, 0, err
	}
	return o.timeRelay(ctx)
}

// timeRelay times a relay from its start until the last row is gone, and checks that all are.
func (o *outboxBench) timeRelay(ctx context.Context) (took, cpu time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	var last int64
	if err := o.db.Query(ctx, "SELECT max(seq) FROM weir_outbox", nil, []any{&last}, nil); err != nil {
		return 0, 0, err
	}
	began := time.Now()
	cpu, err = o.withRelay(func() error {
		for left := 1; left > 0; time.Sleep(10 * time.Millisecond) {
			if err := o.db.Query(ctx, "SELECT count(*) FROM weir_outbox WHERE held = 0 AND seq = ?", []any{last}, []any{&left}, nil); err != nil {
				return err
			}
			took = time.Since(began)
		}
		return nil
	})
	state, inspectErr := outbox.Inspect(ctx, o.db)
	if state.Backlog > 0 {
		inspectErr = fmt.Errorf("%d events are left", state.Backlog)
	}
	return took, cpu, errors.Join(err, inspectErr)
}
