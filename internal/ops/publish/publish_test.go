package publish

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestLineEndsMayBeSplitAcrossReads(t *testing.T) {
	var bodies []string
	input := iotest.OneByteReader(strings.NewReader("one\r\ntwo\rthree\n\nfour"))
	done, err := Lines(t.Context(), input, nil, func(_ context.Context, msgs []broker.Message) error {
		for _, m := range msgs {
			bodies = append(bodies, string(m.Value))
		}
		return nil
	})
	testkit.Must(t, err)
	testkit.Equal(t, "bodies", strings.Join(bodies, ","), "one,two,three,four")
	testkit.Equal(t, "progress", done, Progress{Messages: 4, LastLine: 5})
}

func TestAFailedBatchSaysWhichLinesAreInDoubt(t *testing.T) {
	batches := 0
	input := strings.NewReader(strings.Repeat("x\n", maxBatchLines+2))
	done, err := Lines(t.Context(), input, nil, func(context.Context, []broker.Message) error {
		batches++
		if batches > 1 {
			return errors.New("refused")
		}
		return nil
	})
	testkit.Equal(t, "progress", done, Progress{Messages: maxBatchLines, LastLine: maxBatchLines})
	testkit.Contains(t, fmt.Sprint(err), "refused", fmt.Sprintf("lines %d to %d are not confirmed", maxBatchLines+1, maxBatchLines+2))
}
