package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/verify/drill"
)

// The workloads that have a target.
const (
	kafkaJSON     = "Kafka, a handler that decodes JSON"
	kafkaEmpty    = "Kafka, empty handler"
	kafkaSleep    = "Kafka, 10 ms handler, 1,024 workers"
	kafkaCrowd    = "Kafka, 10 ms handler, 4,096 workers"
	kafkaHTTP     = "Kafka, weir run --http"
	kafkaLarge    = "Kafka, messages of 1 MB, 200 ms handler"
	classicEmpty  = "RabbitMQ classic, empty handler"
	quorumEmpty   = "RabbitMQ quorum, empty handler"
	kafkaAtRest   = "Kafka, idle"
	kafkaSoak     = "Kafka cluster, soak"
	rabbitMQSoak  = "RabbitMQ cluster, soak"
	releasedCPU   = 19 * time.Microsecond // for each message of "weir run --http", in the first release
	memoryLimitMB = 150
)

// A target is a figure that the project has set itself.
type target struct {
	workload, goal string

	// judge returns what was measured, and whether that meets the goal.
	judge func(rows []row) (measured string, met bool)
}

var targets = []target{
	{kafkaJSON, "110% of a bare franz-go loop", rateOf("weir", 1.1, "bare")},
	{kafkaJSON, "Twice Watermill", rateOf("weir", 2, "Watermill")},
	{kafkaEmpty, "50% of the bare loop", rateOf("weir", 0.5, "bare")},
	{kafkaSleep, "97% of goroutines that only sleep", rateOf("weir", 0.97, "goroutines")},
	{kafkaSleep, "A tenth of Parallel Consumer's CPU", func(rows []row) (string, bool) {
		ours, theirs := fastest(rows, "weir").CPU, fastest(rows, "Parallel").CPU
		return fmt.Sprintf("%.1f µs beside %.1f µs: %s", ours/1000, theirs/1000, share(ours/theirs)), ours <= theirs/10
	}},
	{kafkaCrowd, "3 times Parallel Consumer at its best", rateOf("weir", 3, "Parallel")},
	{kafkaHTTP, "100% of a bare `net/http` loop, with no headers and no broker", rateOf("weir run --http", 1, "bare")},
	{kafkaHTTP, "Half of the first release's 19 µs of CPU", func(rows []row) (string, bool) {
		cpu := fastest(rows, "weir run --http").CPU
		return fmt.Sprintf("%.1f µs", cpu/1000), cpu <= float64(releasedCPU/2)
	}},
	{kafkaHTTP, "With `--batch 100`, 5 times single requests", rateOf("--batch 100", 5, "weir run --http")},
	{classicEmpty, "90% of a bare loop that acknowledges in runs", rateOf("weir", 0.9, "bare")},
	{quorumEmpty, "The same", rateOf("weir", 0.9, "bare")},
	{kafkaLarge, "Under 150 MB, in Go", memoryOf("in Go")},
	{kafkaLarge, "The same for `weir run`", memoryOf("weir run")},
	{kafkaAtRest, "One subscription under 0.5% of a core", func(rows []row) (string, bool) {
		cores := fastest(rows, "1 subscription").Cores
		return fmt.Sprintf("%.2f%%", 100*cores), cores < 0.005
	}},
	{kafkaAtRest, "100 subscriptions under 150 MB", memoryOf("100 subscriptions")},
	{kafkaAtRest, "100 subscriptions under 500 descriptors, at rest", func(rows []row) (string, bool) {
		n := fastest(rows, "100 subscriptions").Descriptors
		return humanize.Comma(int64(n)), n < 500
	}},
	{kafkaSoak, "p99.99 under 1 s between faults, at 3,000 messages a second", promise(drill.Latency)},
	{kafkaSoak, "Nothing leaks", promise(drill.NoLeak)},
	{rabbitMQSoak, "p99.99 under 1 s between faults, at 3,000 messages a second", promise(drill.Latency)},
	{rabbitMQSoak, "Nothing leaks", promise(drill.NoLeak)},
}

func hasTarget(workload string) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return t.workload == workload })
}

// fastest returns the fastest of the rows whose names begin with prefix. It is a mistake in targets if there is none.
func fastest(rows []row, prefix string) row {
	matching := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !strings.HasPrefix(r.Name, prefix) })
	return slices.MaxFunc(matching, func(a, b row) int { return int(a.Rate - b.Rate) })
}

// rateOf judges whether one contender has at least factor times the rate of another.
func rateOf(ours string, factor float64, theirs string) func([]row) (string, bool) {
	return func(rows []row) (string, bool) {
		a, b := fastest(rows, ours).Rate, fastest(rows, theirs).Rate
		return fmt.Sprintf("%s beside %s: %s", rounded(a), rounded(b), share(a/b)), a >= factor*b
	}
}

func memoryOf(name string) func([]row) (string, bool) {
	return func(rows []row) (string, bool) {
		peak := fastest(rows, name).PeakMB
		return fmt.Sprintf("%.0f MB", peak), peak < memoryLimitMB
	}
}

func promise(name string) func([]row) (string, bool) {
	return func(rows []row) (string, bool) {
		r := fastest(rows, name)
		return r.Evidence, r.Held
	}
}

// rounded gives a rate to three digits.
func rounded(rate float64) string {
	unit := int64(1)
	for rate >= float64(1000*unit) {
		unit *= 10
	}
	return humanize.Comma(int64(rate/float64(unit)+0.5) * unit)
}

// share gives a ratio. It rounds down, so that a miss never reads as the target.
func share(ratio float64) string {
	if ratio >= 2 {
		return fmt.Sprintf("%.1f times", float64(int(10*ratio))/10)
	}
	return fmt.Sprintf("%d%%", int(100*ratio))
}
