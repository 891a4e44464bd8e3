package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A position is a letter's place in a Listing. It stays valid when that letter is gone.
type position struct {
	failedAt time.Time
	id       string
}

func positionOf(l *Letter) position { return position{l.FailedAt, l.ensureID()} }

// compare puts the newest first.
func (p position) compare(q position) int {
	return cmp.Or(q.failedAt.Compare(p.failedAt), cmp.Compare(p.id, q.id))
}

// String returns the position as a Listing's Next.
func (p position) String() string { return p.failedAt.UTC().Format(time.RFC3339Nano) + "/" + p.id }

// A page collects the newest letters that come after a position.
type page struct {
	size    int
	after   *position
	letters []Letter
	cutoff  time.Time // a letter that failed before it cannot be on the page
	hasMore bool
}

// newPage returns a page of size letters. after is the Next of a Listing, or empty for the first page.
func newPage(size int, after string) (page, error) {
	if after == "" {
		return page{size: size}, nil
	}
	at, id, _ := strings.Cut(after, "/")
	failedAt, err := time.Parse(time.RFC3339Nano, at)
	if err != nil || len(id) != idLength {
		return page{}, fmt.Errorf("%.60q is not where a page of dead letters ends; copy it from the page before", after)
	}
	return page{size: size, after: &position{failedAt, id}}, nil
}

// add keeps a copy of a letter. It collects twice as many as are wanted before it trims them, so that it seldom sorts.
func (p *page) add(l *Letter) {
	if p.size == 0 || l.FailedAt.Before(p.cutoff) || p.after != nil && positionOf(l).compare(*p.after) <= 0 {
		return
	}
	p.letters = append(p.letters, l.listed())
	if len(p.letters)/2 >= p.size {
		p.trim()
		p.cutoff = p.letters[len(p.letters)-1].FailedAt
	}
}

func (p *page) trim() {
	slices.SortFunc(p.letters, func(x, y Letter) int { return positionOf(&x).compare(positionOf(&y)) })
	if len(p.letters) > p.size {
		p.letters = p.letters[:p.size]
		p.hasMore = true
	}
}

// finish returns the letters, never as nil, and where the next page begins, if there is one.
func (p *page) finish() (letters []Letter, next string) {
	p.trim()
	if p.hasMore {
		next = positionOf(&p.letters[len(p.letters)-1]).String()
	}
	return append([]Letter{}, p.letters...), next
}
