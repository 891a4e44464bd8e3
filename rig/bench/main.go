// Command bench measures weir beside the bare client of the broker in
// WEIR_BROKER, or the inbox on the PostgreSQL in RIG_STORE. Each run is a process
// of its own, so that its CPU time and peak memory are its alone, and the
// contenders take turns.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/weir/weir/broker/drivers"
)

var (
	rounds  = flag.Int("rounds", 3, "runs of each contender")
	only    = flag.String("only", "", "run only the workloads that match this pattern")
	profile = flag.String("cpuprofile", "", "write the CPU profile of weir's last run here")
	child   = flag.String("child", "", "run one trial; for the command's own use")
)

// A workload is some trials to compare. The first is the baseline.
type workload struct {
	name   string
	trials []trial

	// prepare runs before each trial, and may name its topic.
	prepare func(*trial) error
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
	url := os.Getenv("WEIR_BROKER")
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

	fmt.Printf("%d cores, %s; %d-byte values, %d keys; median of %d runs\n", runtime.NumCPU(), runtime.Version(), valueSize, keys, *rounds)
	pattern, err := regexp.Compile(*only)
	for _, w := range workloads {
		if err == nil && pattern.MatchString(w.name) {
			err = measure(w)
		}
	}
	return err
}

func measure(w workload) error {
	results := make([][]result, len(w.trials))
	for range *rounds {
		for i, t := range w.trials {
			if err := w.prepare(&t); err != nil {
				return err
			}
			r, err := spawn(t)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", w.name, t.Name, err)
			}
			results[i] = append(results[i], r)
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\n%s\tmessages/s\tlowest to highest\tof the first\tCPU/message\tallocations\tpeak memory\n", w.name)
	var baseline float64
	var ceilings []float64
	for i, t := range w.trials {
		sorted := func(of func(result) float64) []float64 {
			var values []float64
			for _, r := range results[i] {
				values = append(values, of(r))
			}
			slices.Sort(values)
			return values
		}
		mid := *rounds / 2
		rates := sorted(func(r result) float64 { return r.Rate })
		if i == 0 {
			baseline = rates[mid]
		}
		if t.Ceiling {
			ceilings = append(ceilings, rates[mid])
		} else if len(ceilings) > 0 {
			defer fmt.Printf("  %s: %.0f%% of the lower of the two\n", t.Name, 100*rates[mid]/slices.Min(ceilings))
		}
		_, _ = fmt.Fprintf(table, "  %s\t%.0f\t%.0f to %.0f\t%.0f%%\t%v\t%.2f\t%.0f MB\n", t.Name,
			rates[mid], rates[0], rates[len(rates)-1], 100*rates[mid]/baseline,
			time.Duration(sorted(func(r result) float64 { return r.CPU })[mid]),
			sorted(func(r result) float64 { return r.Allocs })[mid],
			sorted(func(r result) float64 { return r.PeakMB })[mid])
	}
	return table.Flush()
}

func spawn(t trial) (r result, err error) {
	spec, err := json.Marshal(t)
	if err != nil {
		return r, err
	}
	cmd := exec.Command(os.Args[0], "-child", string(spec), "-cpuprofile", *profile)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(out, &r)
}
