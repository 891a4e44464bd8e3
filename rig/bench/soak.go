package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/drill"
)

var soakTime = flag.Duration("soak", 0, "run the drill's soak for this long, and at least two rounds, in place of the workloads")

const soakRate = 3000

// benchSoak runs the soak on a cluster, whose nodes it restarts in turn as one of the faults. A loss or a wrong order is an error.
func benchSoak(url string) error {
	path, err := command()
	if err != nil {
		return err
	}
	b, err := drivers.Open(url)
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	report, err := drill.RunSoak(context.Background(), drill.Config{
		URL: url, Broker: b, Member: []string{path, drill.MemberCommand}, Restart: []string{os.Getenv("RIG_CONTROL"), "restart"},
		Soak: *soakTime, Rate: soakRate, Log: func(line string) { log.Print(line) },
	})
	if err != nil {
		return err
	}
	if report.Stopped != "" {
		err = fmt.Errorf("the soak has ended early: %s", report.Stopped)
	}
	var rows []row
	for _, p := range report.Promises {
		fmt.Printf("%s: %s; %s\n", p.Name, p.Verdict, p.Evidence)
		if p.Verdict == drill.Broken {
			err = errors.Join(err, fmt.Errorf("%s is broken", p.Name))
		}
		rows = append(rows, row{trial: trial{Name: p.Name}, result: result{Evidence: p.Evidence, Held: p.Verdict == drill.Held}})
	}
	if err != nil {
		return err
	}
	return save(panel{brokerName(url) + " cluster, soak", rows})
}
