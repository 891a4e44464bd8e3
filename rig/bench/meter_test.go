package main

import (
	"fmt"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestTheMeterCanFail(t *testing.T) {
	d := data{Messages: 4, Keys: 2}
	var msgs []broker.Message
	testkit.Must(t, d.generate(func(chunk []broker.Message) error { msgs = chunk; return nil }))
	for _, c := range []struct {
		order     []int
		unordered bool
		want      string
	}{
		{[]int{1, 3, 0, 2}, false, "<nil>"}, {[]int{0, 1, 2}, false, "lost"}, {[]int{2, 0, 1, 3}, false, "out of order"}, {[]int{0, 0, 1, 3}, false, "repeated"},
		{[]int{2, 0, 1, 3}, true, "<nil>"}, {[]int{0, 0, 1, 3}, true, "in place of"},
	} {
		m := newMeter(trial{data: d, Unordered: c.unordered}, func() {})
		for _, i := range c.order {
			m.handle(msgs[i].Value)
		}
		testkit.Contains(t, fmt.Sprint(m.verdict()), c.want)
	}
}

func TestTheMeterDecodesOrders(t *testing.T) {
	d := data{Messages: 4, Keys: 2, JSON: true}
	var msgs []broker.Message
	testkit.Must(t, d.generate(func(chunk []broker.Message) error { msgs = chunk; return nil }))
	for want, order := range map[string][]int{"<nil>": {1, 3, 0, 2}, "out of order": {2, 0, 1, 3}} {
		m := newMeter(trial{data: d}, func() {})
		for _, i := range order {
			testkit.Equal(t, "bytes", len(msgs[i].Value), valueSize)
			m.handle(msgs[i].Value)
		}
		testkit.Contains(t, fmt.Sprint(m.verdict()), want)
	}
}
