package correction

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestReviewCatchesWhatAnEditorHasDone(t *testing.T) {
	const order = `{"id":"é"}`
	for _, c := range []struct {
		original, corrected string
		refused             bool
		want                string
	}{
		{order, "\xef\xbb\xbf{}", true, "UTF-8 byte order mark"},
		{order, "\xff\xfe{\x00}\x00", true, "UTF-16 byte order mark"},
		{order, "", true, "is empty"},
		{order, order, false, "the same as the present one"},
		{order, `{"id":`, false, "is JSON, and the corrected one is not"},
		{order, "{\"id\":\"\xe9\"}", false, "is UTF-8, and the corrected one is not"},
		{"\xff\xfe\x01", "\xff\xfe\x02", false, "3 bytes"},
	} {
		notes, err := Review([]byte(c.original), []byte(c.corrected))
		testkit.Equal(t, c.want+" is refused", err != nil, c.refused)
		testkit.Contains(t, fmt.Sprint(notes, err), c.want)
	}
}

func TestReadKeepsEveryByte(t *testing.T) {
	const body = " a\r\n\x00\xff\n"
	got, err := Read(strings.NewReader(body))
	testkit.Must(t, err)
	testkit.Equal(t, "the body", string(got), body)
}
