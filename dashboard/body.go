package dashboard

import (
	"strings"

	"github.com/weir/weir/internal/ops/dlq"
)

// maxShownBody is the most bytes of a body that go to the page.
const maxShownBody = 256 << 10

// A cut says how many bytes of a body the page has got.
type cut struct {
	Shown int `json:"shown"`
	Whole int `json:"whole"`
}

// cutBody shortens a body to maxShownBody. It returns nil if the page gets the whole of what it shows.
func cutBody(c *dlq.Content) *cut {
	whole := len(c.BodyBase64)
	c.BodyBase64 = c.BodyBase64[:min(whole, maxShownBody)]
	shown := len(c.BodyBase64)
	if c.Body != nil {
		whole = len(*c.Body)
		c.Body = new(strings.ToValidUTF8((*c.Body)[:min(whole, maxShownBody)], "")) // which drops half a character
		shown = len(*c.Body)
	}
	if whole <= maxShownBody {
		return nil
	}
	return &cut{Shown: shown, Whole: whole}
}
