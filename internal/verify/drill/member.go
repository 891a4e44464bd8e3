package drill

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/proxy"
)

// This file has what runs inside the processes that the drill starts.

// The hidden commands of weir that the drill starts. MemberCommand takes the flags of "weir run".
const (
	MemberCommand    = "drill-member"
	CandidateCommand = "drill-candidate"
)

// The variables through which the drill sets up those processes.
const (
	// RelayVariable has the address and the secret of a relay, as proxy.StartRelay returns them.
	RelayVariable = "WEIR_DRILL_RELAY"

	busyCPUVariable = "WEIR_DRILL_BUSY_CPU"
)

// RelayDialer returns a Dialer that connects through the relay in RelayVariable, so that the drill can slow or cut the link.
func RelayDialer() broker.Dialer { return proxy.Dial(os.Getenv(RelayVariable)) }

// LoadCPUIfAsked keeps all CPUs of this process busy until stop is called, if the drill has asked for that.
// The load is inside the member, so that it competes with the goroutines that send heartbeats.
func LoadCPUIfAsked() (stop func()) {
	if os.Getenv(busyCPUVariable) == "" {
		return func() {}
	}
	var stopped atomic.Bool
	var spinners sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for spins := 0; !stopped.Load(); {
				spins++
			}
		})
	}
	return func() {
		stopped.Store(true)
		spinners.Wait()
	}
}
