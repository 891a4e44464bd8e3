package weirtest_test

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

func TestAcrossTopicsAKeyRunsAsItIsListed(t *testing.T) {
	var inbox testkit.Inbox
	weirtest.Run(t, weir.Config{Handler: inbox.Handle, Order: weir.OrderKeyAcrossTopics},
		weirtest.On("placed", testkit.Event("a", 0)), weirtest.On("paid", testkit.Event("a", 1)), weirtest.On("delivered", testkit.Event("a", 2)))
	testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "a#0 a#1 a#2")
}
