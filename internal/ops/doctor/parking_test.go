package doctor

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// An examined broker is the memory broker with no checks of its own. It can damage what is read of its parking logs.
type examined struct {
	*memory.Broker
	damages bool
}

func (examined) Diagnose(context.Context, ops.Target) (ops.Findings, error) { return nil, nil }

func (b examined) ParkingLogs(ctx context.Context, group, topic string) ([]ops.ParkingLog, error) {
	logs, err := b.Broker.ParkingLogs(ctx, group, topic)
	for i := range logs {
		if b.damages {
			logs[i].ParkingLog = damagedLog{logs[i].ParkingLog}
		}
	}
	return logs, err
}

type damagedLog struct{ broker.ParkingLog }

func (l damagedLog) Read(ctx context.Context, from int64) ([]broker.ParkingRecord, error) {
	records, err := l.ParkingLog.Read(ctx, from)
	for i, r := range records {
		records[i].Data = r.Data[:len(r.Data)-1]
	}
	return records, err
}

func TestParking(t *testing.T) {
	for want, c := range map[string]struct {
		refusal             error
		damages, deletesLog bool
	}{
		`ok       parking       the parking logs of "t" can be read, and have 3 messages of 1 key`: {},
		`PROBLEM  parking       no member can start on partition 0 of "t"`:                         {damages: true},
		`PROBLEM  parking       on "t", a parked message that cannot be read holds 1 key`:          {deletesLog: true},
		`cannot use the parking log "t.g.parked": no space`:                                        {refusal: errors.New("no space")},
		`lacks the permission to park`:                                                             {refusal: broker.ErrDenied},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New("t")
			msgs, _ := testkit.Events(1, 3)
			testkit.Must(t, b.Publish(t.Context(), "t", msgs))
			b.FailPublishes(func(string) error { return c.refusal })
			start := time.Now()
			testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: func(context.Context, *weir.Message) error {
				if time.Since(start) < time.Minute {
					return weir.Postpone(time.Minute)
				}
				return nil
			}})
			time.Sleep(10 * time.Second)
			if c.deletesLog {
				b.DeleteParked("g", "t")
				time.Sleep(3 * time.Minute)
			}
			m := status.Open(status.Target{Broker: examined{b, c.damages}, Group: "g"})
			defer m.Close()
			got := Text(Diagnose(t.Context(), m, weir.Config{}))
			if !strings.Contains(got, want) || strings.Count(got, " parking       ") != 1 {
				t.Errorf("want only %q, got\n%s", want, got)
			}
		})
	}
}
