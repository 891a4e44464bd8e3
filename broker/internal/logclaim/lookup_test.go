package logclaim

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestALookupSharesOnlyAnswersThatAreNewEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan int)
		lookup := NewLookup(func(context.Context) (int, error) { return <-answers, nil })
		got := make([]int, 4)
		var callers sync.WaitGroup
		for i := range got {
			callers.Go(func() { got[i], _ = lookup.Get(t.Context()) })
			synctest.Wait()
		}
		answers <- 1
		answers <- 2
		callers.Wait()
		if want := []int{1, 2, 2, 2}; !slices.Equal(got, want) {
			t.Errorf("the callers got %v, want %v", got, want)
		}
	})
}
