// Command bench measures weir beside its peers on the broker in
// WEIR_BROKER, or the inbox on the PostgreSQL in RIG_STORE. Each run is a process
// of its own, so that its CPU time and peak memory are its alone, and the
// contenders take turns.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/rig/harness"
)

var (
	rounds  = flag.Int("rounds", 3, "runs of each contender, with two more where a run is brief; a feature and its floor run once")
	only    = flag.String("only", "", "run only the workloads that match this pattern")
	who     = flag.String("who", "", "run only the contenders that match this pattern")
	profile = flag.String("cpuprofile", "", "write the CPU profile of weir's last run here")
	more    = flag.Bool("more", false, "run the workloads that have no target and no floor, in place of those that have")
	child   = flag.String("child", "", "run one trial; for the command's own use")
)

// A workload is some trials to compare. The first is the baseline.
type workload struct {
	name   string
	trials []trial

	// prepare runs before each trial, and may name its topic.
	prepare func(*trial) error
}

// isRanked reports whether the manual has the workload's distance to its floor.
func (w workload) isRanked() bool {
	return slices.ContainsFunc(w.trials, func(t trial) bool { return t.Ranked })
}

func (w workload) runs() int {
	if w.isRanked() && !hasTarget(w.name) {
		return 1
	}
	if t := w.trials[0]; t.Sleep == 0 && t.Concurrency == 0 && !t.Idle && t.Messages >= million {
		return *rounds + 2
	}
	return *rounds
}

// brokerName returns what the manual calls the server under which the command runs.
func brokerName(url string) string {
	if filepath.Base(os.Getenv("RIG_CONTROL")) == "artemis" {
		return "Artemis"
	}
	return map[string]string{"kafka": "Kafka", "rabbitmq": "RabbitMQ", "rocketmq": "RocketMQ", "pulsar": "Pulsar", "activemq": "ActiveMQ Classic"}[drivers.Kind(url)]
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if *child != "" {
		return runChild(*child)
	}
	if *toManual {
		return writeManual()
	}
	if *ofOutbox {
		return benchOutbox()
	}
	url := os.Getenv("WEIR_BROKER")
	if *subscriptionCounts != "" {
		return benchSubscriptions(url)
	}
	if *soakTime > 0 {
		return benchSoak(url)
	}
	plan := nativeWorkloads
	switch drivers.Kind(url) {
	case "kafka":
		plan = kafkaWorkloads
	case "rabbitmq":
		plan = rabbitWorkloads
	case "":
		url, plan = os.Getenv("RIG_STORE"), inboxWorkloads
	}
	workloads, cleanUp, err := plan(url)
	if err != nil {
		return err
	}
	defer cleanUp()

	fmt.Printf("%d cores, %s; %d-byte values, %d keys\n", runtime.NumCPU(), runtime.Version(), valueSize, keys)
	names, onlyErr := regexp.Compile(*only)
	contenders, whoErr := regexp.Compile(*who)
	if err := errors.Join(onlyErr, whoErr); err != nil {
		return err
	}
	for _, w := range workloads {
		if isMain := hasTarget(w.name) || w.isRanked(); isMain == *more {
			continue
		}
		w.trials = slices.DeleteFunc(slices.Clone(w.trials), func(t trial) bool { return !contenders.MatchString(t.Name) })
		if !names.MatchString(w.name) || len(w.trials) == 0 {
			continue
		}
		rows, err := measure(w)
		if err == nil {
			err = printRows(os.Stdout, fmt.Sprintf("%s; median of %d", w.name, w.runs()), rows)
		}
		if err == nil {
			err = save(panel{w.name, rows})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func measure(w workload) (rows []row, err error) {
	results := make([][]result, len(w.trials))
	for range w.runs() {
		for i, t := range w.trials {
			if err := w.prepare(&t); err != nil {
				return nil, err
			}
			r, err := runTrial(t)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", w.name, t.Name, err)
			}
			results[i] = append(results[i], r)
		}
	}
	for i, t := range w.trials {
		rows = append(rows, rowOf(t, results[i]))
	}
	return rows, nil
}

func runTrial(t trial) (result, error) {
	switch t.Contender {
	case useCommand:
		return withService(t, runCommandWithFeature)
	case useHTTP, useFranzPosting:
		return withService(t, func(_ context.Context, t trial) (result, error) { return spawn(t) })
	case useFranzPiping:
		return runFranzPiping(t)
	case useDLQ:
		return runDLQ(t)
	case useCopy:
		return runCopy(t)
	case usePythonAlone:
		return runPythonAlone(t)
	case usePython:
		return runPython(t)
	case useJava:
		return runJava(t)
	}
	return spawn(t)
}

// javaTries is how often Parallel Consumer may begin a run. It can stall or run out of memory, which is not held against it.
const javaTries = 3

func runJava(t trial) (r result, err error) {
	for range javaTries {
		r, err = resultOf(exec.Command(harness.Root("rig", "bench", "parallel-consumer"), fmt.Sprint(t.HeapMB), strings.Join(hostsOf(t.URL), ","), t.Topic,
			fmt.Sprint(t.timed()), fmt.Sprint(t.keys()), fmt.Sprint(t.Concurrency), fmt.Sprint(t.Sleep.Milliseconds()), fmt.Sprint(t.Tail)))
		if err == nil {
			break
		}
	}
	return r, err
}

func spawn(t trial) (r result, err error) {
	spec, err := json.Marshal(t)
	if err != nil {
		return r, err
	}
	return resultOf(exec.Command(os.Args[0], "-child", string(spec), "-cpuprofile", *profile))
}

func resultOf(cmd *exec.Cmd) (r result, err error) {
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(out, &r)
}
