package pulsar_test

import (
	"os"
	"strconv"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/scenario"
)

// The client takes no dialer, so this cuts all that this process has open to the test's broker. It must not run beside other tests.
func TestBrokenConnectionsAreCounted(t *testing.T) {
	scenario.Native.BrokenConnections(t, scenario.Native.Open(t), func() {
		files, err := os.ReadDir("/dev/fd")
		testkit.Must(t, err)
		for _, file := range files {
			fd, _ := strconv.Atoi(file.Name())
			peer, _ := syscall.Getpeername(fd) // It is nil for anything but a connection.
			if to, ok := peer.(*syscall.SockaddrInet4); ok && to.Port == 6650 {
				testkit.Must(t, syscall.Shutdown(fd, syscall.SHUT_RDWR))
			}
		}
	})
}
