package member_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAMemberCountsTheHeartbeatsThatItMisses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &tapped{Broker: memory.New("t"), slowAcks: true}
		m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: testkit.Succeed, HeartbeatInterval: time.Second})
		missed := func() int64 { return m.Stats().Fleet.MissedHeartbeats }
		time.Sleep(time.Minute)
		testkit.Equal(t, "on a slow link", missed(), 0)

		b.stalled.Store(true)
		time.Sleep(20 * time.Second)
		during := missed()
		testkit.Equal(t, "about 20 in 20 s", during >= 18 && during <= 20, true)

		b.stalled.Store(false)
		time.Sleep(2 * time.Second)
		after := missed()
		testkit.Equal(t, "they stay counted", after >= during && after <= 21, true)
		time.Sleep(time.Minute)
		testkit.Equal(t, "a minute later", missed(), after)
	})
}
